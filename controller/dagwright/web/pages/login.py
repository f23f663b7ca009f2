"""Logs a viewer in to a shared dashboard with a Kubernetes token."""

import re
from urllib.parse import urlencode

from aiohttp import web

from dagwright.kube.client import ApiError
from dagwright.remote.identity import user_of
from dagwright.web.access import SESSION_COOKIE, NotLoggedIn, SharedAccess, set_cookie
from dagwright.web.live import LOGGED_OUT
from dagwright.web.pages.forms import UNSENT, fields_of
from dagwright.web.visit import VIEWER, Visit, go_to

_COOKIE_BYTES = 4000
_RAN_OUT = "The cluster no longer accepts your login."


async def form(request: web.Request, then: str, message: str = "") -> web.Response:
    request.pop(VIEWER, None)
    return await Visit(request).page("login", http_status=401, then=then, message=message)


async def form_in_place_of(request: web.Request) -> web.Response:
    """Leads back to the page that was asked for, or to the form that was sent, as it was filled in."""
    if request.method != "POST":
        return await form(request, request.rel_url.raw_path_qs, _RAN_OUT * (VIEWER in request))
    then = f"{request.rel_url.raw_path}?{urlencode(await fields_of(request) | {UNSENT: 'on'})}"
    return await form(request, then, "Your login has ended, so nothing was done. Log in to get back to the form.")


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
            await user_of(access.with_token(token).client)
        except (ApiError, NotLoggedIn) as error:
            if isinstance(error, ApiError) and error.code not in (401, 403):
                raise
            return await form(request, then, "The cluster does not accept that token. It may have run out.")
        request.app[LOGGED_OUT].pop(token, None)
        response = go_to(then)
        set_cookie(request, response, SESSION_COOKIE, token)
        return response

    async def show(request: web.Request) -> web.Response:
        return await form(request, "/")

    async def log_out(request: web.Request) -> web.Response:
        request.app[LOGGED_OUT][request.cookies.get(SESSION_COOKIE, "")] = True
        response = go_to("/login")
        response.del_cookie(SESSION_COOKIE)
        return response

    async def session(_: web.Request) -> web.Response:
        """A tab asks this to learn whether a proxy still lets it through."""
        return web.Response(status=204)

    return [
        web.get("/session", session),
        web.get("/login", show),
        web.post("/login", log_in),
        web.post("/logout", log_out),
    ]
