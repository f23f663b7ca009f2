"""Serves what tasks write and read: outputs, code and environments. Each is written once."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from aiohttp import web

from dagwright.api import names
from dagwright.store import ages
from dagwright.store.access import GATE, caller_of
from dagwright.store.objects import Objects, checked_key, is_within
from dagwright.store.replies import HELD, asked, asked_number

routes = web.RouteTableDef()
# The API server's proxy rewrites links in whatever it takes for HTML.
BYTES = "application/octet-stream"
# A task whose node is lost says nothing, and must not keep its turn. One that is only slow comes again.
_SILENCE_SECONDS = 60
_writers = WeakValueDictionary[str, asyncio.Lock]()


async def _must_be_new(objects: Objects, key: str) -> None:
    if await objects.head(key):
        # Whoever wanted to write it is going to use it.
        await ages.note_read(objects, key)
        raise web.HTTPConflict(text=f"{key} has been written already")


async def _body(request: web.Request, size: int, objects: Objects, key: str) -> AsyncIterator[bytes]:
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    while size:
        async with asyncio.timeout(_SILENCE_SECONDS):
            if not (piece := await request.content.readany()):
                raise ConnectionResetError
        size -= len(piece)
        yield piece
    # Another replica may have written it meanwhile. If both end at the same moment, a reader's If-Match tells.
    await _must_be_new(objects, key)


async def _answer_later(_: web.Request) -> None:
    """Keeps aiohttp from asking for the body at once. A client that waits to be asked hears of a refusal in time."""


@routes.put("/v1/data", expect_handler=_answer_later)
async def write(request: web.Request) -> web.Response:
    caller, key = await caller_of(request, "task"), checked_key(asked(request, "key"))
    if not is_within(key, caller.grant.writes):
        raise web.HTTPForbidden(text=f"this pod may not write {key}")
    if (size := request.content_length) is None:
        raise web.HTTPLengthRequired(text="an upload needs a Content-Length")
    objects, room = caller.objects, request.app[GATE].room
    async with _writers.setdefault(objects.path(key), asyncio.Lock()):
        await _must_be_new(objects, key)
        body = _body(request, size, objects, key)
        if room:
            body = await request[HELD].enter_async_context(room.for_upload(caller.uid, size, body))
        await ages.note_write(objects, key)
        await objects.upload(key, body, size)
    return web.Response(status=204)


@routes.get("/v1/data")
async def read(request: web.Request) -> web.StreamResponse:
    """Sends an object from an `offset` on. Whoever resumes a download gives the first reply's ETag in If-Match."""
    caller, key = await caller_of(request, "task", "viewer"), checked_key(asked(request, "key"))
    offset, is_viewer = asked_number(request, "offset", 0), caller.grant.role == "viewer"
    # Code and environments can hold what a viewer has no right to, such as a private repository.
    is_output = key.split("/")[:3:2] == ["runs", "outputs"]
    if not (is_output if is_viewer else is_within(key, caller.grant.reads + caller.grant.writes)):
        raise web.HTTPForbidden(text=f"this pass does not open {key}")
    if not (found := await caller.objects.head(key)):
        raise web.HTTPNotFound(text=f"the store does not have {key}")
    if request.headers.get("If-Match", tag := f'"{names.digest(found.version, length=20)}"') != tag:
        raise web.HTTPPreconditionFailed(text=f"{key} has been replaced since its download began")
    if offset > found.size:
        raise web.HTTPBadRequest(text=f"{key} has only {found.size} bytes")
    await ages.note_read(caller.objects, key)
    response = web.StreamResponse(headers={"Content-Type": BYTES, "ETag": tag})
    response.content_length = found.size - offset
    if request.method == "GET" and offset < found.size:
        async with contextlib.aclosing(caller.objects.stream(key, offset, found.version)) as pieces:
            async for piece in pieces:
                await response.prepare(request)
                async with asyncio.timeout(None if is_viewer else _SILENCE_SECONDS):
                    await response.write(piece)
    return response
