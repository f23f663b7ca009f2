"""Keeps finished runs, and serves them whole or in summary.

A run is one object: three lines of JSON, in gzip. They are its `Head`, the phase and duration of each task, and the
StoredRun. So a list or a grid reads only the start of each. The object is written before the markers that lead to it,
names them all, and is removed after them. A kill therefore leaves no marker that nothing would remove.
"""

import asyncio
import contextlib
import gzip
import json
import zlib
from collections.abc import AsyncGenerator, Iterable

from aiohttp import web
from pydantic import TypeAdapter

from dagwright.api.fields import Json, Status, compact_json
from dagwright.api.packing import tasks_in
from dagwright.api.positions import END
from dagwright.api.run import RunPhase
from dagwright.api.store import StoredRun, run_key
from dagwright.engine.cost import Tally, tallies_of
from dagwright.remote.spans import seconds_by_kind
from dagwright.remote.wording import seconds_of
from dagwright.store import ages, run_index
from dagwright.store.access import GATE, caller_of
from dagwright.store.data import BYTES
from dagwright.store.objects import Objects, checked_name
from dagwright.store.replies import asked

routes = web.RouteTableDef()

_STORED_RUNS = TypeAdapter(list[StoredRun])
FINAL_PHASES = [phase.value for phase in RunPhase if phase.final]
_SUMMARY: dict[str, tuple[str, ...]] = {
    "metadata": ("name", "uid", "creationTimestamp", "labels"),
    "spec": ("pipeline",),
    "status": ("phase", "reason", "message", "progress", "logicalDate", "startedAt", "finishedAt", "reopened"),
}
_SUMMARY["status"] += ("seconds", "waits")
_PIECE_BYTES = 64 * 1024
_MOST_POSITIONS = 10_000
_READS_AT_ONCE = 25
# With more tasks than this, their tallies would slow every list down.
_MOST_TALLIES = 100
_BEFORE_THE_RUN = len('{"run":')


class Head(Status):
    # This has the few fields of the run that a list shows, in their usual places.
    summary: Json
    keep_seconds: int
    # Those of earlier writes are among them, as a kill may have kept them from being removed.
    markers: list[str]
    # This says what each task has used. A large run has none here, nor has one that an earlier release stored.
    tallies: dict[str, Json] | None = None


def _key(uid: str) -> str:
    return f"{run_key(checked_name(uid))}/run"


def encode(stored: StoredRun, earlier_markers: Iterable[str] = ()) -> tuple[str, bytes]:
    """Returns the key and the content of a run's object."""
    run = stored.run
    summary = {part: {key: run[part][key] for key in keys if key in run[part]} for part, keys in _SUMMARY.items()}
    markers = sorted({*run_index.markers_of(run), *earlier_markers})
    tallies = found if len(found := tallies_of(run)) <= _MOST_TALLIES else None
    head = Head(summary=summary, keep_seconds=stored.keep_seconds, markers=markers, tallies=tallies)
    tasks = {
        name: (task["phase"], seconds_of(task), seconds_by_kind(task)) for name, task in tasks_in(run["status"]).items()
    }
    lines = head.model_dump_json(by_alias=True), compact_json(tasks), stored.model_dump_json(by_alias=True)
    return _key(run["metadata"]["uid"]), gzip.compress("\n".join(lines).encode(), compresslevel=6, mtime=0)


async def _inflated(objects: Objects, uid: str) -> AsyncGenerator[bytes]:
    inflater = zlib.decompressobj(wbits=31)
    async for piece in objects.stream(_key(uid)):
        rest = bytes(piece)
        while text := inflater.decompress(rest, _PIECE_BYTES):
            yield text
            rest = inflater.unconsumed_tail
    if not inflater.eof:
        raise zlib.error("it is cut off")


async def _first_lines(pieces: AsyncGenerator[bytes], count: int) -> list[bytes] | None:
    """Returns that many lines, and then what was read beyond them. Returns None if the object is gone or damaged."""
    read, lines = [], 0
    with contextlib.suppress(FileNotFoundError, zlib.error):
        async for piece in pieces:
            read.append(piece)
            if (lines := lines + piece.count(b"\n")) >= count:
                return b"".join(read).split(b"\n", count)
    return None


async def _start_of(objects: Objects, uid: str, count: int) -> list[bytes] | None:
    async with contextlib.aclosing(_inflated(objects, uid)) as pieces:
        return await _first_lines(pieces, count)


async def head_of(objects: Objects, uid: str) -> Head | None:
    """Reads only the start of a stored run, which tells when it ended and how long to keep it."""
    lines = await _start_of(objects, uid, 1)
    return Head.model_validate_json(lines[0]) if lines else None


async def _run_alone(text: bytes, rest: AsyncGenerator[bytes]) -> Json:
    """Parses the start of a StoredRun, and reads little of the outputs that follow it. Raises ValueError."""
    read, enough = bytearray(text), _PIECE_BYTES
    while True:
        while len(read) < enough and (piece := await anext(rest, None)):
            read += piece
        try:
            run: Json = json.JSONDecoder().raw_decode(read.decode(errors="replace"), _BEFORE_THE_RUN)[0]
            return run
        except ValueError:
            if len(read) < enough:
                raise
            enough = 4 * len(read)


async def tallied(objects: Objects, uid: str) -> tuple[Head, dict[str, Tally]] | None:
    """Returns what each task of a run has used. Returns None if the object is gone or damaged."""
    async with contextlib.aclosing(_inflated(objects, uid)) as pieces:
        with contextlib.suppress(FileNotFoundError, zlib.error, ValueError):
            if not (lines := await _first_lines(pieces, 1)):
                return None
            if (head := Head.model_validate_json(lines[0])).tallies is not None:
                return head, head.tallies
            if lines := lines[1].split(b"\n", 1) if b"\n" in lines[1] else await _first_lines(pieces, 1):
                return head, tallies_of(await _run_alone(lines[1], pieces))
    return None


async def keep(objects: Objects, stored: StoredRun) -> None:
    """Writes a run, and then what leads to it. Writing it again replaces it, unless the store has a later end."""
    earlier = await head_of(objects, stored.run["metadata"]["uid"])
    if earlier and earlier.summary["status"].get("reopened", 0) > stored.run["status"].get("reopened", 0):
        return
    markers, earlier_markers = run_index.markers_of(stored.run), earlier.markers if earlier else []
    await ages.note_end(objects, stored.run, stored.keep_seconds)
    await objects.write(*await asyncio.to_thread(encode, stored, earlier_markers))
    await asyncio.gather(*(objects.write(marker, b"") for marker in markers))
    await _remove(objects, set(earlier_markers) - set(markers))


async def _remove(objects: Objects, markers: Iterable[str]) -> None:
    for marker in markers:
        with contextlib.suppress(FileNotFoundError):
            await objects.delete(marker)


async def forget(objects: Objects, uid: str) -> None:
    """Removes what leads to a run. What lies below the run's own key is the caller's to remove afterwards."""
    if head := await head_of(objects, uid):
        await _remove(objects, head.markers)


# This is a GET as the API server's proxy is opened for nothing else.
@routes.get("/v1/delete", allow_head=False)
async def delete(request: web.Request) -> web.Response:
    """The run's own object and what leads to it go last, so that the same request can finish an interrupted one."""
    (gate := request.app[GATE]).grant_of(request, "administrator")
    objects = (await gate.namespace_named(checked_name(asked(request, "namespace")))).objects
    folder = run_key(uid := checked_name(asked(request, "run")))
    if not (head := await head_of(objects, uid)):
        raise web.HTTPNotFound(text="the store has no such run")
    for name in set(await objects.names(folder)) - {"run"}:
        await objects.delete_folder(f"{folder}/{name}")
    await forget(objects, uid)
    await objects.delete_folder(folder)
    await _remove(objects, [ages.end_marker(head.summary, head.keep_seconds)])
    return web.Response()


@routes.put("/v1/runs")
async def write(request: web.Request) -> web.Response:
    caller = await caller_of(request, "archiver")
    try:
        batch = _STORED_RUNS.validate_json(await request.read())
        for stored in batch:
            run_index.markers_of(stored.run)
    except (KeyError, ValueError) as error:
        raise web.HTTPBadRequest(text=f"that is not a list of finished runs: {error!r:.300}") from None
    for stored in batch:
        await keep(caller.objects, stored)
    return web.Response(status=204)


@routes.get("/v1/run")
async def read(request: web.Request) -> web.StreamResponse:
    """Sends the StoredRun that last had the `name`, or else the one whose UID that is."""
    objects, name = (await caller_of(request, "viewer")).objects, checked_name(request.query.get("name", ""))
    for uid in (*await run_index.uids_named(objects, name), name):
        async with contextlib.aclosing(_inflated(objects, uid)) as pieces:
            if lines := await _first_lines(pieces, 2):
                await (response := web.StreamResponse(headers={"Content-Type": BYTES})).prepare(request)
                await response.write(lines[-1])
                async for piece in pieces:
                    await response.write(piece)
                return response
    raise web.HTTPNotFound(text="the store has no run of that name")


@routes.get("/v1/runs")
async def list_positions(request: web.Request) -> web.Response:
    """Sends up to `count` positions between `after` and `before`: the latest, or with `earliest` those.

    `pipeline` and `phases` narrow the choice.
    """
    objects, query = (await caller_of(request, "viewer")).objects, request.query
    phases, count = query.get("phases", "").split() or FINAL_PHASES, query.get("count", "")
    if not (set(phases) <= {*FINAL_PHASES} and count.isdecimal() and int(count[:9]) <= _MOST_POSITIONS):
        raise web.HTTPBadRequest(text=f"phases must be among {FINAL_PHASES}, and count at most {_MOST_POSITIONS}")
    between, latest = (query.get("after", ""), query.get("before", END)), "earliest" not in query
    found = await run_index.positions(objects, query.get("pipeline"), phases, *between, int(count), latest=latest)
    return web.json_response(found)


async def _summary(objects: Objects, uid: str, task: str | None) -> bytes:
    if not (lines := await _start_of(objects, uid, 2 if task else 1)):
        return b""
    tasks = lines[1] if task else b"{}"
    if task not in (None, "*"):
        tasks = compact_json({task: found} if (found := json.loads(tasks).get(task)) else {}).encode()
    return b"[%b,%b]\n" % (compact_json(json.loads(lines[0])["summary"]).encode(), tasks)


@routes.get("/v1/summaries")
async def summaries(request: web.Request) -> web.StreamResponse:
    """Sends a line for each of the `uids` that is stored: its summary, and the `task` of that name, or all for `*`."""
    objects, task = (await caller_of(request, "viewer")).objects, request.query.get("task") or None
    uids = [checked_name(uid) for uid in request.query.get("uids", "").split()]
    await (response := web.StreamResponse(headers={"Content-Type": BYTES})).prepare(request)
    for start in range(0, len(uids), _READS_AT_ONCE):
        batch = (_summary(objects, uid, task) for uid in uids[start : start + _READS_AT_ONCE])
        await response.write(b"".join(await asyncio.gather(*batch)))
    return response
