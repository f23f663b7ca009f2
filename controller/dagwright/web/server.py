"""Runs the dashboard's server, with its routes and its middleware."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from aiohttp import web
from cachetools import TTLCache

from dagwright.api.problems import Invalid
from dagwright.kube.client import ApiError
from dagwright.remote.session import Missing, Refusal, advice
from dagwright.remote.store import StoreAway
from dagwright.web import live
from dagwright.web.access import Access, Denied, NotLoggedIn, SharedAccess, refuse_other_sites
from dagwright.web.pages import (
    approvals,
    backfills,
    calendar,
    cost,
    datasets,
    front,
    lineage,
    login,
    logs,
    namespaces,
    output,
    pipeline,
    pipeline_forms,
    pools,
    run,
    run_forms,
    run_list,
    task,
)
from dagwright.web.visit import FLAGS, VIEWER, VISIT, Visit, is_socket

log = logging.getLogger(__name__)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_PAGES = (front, namespaces, pipeline, calendar, pipeline_forms, run, run_list, run_forms, task, logs, output)
_LISTS = (approvals, backfills, pools, datasets, lineage, cost)
_DOWNLOADS = (logs.download, output.download)
_TOLD = (ApiError, Denied, Invalid, Refusal, web.HTTPNotFound, web.HTTPMethodNotAllowed)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_OPEN_TO_ALL = ("/static/", "/healthz", "/login", "/logout")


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


async def _with_errors_told(request: web.Request, handler: Handler, *, is_shared: bool) -> web.StreamResponse:
    try:
        return await handler(request)
    except NotLoggedIn:
        status, message = 401, ""
    except _TOLD as error:
        status, message = _status_and_message(error)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception:
        log.exception("%s %s failed", request.method, request.path)
        status, message = 500, "the dashboard has failed to make this page, and its log says why"
    if status == 401 and is_shared:
        return await login.form_in_place_of(request)
    visit = request.get(VISIT) or Visit(request)
    visit.error, visit.log = message, None
    return await visit.page("error", http_status=status, status=status, message=message)


def _application(access: Access, flags: str) -> web.Application:
    shared = isinstance(access, SharedAccess)

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        def let_in() -> None:
            refuse_other_sites(request)
            if not (request.path.startswith(_OPEN_TO_ALL) and shared) and not request.path.startswith("/static/"):
                request[VIEWER] = access.viewer_of(request)

        async def handle(_: web.Request) -> web.StreamResponse:
            let_in()
            return await handler(request)

        show = partial(_with_errors_told, request, handle, is_shared=shared)
        if is_socket(request) and request.match_info.handler not in _DOWNLOADS:
            # A tab whose login has gone is sent the form to log in. Whoever is denied gets no socket.
            with contextlib.suppress(Denied):
                with contextlib.suppress(NotLoggedIn):
                    let_in()
                return await live.serve(request, show)
        return await show()

    async def prepare(request: web.Request, response: web.StreamResponse) -> None:
        static = request.path.startswith("/static/")
        response.headers.update(_HEADERS | {"Cache-Control": "no-cache" if static else "no-store"})

    @web.middleware
    async def remembering(request: web.Request, handler: Handler) -> web.StreamResponse:
        access.remember(request, response := await handler(request))
        return response

    app = web.Application(middlewares=[remembering, guarded])
    app[FLAGS], app[live.LOGGED_OUT] = flags, TTLCache(1000, ttl=15)
    app.on_response_prepare.append(prepare)
    app.add_routes([web.get("/healthz", _health)])
    app.add_routes([web.static("/static", Path(__file__).parent / "static")])
    for pages in (*_PAGES, *_LISTS):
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
