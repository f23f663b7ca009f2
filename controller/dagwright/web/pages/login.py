"""Logs a viewer in to a shared dashboard with a Kubernetes token."""

import re

from aiohttp import web

from dagwright.kube.client import ApiError, Client, Resource
from dagwright.web.access import SESSION_COOKIE, NotLoggedIn, SharedAccess, set_cookie
from dagwright.web.visit import Visit, go_to

_WHO_AM_I = Resource("authentication.k8s.io/v1", "selfsubjectreviews")
_COOKIE_BYTES = 4000


async def user_of(client: Client) -> str:
    return str((await client.create(_WHO_AM_I, "", {}))["status"]["userInfo"]["username"])


async def form(request: web.Request, then: str, message: str = "") -> web.Response:
    return await Visit(request).page("login", http_status=401, then=then, message=message)


def routes(access: SharedAccess) -> list[web.RouteDef]:
    async def log_in(request: web.Request) -> web.Response:
        fields = await request.post()
        token, then = (
            re.sub(r"^bearer\s|\s", "", str(fields.get("token", "")).strip(), flags=re.I),
            str(fields.get("then")),
        )
        if len(token) > _COOKIE_BYTES:
            return await form(request, then, "That token is too long for a cookie; pass it through an OIDC proxy.")
        try:
            await user_of(access.acting_as(token))
        except (ApiError, NotLoggedIn) as error:
            if isinstance(error, ApiError) and error.code not in (401, 403):
                raise
            return await form(request, then, "The cluster does not accept that token. It may have run out.")
        response = go_to(then)
        set_cookie(request, response, SESSION_COOKIE, token)
        return response

    async def show(request: web.Request) -> web.Response:
        return await form(request, "/")

    async def log_out(_: web.Request) -> web.Response:
        response = go_to("/login")
        response.del_cookie(SESSION_COOKIE)
        return response

    return [web.get("/login", show), web.post("/login", log_in), web.post("/logout", log_out)]
