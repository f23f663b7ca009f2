"""Reads a log from the store, and goes on in its pod where the store has yet to get the rest."""

import asyncio
import contextlib
import json
import time
from dataclasses import dataclass
from typing import NamedTuple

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


async def _later_copy(session: Session, run: Json, pod: str, offset: int) -> Copy | None:
    await asyncio.sleep(_PAUSE)
    try:
        return await open_copy(session, run, pod, PATIENTLY, offset=str(offset))
    except (Missing, StoreAway):
        return None


class _Rest(NamedTuple):
    """Holds what a pod has after the place at which a copy ends."""

    first: bytes
    pieces: Pieces

    @property
    def has_gap(self) -> bool:
        return self.first.removeprefix(b"\n").startswith(GAP)

    @property
    def has_text(self) -> bool:
        return self.first.removeprefix(b"\n") != GAP


async def _rest_in_pod(session: Session, pod: str, place: Json, follow: bool) -> _Rest | None:
    """Returns None if the pod cannot be read."""
    pieces = rest_of_pod_log(session, pod, place, follow)
    try:
        async for piece in pieces:
            if piece:
                return _Rest(piece, pieces)
    except ApiError:
        return None
    return _Rest(b"", pieces)


async def continued(session: Session, run: Json, pod: str, copy: Copy, follow: bool, notes: list[str]) -> Pieces:
    """Yields the copy, and then the rest of the log.

    If the pod no longer has what comes next, the archiver may still be copying that, so the store is asked again.
    """
    first_copy, last, size, since = copy, b"", None, 0.0
    while True:
        async with contextlib.aclosing(copy.pieces):
            async for piece in copy.pieces:
                yield piece
                last = piece or last
        if copy.progress.state is not LogState.OPEN:
            notes += [copy.preface.strip("[]\n")] * (copy.preface != first_copy.preface)
            return
        rest = await _rest_in_pod(session, pod, copy.progress.place, follow)
        if rest and not rest.has_gap:
            break
        # A running task can write faster than this reads, so only a follower keeps up with it for good.
        has_ended = "terminated" in await state_of(session, pod)
        if size is None or (copy.progress.size > size and (follow or has_ended)):
            since = time.monotonic()
        size = copy.progress.size
        is_time_up = time.monotonic() > since + (_TO_FINISH if has_ended else _TO_CATCH_UP)
        if is_time_up or not (later := await _later_copy(session, run, pod, size)):
            # The log is better cut short than shown with a hole that the store is about to fill.
            is_filling = not (follow or has_ended) and size > first_copy.progress.size
            if rest and (is_filling or not (follow or rest.has_text)):
                await rest.pieces.aclose()
                rest = None
            break
        copy = later
        if rest:
            await rest.pieces.aclose()
    if rest is None:
        yield after(last, LAST_LINES[LogState.OPEN])
        return
    async with contextlib.aclosing(without_frame(session, pod, with_first(*rest), follow)) as pieces:
        async for piece in pieces:
            yield piece
