"""Runs the dashboard's server, with its routes, its middleware and the endpoint that waits for a change."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from dagwright.api import names
from dagwright.api.problems import Invalid
from dagwright.kube.client import ApiError, Resource
from dagwright.remote.session import Missing, Refusal, advice
from dagwright.remote.store import StoreAway
from dagwright.web.access import Access, Denied, NotLoggedIn, SharedAccess, refuse_other_sites
from dagwright.web.formats import url
from dagwright.web.pages import actions, login, output, overview, pipeline, run, run_list, task
from dagwright.web.visit import CLIENT, FLAGS, Visit

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_OPEN_TO_ALL = ("/static/", "/healthz", "/login", "/logout")
# This is shorter than proxies let a request be silent.
_LONGEST_WAIT = 25


class _Watch(BaseModel):
    plural: Literal["pipelines", "pipelineruns", "pipelinestates", "backfills", "pools"]
    namespace: str | None
    since: str
    label_selector: str = Field("", alias="labelSelector")
    field_selector: str = Field("", alias="fieldSelector")


_WATCHES = TypeAdapter(list[_Watch])


async def _wait(request: web.Request) -> web.Response:
    """Answers when something that a page shows has changed."""
    client = request[CLIENT]
    try:
        watches = _WATCHES.validate_json(request.query.get("for", ""))[:4]
    except ValidationError:
        raise Refusal("`for` is not a list of watches") from None
    waits = [asyncio.create_task(asyncio.sleep(_LONGEST_WAIT))]
    for each in watches:
        selectors = {"labelSelector": each.label_selector, "fieldSelector": each.field_selector}
        resource = Resource(names.API_VERSION, each.plural)
        waits.append(asyncio.create_task(client.next_change(resource, each.namespace, each.since, **selectors)))
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
    return web.Response(status=204)


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


def _status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, ApiError):
        return (error.code if 400 <= error.code < 500 else 502), advice(error)
    if isinstance(error, StoreAway):
        return 503, str(error)
    if isinstance(error, web.HTTPException):
        return error.status, "there is no such page"
    return (403 if isinstance(error, Denied) else 404 if isinstance(error, Missing) else 400), str(error)


def _application(access: Access, flags: str) -> web.Application:
    shared = isinstance(access, SharedAccess)

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            refuse_other_sites(request)
            if not (request.path.startswith(_OPEN_TO_ALL) and shared) and not request.path.startswith("/static/"):
                request[CLIENT] = access.client_for(request)
            return await handler(request)
        except (ApiError, Denied, Invalid, NotLoggedIn, Refusal, web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            status, message = (401, "") if isinstance(error, NotLoggedIn) else _status_and_message(error)
            if status == 401 and shared:
                return await login.form(request, then=request.path_qs if request.method == "GET" else url(None))
            return await Visit(request).page("error", http_status=status, status=status, message=message)

    async def prepare(request: web.Request, response: web.StreamResponse) -> None:
        static = request.path.startswith("/static/")
        response.headers.update(_HEADERS | {"Cache-Control": "no-cache" if static else "no-store"})

    @web.middleware
    async def remembering(request: web.Request, handler: Handler) -> web.StreamResponse:
        access.remember(request, response := await handler(request))
        return response

    app = web.Application(middlewares=[remembering, guarded])
    app[FLAGS] = flags
    app.on_response_prepare.append(prepare)
    app.add_routes([web.get("/wait", _wait), web.get("/healthz", _health)])
    app.add_routes([web.static("/static", Path(__file__).parent / "static")])
    for pages in (overview, pipeline, run, run_list, task, output, actions):
        app.add_routes(pages.routes)
    if isinstance(access, SharedAccess):
        app.add_routes(login.routes(access))
    return app


async def serve(access: Access, flags: str, host: str, port: int, started: Callable[[int], None]) -> None:
    # A request whose browser has gone must let go of its watch or its log.
    options = {"handler_cancellation": True, "shutdown_timeout": 0.1, "max_line_size": 65536, "max_field_size": 65536}
    runner = web.AppRunner(_application(access, flags), access_log=None, **options)  # type: ignore[arg-type]
    await runner.setup()
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise Refusal(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None
        started(min(runner.addresses, key=len)[1])  # Takes IPv4's, as port 0 gives IPv6 another.
        with contextlib.suppress(asyncio.CancelledError):
            await stop.wait()
    finally:
        await runner.cleanup()
