"""Finds an attempt's log in its pod, or else in the archive, or else in the kept tail. It is read piece by piece."""

import asyncio
import codecs
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dagwright import archive
from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.problems import listing
from dagwright.api.run import FINAL, Phase, PipelineRunStatus
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.path import INDEX, Path
from dagwright.kube.client import CONFIG_MAPS, PODS, RUNS, ApiError
from dagwright.kube.following import followed_log
from dagwright.pods.secrets import log_may_hold_secret
from dagwright.remote.archived import in_archive
from dagwright.remote.entries import Found, entry_at, path_of
from dagwright.remote.session import Missing, Refusal, Session
from dagwright.runner.protocol import FRAME_PREFIX, TERMINAL_CODES

if TYPE_CHECKING:
    from dagwright.archive.index import ArchiveIndex

_FRAME = re.compile(re.escape(FRAME_PREFIX) + rb".*\n?")
# This is longer than any frame.
_LONGEST_LINE = 4 * limits.MIB
# Two are read, as the last may be only a line.
_ARCHIVED_TAIL_CHUNKS = 2


@dataclass(frozen=True)
class Wanted:
    run: str
    task: str
    attempt: int | None = None
    index: int | None = None
    callback: str | None = None


async def wanted_entry(session: Session, run: Json, wanted: Wanted) -> Found:
    status = PipelineRunStatus.model_validate(run["status"])
    if not wanted.callback:
        return await entry_at(session, status, path_of(status, wanted.task, wanted.index))
    fired = [Path("callbacks", key) for key in status.callbacks]
    if not (found := [each for each in fired if (each.event, each.task) == (wanted.callback, wanted.task)]):
        raise Refusal(f"no {wanted.callback} callback of {wanted.task or 'the run'} has fired")
    return await entry_at(session, status, max(found, key=lambda each: each.number))


def _check_has_pods(found: Found) -> None:
    path, entry = found.path, found.entry
    if fan := entry.for_each:
        example = f"{path}[0]" + ".TASK" * fan.of_groups
        raise Refusal(f"{path} has {fan.count} items; choose one with --index, or as in {example}")
    if entry.members:
        raise Refusal(f"{path} is a group; choose one of {listing((str(each) for each, _ in found.members()), 8)}")


async def pod_name(session: Session, run: Json, wanted: Wanted) -> str | None:
    """Returns None for the latest attempt of an item of which nothing is left to tell its number."""
    _check_has_pods(found := await wanted_entry(session, run, wanted))
    path, entry = found.path, found.entry
    if entry.reason == Reason.PREPARATION_FAILED and entry.waits_for and wanted.attempt in (None, entry.attempt):
        # It had no pod, and failed for want of its code or its environment.
        return await pod_name(session, run, Wanted(wanted.run, str(entry.waits_for.preparation)))
    if entry.reason == Reason.REUSED:
        raise Refusal(f"{path} had no pod, as {entry.message}")
    is_known = entry.attempt > 0 or not path.indexes or entry.reason is not None
    if is_known and (wanted.attempt or 1) > entry.attempt:
        raise Refusal(f"{path} has had {entry.attempt} attempts: {entry.message or entry.phase}")
    if attempt := wanted.attempt or entry.attempt:
        # A `resource` task can have more pods than one in an attempt, and the last that watched has the whole log.
        latest = (entry.follow_up and entry.follow_up.watcher) or entry.pod
        known = {each.attempt: each.pod for each in entry.history} | {entry.attempt: latest}
        return known.get(attempt) or path.pod_name(wanted.run, run["metadata"]["uid"], attempt)
    labels = {
        names.RUN: names.label_value(wanted.run),
        names.TASK: names.label_value(path.task),
        names.INDEX: ".".join(map(str, path.indexes)),
    }
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    # A pod that has given way to a quota leaves the tail of its log, which is named after it.
    pods = {
        int(each["metadata"]["labels"][names.ATTEMPT]): str(each["metadata"]["name"]).removesuffix("-log")
        for resource in (CONFIG_MAPS, PODS)
        async for each in session.client.list(resource, session.namespace, metadata_only=True, labelSelector=selector)
    }
    return pods[max(pods)] if pods else None


async def may_be_quoted(session: Session, run: Json, wanted: Wanted) -> bool:
    """Tells whether the log is masked. If its pod is gone, only a masked one is left."""
    name = await pod_name(session, run, wanted)
    pod = await session.client.get(PODS, session.namespace, name) if name else None
    return not (pod and log_may_hold_secret(pod))


@dataclass(frozen=True)
class Log:
    source: str
    text: AsyncIterator[str]


def printable(text: str) -> str:
    return TERMINAL_CODES.sub("", text)


async def last_lines(log: Log, characters: int) -> str:
    kept = ""
    async for text in log.text:
        kept = (kept + text)[-characters:]
    return printable(kept)


async def _in_whole_lines(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[str]:
    held, decode = bytearray(first), codecs.getincrementaldecoder("utf-8")("replace").decode
    piece: bytes | None = first
    while piece is not None:
        end = len(held) if len(held) > _LONGEST_LINE else held.rfind(b"\n", len(held) - len(piece)) + 1
        if end:
            yield decode(_FRAME.sub(b"", held[:end]))
            del held[:end]
        held += (piece := await anext(rest, None)) or b""
    yield decode(_FRAME.sub(b"", held), True)


async def _from_pod(session: Session, pod: str, tail: int | None, follow: bool) -> Log | None:
    client = session.client
    for _ in range(10):
        if follow:
            pieces = followed_log(client, (session.namespace, pod, names.MAIN), tail)
        else:
            pieces = client.log_stream(session.namespace, pod, names.MAIN, tail, follow=False)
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
            gone = first.startswith(b"unable to retrieve container logs")
            return None if gone else Log("pod", _in_whole_lines(first, pieces))
    return None


async def _pieces(first: str, rest: Iterator[str]) -> AsyncIterator[str]:
    text = first
    while text:
        yield text
        text = await in_archive(lambda _: next(rest, ""))


def _archived_attempts(index: "ArchiveIndex", namespace: str, wanted: Wanted) -> list[Json]:
    """With the run gone, nothing tells a task's name from a path, so both readings are tried."""
    which = {"type": "attempt", "namespace": namespace, "run": wanted.run, "callback": wanted.callback}
    which |= {"attempt": str(wanted.attempt)} if wanted.attempt else {}
    if (found := list(index.find(task=wanted.task, index=wanted.index, **which))) or not INDEX.search(wanted.task):
        return found
    written = wanted.task + ("" if wanted.index is None else f"[{wanted.index}]")
    of_item = index.find(task=INDEX.sub("", written), index=int(INDEX.findall(written)[0]), **which)
    return [each for each in of_item if each.get("path", written) == written]


async def _from_archive(namespace: str, wanted: Wanted, pod: str | None, tail: int | None) -> Log | None:
    if pod is None:
        attempts = await in_archive(lambda index: _archived_attempts(index, namespace, wanted))
        pod = max(attempts, key=lambda each: (each.get("@timestamp", ""), each["attempt"]), default={}).get("pod")
    chunks = await in_archive(
        lambda index: index.log(namespace, pod, tail and _ARCHIVED_TAIL_CHUNKS) if pod else iter(())
    )
    first = await in_archive(lambda _: next(chunks, ""))
    return Log("archive", _pieces(first, chunks)) if first else None


async def open_log(
    session: Session, run: Json | None, wanted: Wanted, *, tail: int | None = None, follow: bool = False
) -> Log:
    """`tail` is how many lines are wanted at least. `run` is None if it has been pruned."""
    pod, trouble = await pod_name(session, run, wanted) if run else None, None
    # The cluster is asked even with no pod's name, so that the archive gives no log to someone whom it would refuse.
    if log := await session.client.patiently(lambda: _from_pod(session, pod or "dagwright-no-such-pod", tail, follow)):
        return log
    try:
        if archive.is_configured() and (log := await _from_archive(session.namespace, wanted, pod, tail)):
            return log
    except Refusal as refusal:
        trouble = refusal
    if kept := (await session.config_map(pod and f"{pod}-log")).get("log"):
        return Log("kept tail", _in_whole_lines(kept.encode(), _nothing()))
    entry = (await wanted_entry(session, run or await session.existing(RUNS, wanted.run), wanted)).entry
    if entry.reason == Reason.NOT_YET:
        raise Refusal(f"a sensor's checks keep no log; the last one said: {entry.message}")
    if entry.phase is Phase.PENDING:
        raise Refusal(f"{wanted.task} has not started: {entry.message}")
    hint = "" if archive.is_configured() else f"; to look in an archive, set {names.ARCHIVE_PREFIX}HOSTS"
    raise trouble or Missing(f"no pod or kept tail has that log{hint}")


async def _nothing() -> AsyncIterator[bytes]:
    yield b""


async def wait_for_start(session: Session, run: Json, wanted: Wanted) -> Json:
    """Returns the run once the attempt has started or never will."""
    async for seen in session.client.follow(RUNS, run):
        status = PipelineRunStatus.model_validate(seen["status"])
        if not (status.tasks or status.finished_at):
            continue
        try:
            found = await wanted_entry(session, seen, wanted)
        except Refusal:
            # An item has no entry until its turn comes.
            outer = None if wanted.callback else status.tasks[path_of(status, wanted.task, wanted.index).steps()[0]]
            if outer is None or outer.phase in FINAL:
                raise
            continue
        entry, number = found.entry, wanted.attempt or found.entry.attempt
        has_started = entry.phase is Phase.RUNNING and entry.attempt == number
        if has_started or entry.phase in FINAL or entry.for_each or entry.members or entry.attempt > number:
            return seen
    raise Missing(f"{wanted.run} was deleted")
