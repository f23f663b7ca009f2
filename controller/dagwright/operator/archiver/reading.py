"""Reads the logs of pods from their kubelets, with a bounded number of streams.

A running pod's log is followed. Where too many run for that, the others are read in turn. A pod that is first seen when
it has ended costs one request.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from weakref import WeakValueDictionary

from dagwright.api import limits, names
from dagwright.api.logs import LogState, after
from dagwright.kube.client import PODS, ApiError, Client
from dagwright.kube.following import IN_STREAM, LogReader, Spares, clock
from dagwright.operator.archiver.pod_log import PodLog

# Each stream takes memory here, and on its node one of the kubelet's 128 inotify instances.
_FOLLOWED, _FOLLOWED_ON_A_NODE = 200, 40
# These are kept for logs that may be rotated, and pods that may be gone, before their next turn.
_RESERVED, _RESERVED_ON_A_NODE = 50, 10
_READS, _READS_ON_A_NODE = 64, 8
_TURNS_A_SECOND = 20
# A stream of this size is taken to be whole if it ends in order.
_SMALL = 64 * limits.KIB
_TAIL_LINES = 1000
_TOO_LONG = f"[this log is longer than {limits.LOG_BYTES >> 30} GiB, so only its last lines follow]\n".encode()
# All of these are seconds.
_SHORTEST_TURN = 5
_STATUS_LAG = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30
# A kubelet that has just started does not know its pods yet. One that is silent may come back after a reboot.
_PATIENCE_IF_UNKNOWN, _PATIENCE_IF_SILENT = 20, 900


class Reading:
    def __init__(
        self, client: Client, take: Callable[[PodLog, bytes], Awaitable[None]], room: Callable[[], Awaitable[None]]
    ) -> None:
        """`take` gets each piece, and `room` returns once there is memory for another log."""
        self._client, self._take, self._room = client, take, room
        self._followed, self._spares, self._in_turn = Counter[str](), Spares(), 0
        self._reads = asyncio.Semaphore(_READS)
        self._reads_on: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def _may_follow(self, log: PodLog) -> bool:
        if log.terminated or log.size > limits.LOG_BYTES:
            return False
        is_urgent = log.size > _SMALL or log.is_being_stopped
        on_its_node = self._followed[log.node] < _FOLLOWED_ON_A_NODE + is_urgent * _RESERVED_ON_A_NODE
        return on_its_node and self._followed.total() < _FOLLOWED + is_urgent * _RESERVED

    @contextlib.asynccontextmanager
    async def _stream_for(self, log: PodLog, *, follow: bool) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            if follow:
                self._followed[node := log.node] += 1
                stack.callback(self._unfollow, node)
            else:
                await stack.enter_async_context(
                    self._reads_on.setdefault(log.node, asyncio.Semaphore(_READS_ON_A_NODE))
                )
                await stack.enter_async_context(self._reads)
                await self._room()
            try:
                yield
            finally:
                log.has_stream = False

    def _unfollow(self, node: str) -> None:
        self._followed -= Counter([node])

    async def _read_once(self, log: PodLog, reader: LogReader, *, follow: bool) -> None:
        tail = _TAIL_LINES if log.size > limits.LOG_BYTES else None
        async with (
            self._stream_for(log, follow=follow),
            contextlib.aclosing(reader.read(follow=follow, tail=tail)) as pieces,
        ):
            await anext(pieces)
            log.has_stream = True
            async for text in pieces:
                await self._take(log, text)
                if log.size > limits.LOG_BYTES and not tail:
                    await self._take(log, after(text, _TOO_LONG))
                    return

    async def _is_gone(self, log: PodLog) -> bool:
        """Asks for a pod of which the watch tells nothing any more."""
        with contextlib.suppress(ApiError):
            pod = await self._client.get(PODS, log.namespace, log.name)
            if pod is None or pod["metadata"]["uid"] != log.metadata["uid"]:
                return True
            log.see(pod)
        return False

    async def _wait_for_turn(self, log: PodLog) -> None:
        self._in_turn += 1
        try:
            seconds = max(_SHORTEST_TURN, self._in_turn / _TURNS_A_SECOND)
            await log.changed.until(lambda: log.terminated or self._may_follow(log), seconds)
        finally:
            self._in_turn -= 1

    async def read(self, log: PodLog) -> LogState:
        """Returns once all has been read that can be."""
        reader = LogReader(self._client, (log.namespace, log.name, names.MAIN), log.place, self._spares)
        reader.started_at(log.started_at)
        read_until, failing_since, pause = None, None, _FIRST_PAUSE
        while True:
            if log.size > limits.LOG_BYTES:
                await log.changed.until(lambda: log.terminated or log.is_unwatched)
            had_ended, size, follow = bool(log.terminated), log.size, self._may_follow(log)
            try:
                await self._read_once(log, reader, follow=follow)
            except ApiError as error:
                if follow and log.terminated and error.code == IN_STREAM:
                    # The stream has reached its end, and the container was removed while it was behind.
                    read_until = clock()
                    continue
                if log.size > size:
                    read_until, failing_since, pause = None, None, _FIRST_PAUSE
                is_gone = log.is_unwatched and await self._is_gone(log)
                is_unknown = error.code in (400, 404, IN_STREAM)
                if (is_gone or is_unknown) and _ended_with(log, read_until):
                    return LogState.COMPLETE
                failing_since = (failing_since or clock()) if log.terminated or log.is_unwatched else None
                patience = _PATIENCE_IF_UNKNOWN if is_unknown else _PATIENCE_IF_SILENT
                if is_gone or (failing_since and clock() > failing_since + patience):
                    return LogState.BROKEN_OFF
                await (asyncio.sleep(pause) if had_ended else log.changed.until(lambda: log.terminated, pause))
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            failing_since, pause = None, _FIRST_PAUSE
            if follow or had_ended:
                read_until = clock() if had_ended or log.size <= limits.LOG_BYTES else None
                await log.changed.until(lambda: log.terminated, _STATUS_LAG)
            else:
                await self._wait_for_turn(log)
            if log.is_unwatched and not log.terminated:
                await self._is_gone(log)
            # A kubelet that stops also ends a stream in order, so the end of a long one is believed the second time.
            if (had_ended and log.size < size + _SMALL) or (log.size < _SMALL and _ended_with(log, read_until)):
                if note := log.place.end_log():
                    await self._take(log, note)
                return LogState.COMPLETE


def _ended_with(log: PodLog, read_until: float | None) -> bool:
    """Tells whether a stream that ended in order at that time did so because the container had ended."""
    is_known = log.terminated.get("reason") not in ("ContainerStatusUnknown", "Unknown")
    return read_until is not None and is_known and log.ended_at <= read_until + _STATUS_LAG
