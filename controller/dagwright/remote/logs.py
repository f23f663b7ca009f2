"""Finds an attempt's log in its pod, or else in the archive, or else in the kept tail. It is read piece by piece."""

import asyncio
import codecs
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from dagwright import archive
from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in, unpacked
from dagwright.api.problems import suggestion
from dagwright.engine.task.path import Instance
from dagwright.kube.client import PODS, RUNS, ApiError
from dagwright.remote.archived import in_archive
from dagwright.remote.session import Missing, Refusal, Session
from dagwright.runner.protocol import FRAME_PREFIX, TERMINAL_CODES

_FRAME = re.compile(re.escape(FRAME_PREFIX) + rb".*\n?")
# Longer than any frame.
_LONGEST_LINE = 4 * limits.MIB
# Two, as the last may be only a line.
_ARCHIVED_TAIL_CHUNKS = 2


@dataclass(frozen=True)
class Wanted:
    run: str
    task: str
    attempt: int | None = None
    index: int | None = None
    callback: str | None = None


def instance_in(run: Json, wanted: Wanted) -> Instance:
    tasks = tasks_in(run["status"])
    if wanted.callback:
        fired = [Instance("callbacks", key) for key in run["status"].get("callbacks", ())]
        if not (found := [each for each in fired if (each.event, each.task) == (wanted.callback, wanted.task)]):
            raise Refusal(f"no {wanted.callback} callback of {wanted.task or 'the run'} has fired")
        return max(found, key=lambda each: int(each.key.split("/")[1]))
    if wanted.task not in tasks:
        raise Refusal(f"{wanted.run} has no task named {wanted.task!r}{suggestion(wanted.task, tasks)}")
    if "forEach" in tasks[wanted.task] and wanted.index is None:
        raise Refusal(f"{wanted.task} has {tasks[wanted.task]['forEach']['count']} items; choose one with --index")
    count = tasks[wanted.task].get("forEach", {}).get("count", 0)
    if wanted.index is not None and wanted.index >= count and tasks[wanted.task]["phase"] != "Waiting":
        raise Refusal(f"{wanted.task} has {count} items, which are numbered from 0")
    return Instance.of_task(wanted.task) if wanted.index is None else Instance.of_item(wanted.task, wanted.index)


async def pod_name(session: Session, run: Json, wanted: Wanted) -> str | None:
    """None for the latest attempt of an item of which nothing is left to tell its number."""
    instance = instance_in(run, wanted)
    entry = unpacked(run["status"]).get(instance.group, {}).get(instance.key)
    if entry and (wanted.attempt or 1) > entry.get("attempt", 0):
        raise Refusal(
            f"{instance.title} has had {entry.get('attempt', 0)} attempts: {entry.get('message', entry['phase'])}"
        )
    if attempt := wanted.attempt or (entry and entry["attempt"]):
        return instance.pod_name(wanted.run, run["metadata"]["uid"], attempt)
    labels = {
        names.RUN: names.label_value(wanted.run),
        names.TASK: names.label_value(wanted.task),
        names.INDEX: wanted.index,
    }
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    pods = [
        pod["metadata"]
        async for pod in session.client.list(PODS, session.namespace, metadata_only=True, labelSelector=selector)
    ]
    return max(pods, key=lambda pod: int(pod["labels"][names.ATTEMPT]))["name"] if pods else None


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
    for _ in range(10):
        pieces = session.client.log_stream(session.namespace, pod, names.MAIN, tail, follow=follow)
        try:
            # It is empty, and comes as soon as the kubelet has agreed.
            await anext(pieces)
        except ApiError as error:
            if error.code in (0, 401, 403):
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


async def _from_archive(namespace: str, wanted: Wanted, pod: str | None, tail: int | None) -> Log | None:
    if pod is None:
        which = {"run": wanted.run, "task": wanted.task, "index": wanted.index, "callback": wanted.callback}
        which |= {"attempt": wanted.attempt} if wanted.attempt else {}
        attempts = await in_archive(lambda store: list(store.find(type="attempt", namespace=namespace, **which)))
        pod = max(attempts, key=lambda each: (each.get("@timestamp", ""), each["attempt"]), default={}).get("pod")
    chunks = await in_archive(
        lambda store: store.log(namespace, pod, tail and _ARCHIVED_TAIL_CHUNKS) if pod else iter(())
    )
    first = await in_archive(lambda _: next(chunks, ""))
    return Log("archive", _pieces(first, chunks)) if first else None


async def open_log(
    session: Session, run: Json | None, wanted: Wanted, *, tail: int | None = None, follow: bool = False
) -> Log:
    """`tail` is how many lines are wanted at least. `run` is None if it has been pruned."""
    pod, trouble = await pod_name(session, run, wanted) if run else None, None
    # Asked even with no name to go by, so that the archive gives no log to someone whom the cluster would refuse.
    if log := await _from_pod(session, pod or "dagwright-no-such-pod", tail, follow):
        return log
    try:
        if archive.is_configured() and (log := await _from_archive(session.namespace, wanted, pod, tail)):
            return log
    except Refusal as refusal:
        trouble = refusal
    if kept := (await session.config_map(pod and f"{pod}-log")).get("log"):
        return Log("kept tail", _in_whole_lines(kept.encode(), _nothing()))
    entry = tasks_in((run or await session.existing(RUNS, wanted.run))["status"]).get(wanted.task, {})
    if entry.get("reason") == "NotYet":
        raise Refusal(f"a sensor's checks keep no log; the last one said: {entry['message']}")
    if entry.get("phase") == "Pending":
        raise Refusal(f"{wanted.task} has not started: {entry['message']}")
    hint = "" if archive.is_configured() else f"; to look in an archive, set {names.ARCHIVE_PREFIX}HOSTS"
    raise trouble or Missing(f"no pod or kept tail has that log{hint}")


async def _nothing() -> AsyncIterator[bytes]:
    yield b""


async def wait_for_start(session: Session, run: Json, wanted: Wanted) -> Json:
    """The run, once the attempt has started or never will."""
    async for seen in session.client.follow(RUNS, run):
        if "tasks" not in (status := unpacked(seen["status"])) and "finishedAt" not in status:
            continue
        instance = instance_in(seen, wanted)
        entry = status.get(instance.group, {}).get(instance.key) or status["tasks"].get(wanted.task, {})
        number, going = entry.get("attempt", 0), entry.get("phase") in ("Waiting", "Pending", "Running")
        has_started = entry.get("phase") == "Running" and number == (wanted.attempt or number)
        if has_started or not going or "forEach" in entry or number > (wanted.attempt or number):
            return seen
    raise Missing(f"{wanted.run} was deleted")
