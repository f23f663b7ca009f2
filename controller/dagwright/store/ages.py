"""Tells the age of what a namespace has, through empty objects, so that finding the oldest needs no search.

    ends/KEEP/DAY/HOUR/MINUTE-AND-SECOND_UID   a stored run: for how many seconds it is kept, and when it ended
    unstored/UID                               a run that has logs or outputs here, and may not be stored itself
    used/KEY                                   code or an environment. This is written again when that is read

A marker is written before what it stands for and removed after it, so a kill leaves nothing that would stay for ever.
"""

import contextlib
import re
import time
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from typing import NamedTuple

from dagwright.api.fields import Json
from dagwright.store.backend import Full
from dagwright.store.objects import Objects, checked_key, checked_name

ENDS, UNSTORED, USED = "ends", "unstored", "used"
# A use is noted only if the last is this long ago.
USE_SECONDS = 600
_END = re.compile(rf"{ENDS}/\d+/(\d{{8}}/\d\d/\d{{4}})_(.+)")
_TIME = "%Y%m%d/%H/%M%S"
_DAY = 86400


class End(NamedTuple):
    # This is in seconds since the epoch.
    at: float
    uid: str
    marker: str


def _end(found: re.Match[str]) -> End:
    return End(
        datetime.fromisoformat(f"{found[1].replace('/', 'T', 1).replace('/', '')}Z").timestamp(), found[2], found[0]
    )


def end_marker(run: Json, keep_seconds: int) -> str:
    ended = datetime.fromisoformat(run["status"]["finishedAt"]).astimezone(UTC)
    return checked_key(ENDS, str(keep_seconds), f"{ended:{_TIME}}_{checked_name(run['metadata']['uid'])}")


async def note_end(objects: Objects, run: Json, keep_seconds: int) -> None:
    await objects.write(end_marker(run, keep_seconds), b"")


async def _note_use(objects: Objects, key: str) -> None:
    if not (last := await objects.head(marker := f"{USED}/{key}")) or last.written_at < time.time() - USE_SECONDS:
        await objects.write(marker, b"")


async def note_write(objects: Objects, key: str) -> None:
    """Takes the key of a log, an output, code or an environment that is about to be written."""
    if not key.startswith("runs/"):
        await _note_use(objects, key)
    elif not await objects.head(marker := f"{UNSTORED}/{key.split('/')[1]}"):
        await objects.write(marker, b"")


async def note_read(objects: Objects, key: str) -> None:
    if not key.startswith("runs/"):
        # Reading must go on when the volume is full.
        with contextlib.suppress(Full):
            await _note_use(objects, key)


async def keep_times(objects: Objects) -> list[int]:
    """Returns the values of `history.keep` that stored runs have, in seconds."""
    return [int(name) for name in await objects.names(ENDS) if name.isdecimal()]


async def ends(objects: Objects, keep_seconds: int, until: float) -> AsyncGenerator[End]:
    """Yields the runs that are kept for that long and ended by then, the oldest first."""
    top = f"{ENDS}/{keep_seconds}"
    last = f"{top}/{datetime.fromtimestamp(max(until, 0), UTC):{_TIME}}~"

    async def due_in(folder: str) -> list[str]:
        return [key for name in await objects.names(folder) if (key := f"{folder}/{name}") < last]

    for day in await due_in(top):
        for hour in await due_in(day):
            for found in filter(None, map(_END.fullmatch, await due_in(hour))):
                yield _end(found)


async def ends_since(objects: Objects, since: float) -> list[End]:
    """Returns the ends from then on, the oldest first. A run that was cleared can have several."""
    first, found = f"{datetime.fromtimestamp(min(since, time.time() + _DAY), UTC):%Y%m%d}", []
    for keep in await keep_times(objects):
        for day in (day for day in await objects.names(f"{ENDS}/{keep}") if day >= first):
            markers = [_END.fullmatch(each.key) async for each in objects.walk(f"{ENDS}/{keep}/{day}")]
            found += [end for end in map(_end, filter(None, markers)) if end.at >= since]
    return sorted(found)
