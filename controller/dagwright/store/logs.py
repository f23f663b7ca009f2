"""Keeps the log of each attempt as numbered parts, and serves it as one."""

from aiohttp import web

from dagwright.api.store import run_key
from dagwright.store.access import caller_of
from dagwright.store.data import BYTES
from dagwright.store.objects import checked_name

routes = web.RouteTableDef()


def _log_key(request: web.Request) -> str:
    return f"{run_key(checked_name(request.query['run']))}/logs/{checked_name(request.query['pod'])}"


@routes.put("/v1/log")
async def write(request: web.Request) -> web.Response:
    caller = await caller_of(request, "archiver")
    await caller.objects.write(f"{_log_key(request)}/{int(request.query['part']):08}", await request.read())
    return web.Response(status=204)


@routes.get("/v1/log")
async def read(request: web.Request) -> web.StreamResponse:
    log = (await caller_of(request, "viewer")).objects.below(_log_key(request))
    if not (parts := await log.names()):
        raise web.HTTPNotFound(text="the store does not have that log")
    response = web.StreamResponse(headers={"Content-Type": BYTES})
    await response.prepare(request)
    for part in parts:
        async for piece in log.stream(part):
            await response.write(piece)
    return response
