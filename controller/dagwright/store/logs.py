"""Takes the logs of attempts from the archiver, and serves them to viewers."""

import asyncio
import contextlib
from collections import defaultdict
from weakref import WeakValueDictionary

from aiohttp import web
from pydantic import TypeAdapter
from pydantic_core import to_json

from dagwright.api.logs import LogName, LogPart, Progress, unpacked_parts
from dagwright.api.store import run_key
from dagwright.store import ages
from dagwright.store.access import Caller, caller_of
from dagwright.store.data import BYTES
from dagwright.store.log_objects import RunLogs, each_of
from dagwright.store.objects import checked_name

routes = web.RouteTableDef()
# A request that the archiver has given up on may still be at work when it is sent again.
_appending: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def _logs_of(caller: Caller, run: str) -> RunLogs:
    return RunLogs(caller.objects.below(run_key(checked_name(run))))


def _json(value: object) -> web.Response:
    return web.Response(body=to_json(value, by_alias=True), content_type="application/json")


@routes.put("/v1/logs")
async def write(request: web.Request) -> web.Response:
    """Appends parts to logs, and answers with the pods whose part does not fit."""
    caller = await caller_of(request, "archiver")
    by_run: defaultdict[str, list[LogPart]] = defaultdict(list)
    try:
        for part in unpacked_parts(await request.read()):
            by_run[part.run].append(part)
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"those are not parts of logs: {error}") from None

    async def append(run: str) -> list[str]:
        async with _appending.setdefault(run, asyncio.Lock()):
            await ages.note_write(caller.objects, run_key(checked_name(run)))
            return await _logs_of(caller, run).append(by_run[run])

    return _json([pod for pods in await each_of(append, list(by_run)) for pod in pods])


@routes.post("/v1/logs/progress")
async def progress(request: web.Request) -> web.Response:
    caller = await caller_of(request, "archiver")

    async def of(log: LogName) -> Progress:
        head = await _logs_of(caller, log.run).head(log.pod)
        return head.progress if head else Progress()

    return _json(await each_of(of, TypeAdapter(list[LogName]).validate_json(await request.read())))


@routes.get("/v1/logs")
async def listed(request: web.Request) -> web.Response:
    logs = _logs_of(await caller_of(request, "viewer"), request.query.get("run", ""))
    return _json(await logs.listed(request.query.get("instance")))


@routes.get("/v1/log")
async def read(request: web.Request) -> web.StreamResponse:
    logs = _logs_of(await caller_of(request, "viewer"), request.query.get("run", ""))
    pod, tail = request.query.get("pod", ""), request.query.get("tail")
    if tail is not None and not (tail.isascii() and tail.isdecimal() and len(tail) < 19):
        raise web.HTTPBadRequest(text=f"tail is {tail[:30]!r}, and must be a number of bytes")
    if (head := await logs.head(pod)) is None:
        raise web.HTTPNotFound(text="the store does not have that log")
    response = web.StreamResponse(headers={"Content-Type": BYTES})
    await response.prepare(request)
    if request.method == "GET":
        async with contextlib.aclosing(logs.read(pod, head, None if tail is None else int(tail))) as texts:
            async for text in texts:
                await response.write(text)
    return response
