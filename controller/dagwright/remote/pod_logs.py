"""Reads a log from its pod, without the runner's frame, and judges whether the kubelet still has its start."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator
from datetime import UTC, datetime, timedelta

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.kube.client import PODS, ApiError
from dagwright.kube.following import LogReader, followed_log
from dagwright.kube.log_place import STAMP, Place
from dagwright.pods.logs import may_end_in_frame, missing_start, without_own_frame
from dagwright.pods.observe import main_state
from dagwright.remote.session import Session
from dagwright.runner.protocol import FRAME_PREFIX, Report

Pieces = AsyncGenerator[bytes]

_FRAME = re.compile(re.escape(FRAME_PREFIX) + rb".*\n?")
_LONGER_THAN_A_FRAME = 4 * limits.MIB


async def state_of(session: Session, pod: str) -> Json:
    """Returns the state of the task's container, which is empty if the pod is gone or not for this user to read."""
    try:
        found = await session.client.get(PODS, session.namespace, pod)
    except ApiError as error:
        if error.code != 403:
            raise
        return {}
    return main_state(found) if found else {}


async def without_frame(session: Session, pod: str, pieces: Pieces, follow: bool) -> Pieces:
    # A frame may begin with a line break of its own, so the last byte waits unless someone is watching.
    held, kept_back = b"", 0 if follow else 1
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            held += piece
            if len(held) > kept_back and (len(held) > _LONGER_THAN_A_FRAME or not may_end_in_frame(held)):
                cut = len(held) - kept_back
                yield held[:cut]
                held = held[cut:]
    if FRAME_PREFIX in held:
        message = (await state_of(session, pod)).get("terminated", {}).get("message")
        held = without_own_frame(held, Report(message)) if message else _FRAME.sub(b"", held)
    yield held


async def with_first(first: bytes, rest: Pieces) -> Pieces:
    async with contextlib.aclosing(rest):
        yield first
        async for piece in rest:
            yield piece


async def pod_log(session: Session, pod: str, tail: int | None, follow: bool) -> Pieces | None:
    """Returns None if the kubelet does not have the log."""
    client, source = session.client, (session.namespace, pod, names.MAIN)
    for _ in range(10):
        pieces = followed_log(client, source, tail) if follow else client.log_stream(*source, tail, follow=False)
        try:
            # It is empty, and comes as soon as the kubelet has agreed.
            await anext(pieces)
        except ApiError as error:
            # These come from the kubelet, or stand for it. No other answer shows that this user may read logs.
            if error.code not in (400, 404, 500):
                raise
            if "ContainerCreating" not in str(error):
                break
            # A task can report its end before the kubelet has seen it start.
            await asyncio.sleep(0.2)
        else:
            first = b"" if follow else await anext(pieces, b"")
            # The kubelet answers 200 with this when the container has been cleaned up.
            if first.startswith(b"unable to retrieve container logs"):
                break
            return without_frame(session, pod, with_first(first, pieces), follow)
    return None


async def rest_of_pod_log(session: Session, pod: str, saved: Json, follow: bool) -> Pieces:
    """Yields what comes after a place that the archiver has saved. Raises ApiError."""
    source = session.namespace, pod, names.MAIN
    reader = LogReader(session.client, source, Place(saved))
    pieces = followed_log(session.client, source, place=reader.place) if follow else reader.read(follow=False)
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            yield piece
    if not follow:
        yield reader.place.end_log()


async def _first_time(session: Session, pod: str) -> str | None:
    """Returns the time of the first line that the kubelet has, which is empty if it has none."""
    query = {"container": names.MAIN, "timestamps": "true", "limitBytes": "64"}
    with contextlib.suppress(ApiError):
        start = await session.client.request("GET", PODS.path(session.namespace, pod, "log"), None, None, **query)
        return first[1].decode() if (first := STAMP.match(start)) else ""
    return None


async def doubt_about_start(session: Session, pod: str, lines: int | None, doubt_after: timedelta | None) -> str:
    """Says so if the kubelet has rotated the start of a log away, given how many lines it gave in all.

    Where the runner has counted no lines, only a late first line hints at that. Such a hint is taken for a container
    that is older than `doubt_after`.
    """
    state = await state_of(session, pod)
    told = state.get("terminated") or state.get("running") or {}
    written = Report(told.get("message", "")).log_lines
    missing, first = None if written is None or lines is None else max(0, written - lines), None
    if missing is None and doubt_after is not None and (started := told.get("startedAt")):
        now = datetime.now(UTC)
        if now - datetime.fromisoformat(started) >= doubt_after:
            first, told = await _first_time(session, pod), {"finishedAt": now.isoformat()} | told
    return missing_start(told, missing, first, has_gaps=False).strip("[]\n")
