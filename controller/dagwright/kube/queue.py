"""Queues keys so that each is handled by one worker at a time, and once more if it was added meanwhile.

Namespaces are served round-robin, so that one with a long backlog does not hold up the others.
"""

import asyncio
import contextlib
import logging
import math
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from dagwright.api.problems import Invalid
from dagwright.kube.cache import Key
from dagwright.kube.client import ApiError

log = logging.getLogger(__name__)

T = TypeVar("T")
Handler = Callable[[Key], Awaitable[datetime | None]]
_LONGEST_BACKOFF = 30
# Timers run on the monotonic clock, which drifts from the wall clock and stands still while a machine sleeps.
_LONGEST_SLEEP = 3600
# A namespace with more queued keys than this is throttled while another has had work in the last few seconds.
_LARGE_BACKLOG = 100
_THROTTLE_SECONDS = 3
_THROTTLED_WORKERS = 1


def _clock() -> float:
    return asyncio.get_running_loop().time()


_aside: ContextVar[Callable[[Awaitable[Any]], Awaitable[Any]]] = ContextVar("aside")


async def aside(slow: Awaitable[T]) -> T:
    """Awaits something slow. The handler that calls this gives its worker to other keys meanwhile.

    It must hold no lock that handlers wait for: they could take all the workers, and leave it none to go on with.
    """
    stand_aside = _aside.get(None)
    result: T = await (stand_aside(slow) if stand_aside else slow)
    return result


class WorkQueue:
    def __init__(self, name: str, now: Callable[[], datetime]) -> None:
        self.name, self._now = name, now
        # The keys are grouped by namespace, and the namespace to serve next comes first.
        self._ready: dict[str, deque[Key]] = {}
        self._active_workers: Counter[str] = Counter()
        # This is the last namespace that was served with no backlog, and when.
        self._last_without_backlog = "", -math.inf
        self._wakeup = asyncio.Event()
        # Both map a key to the time at which it was added.
        self._queued: dict[Key, float] = {}
        self._busy: dict[Key, float] = {}
        # These keys' handlers have stood aside, so they may take long with nothing amiss. Some wait for a worker again.
        self._slow: set[Key] = set()
        self._returning: dict[Key, asyncio.Event] = {}
        # Each key that is held back, and whether it was added meanwhile.
        self._held: dict[Key, bool] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: Counter[Key] = Counter()
        self._retry_by: dict[Key, datetime] = {}

    def __len__(self) -> int:
        return len(self._queued)

    @property
    def load(self) -> int:
        """Returns how many keys wait or are being handled."""
        return len(self._queued) + len(self._busy)

    def backlog(self, namespace: str) -> int:
        """Returns how many of a namespace's keys wait for a worker."""
        return len(self._ready.get(namespace, ()))

    def waited(self, key: Key) -> float:
        """Returns the seconds since a key that is being handled was added."""
        return _clock() - self._busy[key]

    @property
    def longest_wait(self) -> float:
        now = _clock()
        added = (*self._queued.items(), *self._busy.items())
        return now - min((moment for key, moment in added if key not in self._slow), default=now)

    def add(self, key: Key) -> None:
        if key in self._held:
            self._held[key] = True
        elif key not in self._queued:
            self._queued[key] = _clock()
            if key not in self._busy:
                self._enqueue(key)

    @contextlib.contextmanager
    def holding(self, key: Key) -> Iterator[None]:
        """Puts off any adding of the key until the block ends."""
        self._held.setdefault(key, False)
        try:
            yield
        finally:
            if self._held.pop(key, False):
                self.add(key)

    def retry_by(self, key: Key, moment: datetime) -> None:
        """Keeps the backoff from going past this moment, should the key's handler go on to fail."""
        self._retry_by[key] = moment

    def _enqueue(self, key: Key) -> None:
        self._ready.setdefault(key[0], deque()).append(key)
        self._wakeup.set()

    def _worker_limit(self, namespace: str, workers: int) -> int:
        """Returns how many workers a namespace may use at once.

        Round-robin is not enough: the calls for a large backlog would still slow the API server, and this process, for
        every namespace.
        """
        others, since = self._last_without_backlog
        is_throttled = (
            len(self._ready[namespace]) > _LARGE_BACKLOG
            and others != namespace
            and _clock() < since + _THROTTLE_SECONDS
        )
        return _THROTTLED_WORKERS if is_throttled else workers // 4

    def _take(self, workers: int) -> Key | None:
        if self._active_workers.total() >= workers:
            return None
        if (
            namespace := next(
                (each for each in self._ready if self._active_workers[each] < self._worker_limit(each, workers)), None
            )
        ) is None:
            return None
        key = (keys := self._ready.pop(namespace)).popleft()
        if keys:
            self._ready[namespace] = keys
        if len(keys) < _LARGE_BACKLOG // 2:
            self._last_without_backlog = namespace, _clock()
        self._active_workers[namespace] += 1
        return key

    async def serve(self, handle: Handler, workers: int) -> None:
        """Handles keys forever. The handler returns the time at which it wants the key again, or None."""
        async with asyncio.TaskGroup() as group:
            while True:
                await self._wakeup.wait()
                self._wakeup.clear()
                while key := self._take(workers):
                    if turn := self._returning.pop(key, None):
                        turn.set()
                    else:
                        self._busy[key] = self._queued.pop(key)
                        group.create_task(self._work(handle, key))

    async def _stand_aside(self, key: Key, one_at_a_time: asyncio.Lock, slow: Awaitable[T]) -> T:
        self._slow.add(key)
        async with one_at_a_time:
            self._active_workers -= Counter([key[0]])
            self._wakeup.set()
            try:
                return await slow
            finally:
                if not (task := asyncio.current_task()) or not task.cancelling():
                    turn = self._returning[key] = asyncio.Event()
                    self._ready.setdefault(key[0], deque()).appendleft(key)
                    self._wakeup.set()
                    await turn.wait()

    async def _work(self, handle: Handler, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        _aside.set(partial(self._stand_aside, key, asyncio.Lock()))
        delay = await self._handle(handle, key)
        if (moment := self._retry_by.pop(key, None)) and delay is not None:
            delay = min(delay, (moment - self._now()).total_seconds())
        del self._busy[key]
        self._slow.discard(key)
        self._active_workers -= Counter([key[0]])
        self._wakeup.set()
        if key in self._queued:
            self._enqueue(key)
        elif delay is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(min(delay, _LONGEST_SLEEP), self.add, key)

    async def _handle(self, handle: Handler, key: Key) -> float | None:
        about = {"kind": self.name, "namespace": key[0], "object": key[1]}
        try:
            again_at = await handle(key)
        except (ApiError, Invalid) as error:
            level = logging.DEBUG if isinstance(error, ApiError) and error.code == 409 else logging.WARNING
            log.log(level, "%s %s/%s: %s", self.name, *key, error, extra=about)
        except Exception:
            log.exception("%s %s/%s could not be reconciled", self.name, *key, extra=about)
        else:
            self._failures.pop(key, None)
            return None if again_at is None else (again_at - self._now()).total_seconds()
        self._failures[key] += 1
        return min(0.05 * 2.0 ** min(self._failures[key], 20), _LONGEST_BACKOFF)
