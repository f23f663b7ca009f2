"""Takes the logs of attempts from the archiver, and serves them to viewers."""

import asyncio
import contextlib
import re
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

    try:
        logs = TypeAdapter(list[LogName]).validate_json(await request.read())
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"those are not names of logs: {error}") from None
    return _json(await each_of(of, logs))


@routes.get("/v1/logs")
async def listed(request: web.Request) -> web.Response:
    logs = _logs_of(await caller_of(request, "viewer"), request.query.get("run", ""))
    if (instance := request.query.get("instance")) and re.match(r"items/(?![0-9]{1,9}/)[^/]*/", instance):
        raise web.HTTPBadRequest(text=f"{instance[:100]!r} is not an instance")
    return _json(await logs.listed(instance))


def _bytes_in(request: web.Request, name: str) -> int | None:
    if (text := request.query.get(name)) is not None and not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise web.HTTPBadRequest(text=f"{name} is {text[:30]!r}, and must be a number of bytes")
    return None if text is None else int(text)


@routes.get("/v1/log")
async def read(request: web.Request) -> web.StreamResponse:
    """Sends a log, its `tail`, or what follows an `offset`.

    `progress` is for a reader that goes on in the pod. A line of JSON then comes first, and an open log has no note.
    """
    logs = _logs_of(await caller_of(request, "viewer"), request.query.get("run", ""))
    pod, tail, offset = request.query.get("pod", ""), _bytes_in(request, "tail"), _bytes_in(request, "offset")
    if (head := await logs.head(pod)) is None:
        raise web.HTTPNotFound(text="the store does not have that log")
    if offset is not None:
        tail = max(0, head.progress.size - offset)
    response = web.StreamResponse(headers={"Content-Type": BYTES})
    await response.prepare(request)
    if request.method == "GET":
        if goes_on := "progress" in request.query:
            await response.write(head.model_dump_json(by_alias=True, include={"progress", "preface"}).encode() + b"\n")
        async with contextlib.aclosing(logs.read(pod, head, tail, is_open_noted=not goes_on)) as texts:
            async for text in texts:
                await response.write(text)
    return response
