"""Keeps the logs of one run as objects.

| Key below the run's | Content |
| `logs/POD` | The head: a line of JSON, and then the newest text. A short log has nothing else |
| `log-parts/POD/START-END` | Older text. It counts only once the head names it, so a kill leaves a whole log |
| `log-index/SHARD-BLOCK` | A line of JSON for each log when it begins, and another when it ends |
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from itertools import pairwise
from typing import TypeVar

from pydantic import Field

from dagwright.api import limits, names
from dagwright.api.fields import Status
from dagwright.api.logs import LAST_LINES, LogPart, LogState, Progress, StoredLog, after
from dagwright.engine.task.path import Path
from dagwright.store.objects import Objects, checked_name

T = TypeVar("T")
R = TypeVar("R")

# A log that trickles in is written again and again in its head, until it has this much to put in a part.
_PART_BYTES = 128 * limits.KIB
_AT_ONCE = 16
_READ_AHEAD = 4
_ITEMS_IN_A_SHARD = 256
_ATTEMPTS_IN_A_BLOCK = 32


class Head(Status):
    progress: Progress = Progress()
    preface: str = ""
    # Each part ends at one of these offsets, and starts at the one before.
    ends: list[int] = Field([0])
    text: bytes = Field(b"", exclude=True)

    @property
    def size(self) -> int:
        return len(self.preface.encode()) + self.progress.size


async def each_of(call: Callable[[T], Awaitable[R]], items: Sequence[T]) -> list[R]:
    """Calls a function for some items at a time. No call is still under way when it raises."""
    results: list[R] = []
    for start in range(0, len(items), _AT_ONCE):
        for result in await asyncio.gather(*map(call, items[start : start + _AT_ONCE]), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            results.append(result)
    return results


def _shard_of(instance: str) -> str:
    """Neighbouring items share a shard, as they end at about the same time."""
    section, _, key = instance.partition("/")
    if section != "items" or not (path := Path("items", key)).indexes:
        return "tasks"
    return names.digest(path.task, *path.indexes[:-1], path.indexes[-1] // _ITEMS_IN_A_SHARD)


def _entry(part: LogPart) -> bytes:
    fields = part.model_dump(include={"pod", "instance", "attempt", "created_at", "masked"})
    size, complete = len(part.preface.encode()) + part.progress.size, part.progress.state is LogState.COMPLETE
    return StoredLog(**fields, size=size, complete=complete).model_dump_json(by_alias=True).encode() + b"\n"


class RunLogs:
    def __init__(self, objects: Objects) -> None:
        """Takes the objects below the run's key."""
        self._objects = objects

    async def head(self, pod: str) -> Head | None:
        if (content := await self._objects.read(f"logs/{checked_name(pod)}")) is None:
            return None
        about, _, text = content.partition(b"\n")
        return Head.model_validate_json(about).model_copy(update={"text": text})

    async def _append(self, part: LogPart) -> bool:
        head = await self.head(part.pod) or Head()
        if head.progress.size != part.offset or head.progress.state is not LogState.OPEN:
            # A part is sent again if its reply was lost.
            return head.progress == part.progress
        text, ends = head.text + part.text, head.ends
        if len(text) >= _PART_BYTES:
            await self._objects.write(f"log-parts/{part.pod}/{ends[-1]}-{part.progress.size}", text)
            text, ends = b"", [*ends, part.progress.size]
        about = Head(progress=part.progress, preface=part.preface, ends=ends).model_dump_json(by_alias=True)
        await self._objects.write(f"logs/{part.pod}", about.encode() + b"\n" + text)
        return True

    async def append(self, parts: Sequence[LogPart]) -> list[str]:
        """Returns the pods whose part does not start where their log ends. Only one call may be under way for a run."""
        fits = await each_of(self._append, parts)
        lines: defaultdict[str, bytes] = defaultdict(bytes)
        for part, has_fitted in zip(parts, fits, strict=True):
            if has_fitted and (part.offset == 0 or part.progress.state is not LogState.OPEN):
                lines[f"log-index/{_shard_of(part.instance)}-{part.attempt // _ATTEMPTS_IN_A_BLOCK}"] += _entry(part)

        async def add(key: str) -> None:
            await self._objects.write(key, (await self._objects.read(key) or b"") + lines[key])

        await each_of(add, list(lines))
        return [part.pod for part, has_fitted in zip(parts, fits, strict=True) if not has_fitted]

    async def listed(self, instance: str | None) -> list[StoredLog]:
        """Returns the logs of one instance or of all, in the order of their attempts."""
        shard = "" if instance is None else f"{_shard_of(instance)}-"
        keys = [f"log-index/{name}" for name in await self._objects.names("log-index") if name.startswith(shard)]
        latest: dict[str, StoredLog] = {}
        for content in await each_of(self._objects.read, keys):
            entries = map(StoredLog.model_validate_json, (content or b"").splitlines())
            latest |= {each.pod: each for each in entries if instance in (None, each.instance)}
            await asyncio.sleep(0)

        async def refresh(entry: StoredLog) -> None:
            head = await self.head(entry.pod) or Head()
            complete = head.progress.state is LogState.COMPLETE
            latest[entry.pod] = entry.model_copy(update={"size": head.size, "complete": complete})

        await each_of(refresh, [each for each in latest.values() if not each.complete])
        return sorted(latest.values(), key=lambda each: (each.instance, each.attempt, each.created_at))

    async def _parts(self, pod: str, head: Head, offset: int) -> AsyncIterator[bytes]:
        """Yields the text from an offset on. It reads ahead, as a bucket takes a while for each part."""
        spans = deque(span for span in pairwise(head.ends) if span[1] > offset)
        reads: deque[tuple[int, asyncio.Task[bytes | None]]] = deque()
        try:
            while spans or reads:
                while spans and len(reads) < _READ_AHEAD:
                    start, end = spans.popleft()
                    reads.append((start, asyncio.create_task(self._objects.read(f"log-parts/{pod}/{start}-{end}"))))
                start, read = reads.popleft()
                if (text := await read) is None:
                    yield b"[a part of this log has been deleted from the store]\n"
                else:
                    yield text[max(0, offset - start) :]
        finally:
            for _, read in reads:
                read.cancel()
        yield head.text[max(0, offset - head.ends[-1]) :]

    async def read(
        self, pod: str, head: Head, tail: int | None, *, is_open_noted: bool = True
    ) -> AsyncGenerator[bytes]:
        """Yields the log, or its last bytes, and then a line about it if it is not complete."""
        preface, skipped = head.preface.encode(), 0 if tail is None else max(0, head.size - tail)
        if last := preface[skipped:]:
            yield last
        async for text in self._parts(pod, head, max(0, skipped - len(preface))):
            if text:
                yield (last := text)
        if (note := LAST_LINES.get(head.progress.state)) and (
            is_open_noted or head.progress.state is not LogState.OPEN
        ):
            yield after(last, note)
