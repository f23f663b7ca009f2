"""Serves the sums of what stored runs have used, a day at a time."""

import asyncio
import hashlib
import sys
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Sequence

from aiohttp import web
from cachetools import TTLCache

from dagwright.api.fields import compact_json
from dagwright.api.limits import MIB
from dagwright.api.positions import END, uid_at
from dagwright.engine.cost import Sums
from dagwright.store import ages, run_index
from dagwright.store.access import caller_of
from dagwright.store.data import BYTES
from dagwright.store.objects import Objects, checked_name
from dagwright.store.replies import asked_number
from dagwright.store.runs import FINAL_PHASES, tallied

routes = web.RouteTableDef()

_READS_AT_ONCE = 16
# A line covers at most this many runs, so that the reply is never silent for long.
_RUNS_IN_A_LINE = 1000
_DAY = 86400
_CACHE_BYTES = 8 * MIB
_CACHE_SECONDS = 3600


class Lines(TTLCache[bytes, bytes]):
    """Has the lines that were sent lately, compressed. Each is under a digest of the very runs that it covers."""

    def __init__(self) -> None:
        super().__init__(_CACHE_BYTES, _CACHE_SECONDS, getsizeof=len)


LINES = web.AppKey("lines", Lines)


async def _line(objects: Objects, ends: Sequence[ages.End], lines: Lines) -> bytes:
    key = hashlib.sha256(" ".join([objects.path(ages.ENDS), *(end.marker for end in ends)]).encode()).digest()
    if known := lines.get(key):
        return zlib.decompress(known)
    sums, is_settled, waiting = Sums(), True, iter(ends)

    async def read() -> None:
        nonlocal is_settled
        for end in waiting:
            if found := await tallied(objects, end.uid):
                head, tallies = found
                sums.include(Sums.of_run(head.summary, tallies, head.keep_seconds))
            # A marker is written before its run, which may be on its way.
            is_settled &= found is not None and ages.end_marker(head.summary, head.keep_seconds) == end.marker

    await asyncio.gather(*(read() for _ in range(_READS_AT_ONCE)))
    line = compact_json(vars(sums)).encode() + b"\n"
    if is_settled and len(packed := zlib.compress(line, 1)) <= _CACHE_BYTES:
        lines[key] = packed
    return line


async def sums_since(
    objects: Objects, since: float, pipeline: str | None, left_out: Collection[str], lines: Lines
) -> AsyncGenerator[bytes]:
    """Yields lines of JSON, each with the `Sums` of other runs. A run that has ended twice counts once."""
    latest = {end.uid: end for end in await ages.ends_since(objects, since) if end.uid not in left_out}
    if pipeline:
        own = await run_index.positions(objects, pipeline, FINAL_PHASES, "", END, sys.maxsize, latest=True)
        latest = {uid: latest[uid] for uid in map(uid_at, own) if uid in latest}
    days = defaultdict(list)
    for end in sorted(latest.values()):
        days[end.at // _DAY].append(end)
    for ends in days.values():
        for start in range(0, len(ends), _RUNS_IN_A_LINE):
            yield await _line(objects, ends[start : start + _RUNS_IN_A_LINE], lines)


@routes.get("/v1/cost")
async def cost(request: web.Request) -> web.StreamResponse:
    """Sends the sums of the runs that have ended `since` that second, of one `pipeline` or all, `except` some UIDs."""
    objects, query = (await caller_of(request, "viewer")).objects, request.query
    since, pipeline = asked_number(request, "since"), query.get("pipeline") and checked_name(query["pipeline"])
    await (response := web.StreamResponse(headers={"Content-Type": BYTES})).prepare(request)
    async for line in sums_since(objects, since, pipeline, set(query.get("except", "").split()), request.app[LINES]):
        await response.write(line)
    return response
