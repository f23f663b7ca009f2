"""Runs the archiver's work beside the scheduling, and makes it give way to that."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from dagwright.api import limits
from dagwright.kube.queue import WorkQueue

log = logging.getLogger(__name__)

# With more runs than this to reconcile, copying that can wait does so.
_BUSY_RUNS = 4
_LARGE_PIECE = 16 * limits.KIB
_PAUSE_SECONDS = 0.05


class Pulse:
    """Wakes all who wait for something to change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, holds: Callable[[], object], seconds: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not holds():
                    await self._event.wait()


class Background:
    def __init__(self, runs: WorkQueue) -> None:
        self._runs, self._tasks = runs, set[asyncio.Task[None]]()
        self._floods = asyncio.Lock()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("work in the background has failed", exc_info=error)

    @property
    def is_busy(self) -> bool:
        return self._runs.load > _BUSY_RUNS

    async def give_way(self, piece: bytes) -> None:
        """Pauses after a piece of a log. Meanwhile lines gather, and a flood backs up into the kubelet's files.

        However many pods flood their logs, one at a time has the event loop, and seldom while any run has work.
        """
        if len(piece) < _LARGE_PIECE:
            await asyncio.sleep(_PAUSE_SECONDS)
            return
        async with self._floods:
            await asyncio.sleep(_PAUSE_SECONDS if self._runs.load else 0)
