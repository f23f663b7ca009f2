"""Serves what tasks write and read: outputs, code and environments. Each is written once."""

from aiohttp import web

from dagwright.store.access import caller_of
from dagwright.store.objects import checked_key

routes = web.RouteTableDef()
# The API server's proxy rewrites links in whatever it takes for HTML.
BYTES = "application/octet-stream"


def _is_within(key: str, granted: list[str]) -> bool:
    return any(f"{key}/".startswith(f"{each}/") for each in granted)


@routes.put("/v1/data")
async def write(request: web.Request) -> web.Response:
    caller, key = await caller_of(request, "task"), checked_key(request.query["key"])
    if not _is_within(key, caller.grant.writes):
        raise web.HTTPForbidden(text=f"this pod may not write {key}")
    if await caller.objects.size(key) is not None:
        raise web.HTTPConflict(text=f"{key} has been written already")
    await caller.objects.write(key, request.content.iter_any())
    return web.Response(status=204)


@routes.get("/v1/data")
async def read(request: web.Request) -> web.StreamResponse:
    caller, key = await caller_of(request, "task", "viewer"), checked_key(request.query["key"])
    # Code and environments can hold what a viewer has no right to, such as a private repository.
    may_read = key.split("/")[:3:2] == ["runs", "outputs"] if caller.grant.role == "viewer" else False
    if not (may_read or _is_within(key, caller.grant.reads + caller.grant.writes)):
        raise web.HTTPForbidden(text=f"this pass does not open {key}")
    if (size := await caller.objects.size(key)) is None:
        raise web.HTTPNotFound(text=f"the store does not have {key}")
    offset = min(int(request.query.get("offset", 0)), size)
    response = web.StreamResponse(headers={"Content-Type": BYTES, "Content-Length": str(size - offset)})
    await response.prepare(request)
    if request.method == "GET" and offset < size:
        async for piece in caller.objects.stream(key, offset):
            await response.write(piece)
    return response
