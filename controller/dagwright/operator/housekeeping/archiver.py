"""Copies finished pods and runs to the archive, apart from all other work, so that its outage holds up no run.

What has been copied is marked on the object itself, so there is no queue to lose: after an outage or a restart,
whatever is unmarked is simply still to do.
"""

import asyncio
import contextlib
import logging

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.archive import documents
from dagwright.archive.index import ArchiveError, ArchiveIndex
from dagwright.engine.schedule.retention import archive_mark, is_archived
from dagwright.kube.cache import key_of
from dagwright.kube.client import PODS, RUNS, ApiError
from dagwright.operator.caches.cluster import annotations, needs_work
from dagwright.operator.services import Services
from dagwright.pods.observe import main_state
from dagwright.pods.release import may_keep_log
from dagwright.runner.protocol import without_frame

log = logging.getLogger(__name__)

_BATCH = 16
_PAUSE = 1
_LONGEST_PAUSE = 15


class Archiver:
    def __init__(self, services: Services) -> None:
        self._cluster, self._client, self._metrics = services.cluster, services.cluster.client, services.metrics
        self._index = ArchiveIndex()
        # Each served namespace is archived by itself, so that a refusal in one holds up no other.
        self._wakeups = {namespace: asyncio.Event() for namespace in self._cluster.namespaces}
        self._backlogs: dict[str | None, int] = {}
        self._cluster.runs.listeners.append(lambda _, run, __: self._wake(run) if run and self._is_due(run) else None)
        self._cluster.pods.listeners.append(lambda old, pod, _: self._wake(old) if old and not pod else None)

    def _wake(self, body: Json) -> None:
        (self._wakeups.get(None) or self._wakeups[body["metadata"]["namespace"]]).set()

    def _note_backlog(self, namespace: str | None, count: int) -> None:
        self._backlogs[namespace] = count
        self._metrics.archive_backlog = sum(self._backlogs.values())

    def _is_due(self, run: Json) -> bool:
        return "finishedAt" in run.get("status", {}) and not is_archived(run) and not needs_work(run)

    async def work(self, namespace: str | None) -> None:
        pause, wakeup = _PAUSE, self._wakeups[namespace]
        wakeup.set()
        while True:
            await wakeup.wait()
            while not self._cluster.watches.are_current(namespace):  # noqa: ASYNC110
                await asyncio.sleep(_PAUSE)
            wakeup.clear()
            try:
                await self._catch_up(namespace)
                pause = _PAUSE
            except Exception as error:
                log.warning("archiving is put off: %s", error, exc_info=not isinstance(error, ApiError | ArchiveError))
                wakeup.set()
                pause = min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause)

    async def _catch_up(self, namespace: str | None) -> None:
        # Runs are listed first: one that is due now, with no active pod, has all its pods in the list that follows.
        own = (run for run in self._cluster.runs.all() if namespace in (None, run["metadata"]["namespace"]))
        runs = [run for run in own if self._is_due(run) and not self._cluster.run_pods[key_of(run)]]
        selector = f"{names.OUTCOME},!{names.ARCHIVED}"
        pods = [pod async for pod in self._client.list(PODS, namespace, labelSelector=selector)]
        self._note_backlog(namespace, len(pods) + len(runs))
        left = []
        for start in range(0, len(pods), _BATCH):
            left += await self._archive_pods(pods[start : start + _BATCH])
        waiting = {annotations(pod).get(names.RUN_UID) for pod in left}
        runs = [run for run in runs if run["metadata"]["uid"] not in waiting]
        for start in range(0, len(runs), _BATCH):
            await self._archive_runs(runs[start : start + _BATCH])
        self._note_backlog(namespace, len(left) + len(waiting))
        if left:
            raise ArchiveError(f"the logs of {len(left)} pods cannot be read yet")

    async def _log_of(self, pod: Json) -> str | None:
        """Returns a pod's log, or None if its kubelet does not answer, which must not hold up the other pods."""
        try:
            return without_frame(await self._client.log(*key_of(pod), names.MAIN)) if may_keep_log(pod) else ""
        except ApiError as error:
            return "" if error.code in (400, 404) else None

    async def _archive_pods(self, pods: list[Json]) -> list[Json]:
        """Archives the pods, and returns those whose logs could not be read yet."""
        logs = await asyncio.gather(*map(self._log_of, pods))
        read = [(pod, text) for pod, text in zip(pods, logs, strict=True) if text is not None]
        found = [
            each
            for pod, text in read
            for each in documents.of_pod(
                pod, main_state(pod).get("terminated", {}), text if may_keep_log(pod) else None
            )
        ]
        await asyncio.to_thread(self._index.write, found)
        mark = {"metadata": {"labels": {names.ARCHIVED: "true"}}}
        await asyncio.gather(*(self._client.patch(PODS, *key_of(pod), mark) for pod, _ in read))
        return [pod for pod, text in zip(pods, logs, strict=True) if text is None]

    async def _archive_runs(self, runs: list[Json]) -> None:
        await asyncio.to_thread(self._index.write, [each for run in runs for each in documents.of_run(run)])
        for run in runs:
            metadata = {"uid": run["metadata"]["uid"], "annotations": {names.ARCHIVED: archive_mark(run)}}
            with contextlib.suppress(ApiError):  # The run is written again on the next round.
                if patched := await self._client.patch(RUNS, *key_of(run), {"metadata": metadata}):
                    self._cluster.runs.refresh(patched, own=False)
