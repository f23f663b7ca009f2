"""Copies the log of each pod to one destination.

Nothing is marked on a pod. The destination itself says how much of a log it has, and is asked after a restart.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.logs import LogState, Progress
from dagwright.kube.client import Client
from dagwright.kube.following import clock
from dagwright.operator.archiver.background import Background, Pulse
from dagwright.operator.archiver.destination import Destination, PodPart
from dagwright.operator.archiver.outbox import Outbox
from dagwright.operator.archiver.pod_log import PodLog
from dagwright.operator.archiver.reading import Reading
from dagwright.operator.caches.cluster import annotations, labels

_PART_BYTES = limits.MIB
_BATCH_BYTES = 4 * limits.MIB
# Once this much waits to be sent, no further log is opened, and each that is open may hold only a little.
_HELD_BYTES, _A_LITTLE = 32 * limits.MIB, 16 * limits.KIB
# A log that is still being read this many seconds after its pod's end is not one to wait for.
_SOON = 5


def _is_of_an_attempt(pod: Json) -> bool:
    marks = {names.PIPELINE, names.RUN, names.RUN_UID, names.INSTANCE}
    has_attempt = labels(pod).get(names.ATTEMPT, "").isdecimal() and names.AHEAD not in labels(pod)
    return marks <= annotations(pod).keys() and has_attempt


class LogCopier:
    def __init__(
        self, client: Client, destination: Destination, background: Background, on_done: Callable[[str], None]
    ) -> None:
        """`on_done` gets the UID of a run of which no log is left to copy."""
        self._destination, self._background, self._on_done = destination, background, on_done
        self._reading = Reading(client, self._take, self._room)
        self.outbox = Outbox[PodLog](destination, background, destination.linger, self._send, self._drop)
        # These are the logs that the destination lacks, by the UID of their pod, and again by that of their run.
        self.pending: dict[str, PodLog] = {}
        self.by_run: defaultdict[str, set[PodLog]] = defaultdict(set)
        # These pods are still watched, and their logs have been copied.
        self._copied: set[str] = set()
        self._held, self._moved = 0, Pulse()

    def notice(self, pod: Json, *, was_waiting: bool = False) -> None:
        """Takes each version of a pod. If it was seen waiting until now, no one has copied any of its log."""
        uid = pod["metadata"]["uid"]
        if uid in self._copied or not (pod["spec"].get("nodeName") or self._destination.lists_attempts):
            return
        if (log := self.pending.get(uid)) is None:
            if not _is_of_an_attempt(pod):
                return
            log = self.pending[uid] = PodLog.of(pod)
            self.by_run[log.run_uid].add(log)
        had_started = bool(log.state)
        log.see(pod)
        if log.state and was_waiting and not had_started:
            log.started_at = clock()
            log.start_from(Progress())
        self._go_on(log)

    def note_unwatched(self, pod: Json) -> None:
        self._copied.discard(uid := pod["metadata"]["uid"])
        if log := self.pending.get(uid):
            log.is_unwatched = True
            log.changed.fire()
            self._go_on(log)

    def _has_text(self, log: PodLog) -> bool:
        return bool(log.state and log.node) and (log.masked or self._destination.is_private)

    def _go_on(self, log: PodLog) -> None:
        if log.reading or log.ending or not (self._has_text(log) or log.terminated or log.is_unwatched):
            return
        if not (self._has_text(log) or self._destination.lists_attempts):
            self._finish(log)
        elif log.saved is None:
            self.outbox.add(log.namespace, log, hurry=True)
        elif log.saved.state is not LogState.OPEN:
            self._finish(log)
        elif self._has_text(log):
            log.reading = self._background.start(self._read(log))
        else:
            log.ending = LogState.COMPLETE
            self.outbox.add(log.namespace, log)

    async def _read(self, log: PodLog) -> None:
        try:
            log.ending = await self._reading.read(log)
        except Exception:
            log.ending = LogState.BROKEN_OFF
            raise
        finally:
            if log.ending:
                self.outbox.add(log.namespace, log)
                self._moved.fire()

    async def _room(self) -> None:
        await self._moved.until(lambda: self._held < _HELD_BYTES)

    def _is_full(self, log: PodLog) -> bool:
        return len(log.unsent) >= (_PART_BYTES if self._held < _HELD_BYTES else _A_LITTLE) and not log.is_withheld

    async def _take(self, log: PodLog, text: bytes) -> None:
        log.append(text)
        self._held += len(text)
        self.outbox.add(log.namespace, log, hurry=self._is_full(log))
        if self._is_full(log):
            await self._moved.until(lambda: not self._is_full(log))
        if not log.terminated or log.size > _A_LITTLE:
            await self._background.give_way(text)

    def _stop(self, log: PodLog) -> None:
        if log.reading:
            log.reading.cancel()
        self._held -= log.bytes_held
        log.start_from(Progress())
        log.saved = log.reading = None
        self._moved.fire()

    def _finish(self, log: PodLog) -> None:
        if self.pending.get(uid := log.metadata["uid"]) is not log:
            return
        del self.pending[uid]
        self._stop(log)
        self.outbox.discard(log.namespace, log)
        if not log.is_unwatched:
            self._copied.add(uid)
        self.by_run[log.run_uid].discard(log)
        if not self.by_run[log.run_uid]:
            del self.by_run[log.run_uid]
            self._on_done(log.run_uid)

    def _drop(self, log: PodLog, _: bool) -> None:
        self._finish(log)

    def give_up(self, log: PodLog) -> bool:
        """Takes a log whose pod is being deleted, and tells whether some of it is lost."""
        if log.ending or log.has_stream:
            return False
        if not log.bytes_held:
            self._finish(log)
        return True

    def _current(self, logs: Iterable[PodLog]) -> list[PodLog]:
        return [log for log in logs if self.pending.get(log.metadata["uid"]) is log]

    async def _ask(self, namespace: str, logs: Sequence[PodLog]) -> None:
        found = await self._destination.progress(namespace, [log.metadata for log in logs])
        for log, progress in zip(logs, found, strict=True):
            if self._current([log]) and log.saved is None:
                log.start_from(progress)
                self._go_on(log)

    def _parts_of(self, logs: Sequence[PodLog]) -> dict[PodLog, PodPart]:
        parts: dict[PodLog, PodPart] = {}
        room = _BATCH_BYTES
        for log in logs:
            if room <= 0 or (log.is_withheld and not log.in_flight):
                self.outbox.add(log.namespace, log, hurry=room <= 0)
            elif log.saved and (held := log.bytes_held) + bool(log.ending or log.in_flight):
                parts[log] = log.next_part(has_text=self._has_text(log))
                self._held, room = self._held - held + log.bytes_held, room - len(parts[log].part.text)
        self._moved.fire()
        return parts

    async def _send(self, namespace: str, logs: Sequence[PodLog]) -> None:
        if unknown := [log for log in self._current(logs) if log.saved is None]:
            await self._ask(namespace, unknown)
        if not (parts := self._parts_of(self._current(logs))):
            return
        misfits = await self._destination.write_logs(namespace, list(parts.values()))
        for log in self._current(parts):
            part = parts[log].part
            if log.name in misfits:
                # Another leader has written since, or the destination has lost what it had.
                self._stop(log)
                log.started_at = -math.inf
                self.outbox.add(namespace, log)
            elif part.progress.state is not LogState.OPEN:
                self._finish(log)
            else:
                log.saved, log.in_flight = part.progress, None
                self._held -= len(part.text)
                if log.unsent or log.ending:
                    self.outbox.add(namespace, log, hurry=self._is_full(log))
        self._moved.fire()

    def is_down(self, namespace: str) -> bool:
        return bool(self._destination.trouble or self.outbox.seconds_down(namespace))

    async def settle(self, namespace: str, uid: str | None, seconds: float) -> None:
        """Waits for the log of one pod, or for those of the namespace's pods that have just ended.

        While the destination is down, it waits only until they have been read.
        """
        logs = self.pending.values() if uid is None else filter(None, [self.pending.get(uid)])
        ended = [log for log in logs if log.namespace == namespace and (log.terminated or log.is_unwatched)]
        awaited = [log for log in ended if uid or log.ending or clock() < log.ended_at + _SOON]

        def is_settled() -> bool:
            left = self._current(awaited)
            if any(log.ending or log.saved is None for log in left):
                self.outbox.hurry(namespace)
            if self.is_down(namespace):
                return self._held >= _HELD_BYTES or all(log.ending or not log.reading for log in left)
            return not left

        await self._moved.until(is_settled, seconds)
