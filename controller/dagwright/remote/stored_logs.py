"""Reads a log from the store, and goes on in its pod where the store has yet to get the rest."""

import asyncio
import contextlib
import json
import time
from dataclasses import dataclass

from dagwright.api.fields import Json
from dagwright.api.logs import LAST_LINES, LogState, Progress, StoredLog, after
from dagwright.engine.task.path import Path
from dagwright.kube.client import ApiError
from dagwright.kube.log_place import GAP
from dagwright.remote.pod_logs import Pieces, rest_of_pod_log, state_of, with_first, without_frame
from dagwright.remote.session import Missing, Session
from dagwright.remote.store import PATIENTLY, StoreAway, from_store, read_store

# The store gets this many seconds to copy what the kubelet has rotated away: more once the task has ended.
_TO_CATCH_UP, _TO_FINISH = 3, 10
_PAUSE = 0.3


async def stored_logs_of(session: Session, run: Json, path: Path, silence: int) -> list[StoredLog]:
    """Returns the logs that the store has of an instance, the latest last. Raises StoreAway."""
    which = {"run": run["metadata"]["uid"], "instance": f"{path.section}/{path.key}"}
    try:
        return [*map(StoredLog.model_validate, json.loads(await read_store(session, "/v1/logs", silence, **which)))]
    except Missing:
        return []


@dataclass(frozen=True)
class Copy:
    """Holds a log as far as the store had it when it was asked."""

    progress: Progress
    # The pieces begin with this, unless only the end was asked for.
    preface: str
    pieces: Pieces


async def open_copy(session: Session, run: Json, pod: str, seconds: int, **part: str) -> Copy:
    """Waits that long for the reply to begin. Raises Missing or StoreAway."""
    pieces, start = from_store(session, "/v1/log", run=run["metadata"]["uid"], pod=pod, progress="", **part), b""
    try:
        async with asyncio.timeout(seconds):
            async for piece in pieces:
                if b"\n" in (start := start + piece):
                    break
    except TimeoutError:
        raise StoreAway(f"the store has not answered in {seconds} seconds") from None
    line, _, text = start.partition(b"\n")
    about = json.loads(line)
    return Copy(Progress.model_validate(about["progress"]), about["preface"], with_first(text, pieces))


async def _rest_in_pod(session: Session, pod: str, place: Json, follow: bool) -> tuple[bytes, Pieces] | None:
    """Returns the first text after the place, and what follows it. Returns None if the pod cannot be read."""
    pieces = rest_of_pod_log(session, pod, place, follow)
    try:
        async for piece in pieces:
            if piece:
                return piece, pieces
    except ApiError:
        return None
    return b"", pieces


async def continued(session: Session, run: Json, pod: str, copy: Copy, follow: bool, notes: list[str]) -> Pieces:
    """Yields the copy, and then the rest of the log.

    If the pod no longer has what comes next, the archiver may still be copying that, so the store is asked again.
    """
    last, size, since, preface = b"", -1, None, copy.preface
    while True:
        async with contextlib.aclosing(copy.pieces):
            async for piece in copy.pieces:
                yield piece
                last = piece or last
        if copy.progress.state is not LogState.OPEN:
            notes += [copy.preface.strip("[]\n")] * (copy.preface != preface)
            return
        rest = await _rest_in_pod(session, pod, copy.progress.place, follow)
        if rest and not rest[0].removeprefix(b"\n").startswith(GAP):
            break
        has_ended = "terminated" in await state_of(session, pod)
        # A running task can write faster than this reads, and only a follower goes on with it for good.
        if since is None or (copy.progress.size > size and (follow or has_ended)):
            since = time.monotonic()
        if time.monotonic() > since + (_TO_FINISH if has_ended else _TO_CATCH_UP):
            break
        size = copy.progress.size
        await asyncio.sleep(_PAUSE)
        try:
            copy = await open_copy(session, run, pod, PATIENTLY, offset=str(size))
        except (Missing, StoreAway):
            break
        if rest:
            await rest[1].aclose()
    if rest is None:
        yield after(last, LAST_LINES[LogState.OPEN])
        return
    async with contextlib.aclosing(without_frame(session, pod, with_first(*rest), follow)) as pieces:
        async for piece in pieces:
            yield piece
