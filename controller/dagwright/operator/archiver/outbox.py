"""Gathers what is to be sent, and sends it in batches. Each namespace has its own line, so none holds up another."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, TypeVar

from dagwright.kube.client import ApiError
from dagwright.kube.following import clock
from dagwright.operator.archiver.background import Background, Pulse
from dagwright.operator.archiver.destination import Destination, NamespaceGone, Refused, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Hashable)

_BATCH = 100
_AT_ONCE = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15
# A destination that takes this many seconds over a batch counts as down.
_TOO_SLOW = 10


@dataclass
class _Line(Generic[T]):
    items: dict[T, None] = field(default_factory=dict)
    is_hurried: bool = False
    hurried: Pulse = field(default_factory=Pulse)
    down_since: float | None = None
    batch_size: int = _BATCH


class Outbox(Generic[T]):
    def __init__(
        self,
        destination: Destination,
        background: Background,
        linger: float,
        send: Callable[[str, Sequence[T]], Awaitable[None]],
        drop: Callable[[T, bool], None],
    ) -> None:
        """After a failure `send` gets the same items again.

        `drop` gets one that will never be taken, and whether that is a loss. It is none if its namespace is gone.
        """
        self._destination, self._background, self._linger = destination, background, linger
        self._send, self._drop = send, drop
        self._lines: dict[str, _Line[T]] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def add(self, namespace: str, item: T, *, hurry: bool = False) -> None:
        if (line := self._lines.get(namespace)) is None:
            line = self._lines[namespace] = _Line()
            self._background.start(self._empty(namespace, line))
        line.items[item] = None
        if hurry or len(line.items) >= _BATCH:
            self.hurry(namespace)

    def discard(self, namespace: str, item: T) -> None:
        if line := self._lines.get(namespace):
            line.items.pop(item, None)

    def hurry(self, namespace: str) -> None:
        if line := self._lines.get(namespace):
            line.is_hurried = True
            line.hurried.fire()

    def seconds_down(self, namespace: str) -> float:
        """Returns for how long the namespace's batches have been failing."""
        line = self._lines.get(namespace)
        return max(0, clock() - line.down_since) if line and line.down_since is not None else 0

    async def _send_or_drop(self, namespace: str, batch: Sequence[T]) -> None:
        try:
            await self._send(namespace, batch)
        except Refused as refusal:
            if len(batch) > 1:
                for item in batch:
                    await self._send_or_drop(namespace, [item])
                return
            if is_lost := not isinstance(refusal, NamespaceGone):
                log.error("%s refuses %s: %s", self._destination.name, batch[0], refusal)
            self._drop(batch[0], is_lost)

    async def _try(self, namespace: str, line: _Line[T]) -> bool:
        batch = list(islice(line.items, line.batch_size))
        for item in batch:
            del line.items[item]
        line.is_hurried, was_down = bool(line.items), line.down_since is not None
        line.down_since = line.down_since if was_down else clock() + _TOO_SLOW
        try:
            async with self._turns:
                await self._send_or_drop(namespace, batch)
        except Exception as error:
            is_expected = isinstance(error, Unavailable | ApiError)
            if not (was_down and is_expected):
                about = self._destination.name, namespace, error
                log.warning("copying to %s is put off in %s: %s", *about, exc_info=not is_expected)
            # They go to the back, and batches shrink, so that one item which keeps failing ends up alone.
            line.items |= dict.fromkeys(batch)
            line.batch_size = max(1, len(batch) // 2)
            return False
        line.down_since, line.batch_size = None, min(_BATCH, 2 * line.batch_size)
        return True

    async def _empty(self, namespace: str, line: _Line[T]) -> None:
        pause = _FIRST_PAUSE
        while line.items:
            await line.hurried.until(lambda: line.is_hurried, self._linger)
            if not self._destination.trouble and await self._try(namespace, line):
                pause = _FIRST_PAUSE
                continue
            line.down_since, line.is_hurried = min(line.down_since or clock(), clock()), True
            await asyncio.sleep(1 if self._destination.trouble else pause)
            pause = _FIRST_PAUSE if self._destination.trouble else min(2 * pause, _LONGEST_PAUSE)
        del self._lines[namespace]
