"""Keeps one destination up to date, and knows what it lacks.

A run is marked some time after it and its logs have been copied. The mark only spares work after a restart: a run
without one is sent again, and the destination is asked about each of its pods. So there is no queue to lose.
"""

import asyncio
import logging
from collections.abc import Callable

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.engine.schedule.retention import archive_mark, is_marked
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import PODS, RUNS, ApiError
from dagwright.kube.following import clock
from dagwright.operator.archiver.background import Background
from dagwright.operator.archiver.destination import Destination
from dagwright.operator.archiver.logs import LogCopier
from dagwright.operator.archiver.runs import FinishedRun, RunCopier
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster, alone
from dagwright.operator.caches.revisions import Revisions
from dagwright.pods.observe import main_state

log = logging.getLogger(__name__)

# Most runs of a busy pipeline are pruned within this many seconds, and so never need a mark.
_MARK_AFTER = 30
_MARK_EVERY = 0.05
_LOOK_EVERY = 0.25
_RETRY_SECONDS = 5


def _has_ended(run: Json | None) -> bool:
    return run is not None and "finishedAt" in run.get("status", {})


class Copier:
    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        revisions: Revisions,
        destination: Destination,
        background: Background,
        on_copied: Callable[[Json], None],
        on_lost: Callable[[Json], None],
    ) -> None:
        """`on_copied` gets a run that the destination now has with all its logs."""
        self._cluster, self.destination, self._background = cluster, destination, background
        self._on_copied, self._on_lost = on_copied, on_lost
        self.logs = LogCopier(cluster.client, destination, background, self._check)
        self._runs = RunCopier(cluster, catalog, revisions, destination, background, self._run_sent)
        # These runs have been sent and not marked. Each has its key, and the mark that it is to get.
        self._sent: dict[str, tuple[Key, str]] = {}
        # These of them have all their logs copied too, since that time.
        self._to_mark: dict[str, float] = {}
        self._marking: asyncio.Task[None] | None = None
        # In these namespaces, the pods that finished before this process began to copy have yet to be looked at.
        self._unlisted = set(cluster.namespaces)
        self._has_begun = False

    def begin(self) -> None:
        if self._has_begun or not self.destination.is_on:
            return
        self._has_begun = True
        for cache, listener in ((self._cluster.runs, self._run_changed), (self._cluster.pods, self._pod_changed)):
            cache.listeners.append(listener)
            for body in list(cache.all()):
                with alone(body["metadata"]):
                    listener(None, body, False)
        for namespace in self._cluster.namespaces:
            self._background.start(self._take_up_finished_pods(namespace))

    @property
    def backlog(self) -> int:
        return len(self._runs.pending) + sum(each.is_unwatched for each in self.logs.pending.values())

    def _is_sent(self, run: Json) -> bool:
        sent = self._sent.get(run["metadata"]["uid"])
        return is_marked(run, self.destination.mark) or (sent is not None and sent[1] == archive_mark(run))

    def _is_listed(self, namespace: str) -> bool:
        return not self._unlisted & {None, namespace}

    def lacks_logs_of(self, run: Json) -> bool:
        if not self.destination.is_on or is_marked(run, self.destination.mark):
            return False
        if (
            self._is_listed(namespace := run["metadata"]["namespace"])
            and run["metadata"]["uid"] not in self.logs.by_run
        ):
            return False
        self.logs.outbox.hurry(namespace)
        return True

    def lacks(self, run: Json) -> bool:
        """Tells whether a finished run or a log of it is still to be copied, which is then done soon."""
        self._runs.hurry(run["metadata"]["uid"])
        return self.lacks_logs_of(run) or (self.destination.is_on and not self._is_sent(run))

    def is_overrun(self, namespace: str) -> bool:
        """Tells whether so many runs have waited for so long that they would harm the cluster."""
        is_long = self._runs.outbox.seconds_down(namespace) > limits.LONG_OUTAGE.total_seconds()
        return is_long and len(self._runs.pending) > limits.RUNS_HELD_IN_AN_OUTAGE

    def _run_of(self, pod: Json) -> Json | None:
        """Takes the pod's metadata."""
        marks = pod.get("annotations", {})
        run = self._cluster.runs.get((pod["namespace"], marks.get(names.RUN, "")))
        return run if run and run["metadata"]["uid"] == marks.get(names.RUN_UID) else None

    def _may_lack_log(self, pod: Json) -> bool:
        # Earlier releases marked each pod whose log they had put in Elasticsearch.
        run, mark = self._run_of(pod), self.destination.mark
        return run is not None and not is_marked(run, mark) and mark not in pod.get("labels", {})

    def lacks_log(self, pod: Json) -> bool:
        """Takes the pod's metadata."""
        is_unknown = self.destination.is_on and not self._is_listed(pod["namespace"])
        return pod["uid"] in self.logs.pending or (is_unknown and self._may_lack_log(pod))

    def give_up(self, pod: Json) -> bool:
        """Takes the metadata of a pod that is being deleted, and tells whether some of its log is lost."""
        pending = self.logs.pending.get(pod["uid"])
        return self.logs.give_up(pending) if pending else self.lacks_log(pod)

    def _pod_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        if old and (new is None or new["metadata"]["uid"] != old["metadata"]["uid"]):
            self.logs.note_unwatched(old)
            old = None
        if new:
            was_waiting = old is not None and not main_state(old).keys() & {"running", "terminated"}
            is_current = self._cluster.watches.are_current(new["metadata"]["namespace"])
            self.logs.notice(new, was_waiting=was_waiting and is_current)

    def _run_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        if old and (new is None or new["metadata"]["uid"] != old["metadata"]["uid"]):
            self._run_deleted(old)
        if new and _has_ended(new) and not self._is_sent(new):
            self._runs.add(new, has_just_ended=own or old is not None)
        elif new and _has_ended(old) and not _has_ended(new):
            self._runs.discard(new["metadata"]["uid"])

    def _run_deleted(self, run: Json) -> None:
        self._sent.pop(uid := run["metadata"]["uid"], None)
        self._to_mark.pop(uid, None)
        self._runs.note_deleted(uid)
        if self.logs.is_down(run["metadata"]["namespace"]):
            for each in list(self.logs.by_run.get(uid, ())):
                self.logs.give_up(each)

    def _run_sent(self, run: FinishedRun, is_lost: bool) -> None:
        if is_lost:
            self._on_lost(run.body)
        if not run.is_deleted:
            self._sent[run.uid] = key_of(run.body), archive_mark(run.body)
            self._check(run.uid)

    def _copied_run(self, uid: str) -> Json | None:
        """Returns the run, if it has been copied with all its logs and is not marked."""
        run = self._cluster.runs.get(self._sent[uid][0]) if uid in self._sent else None
        return run if run and _has_ended(run) and self._is_sent(run) and not self.lacks_logs_of(run) else None

    def _check(self, uid: str) -> None:
        if run := self._copied_run(uid):
            self._on_copied(run)
            self._to_mark.setdefault(uid, clock())
            if self._marking is None or self._marking.done():
                self._marking = self._background.start(self._mark())

    async def _mark(self) -> None:
        while self._to_mark:
            uid, since = next(iter(self._to_mark.items()))
            await asyncio.sleep(1 if self._background.is_busy else max(_MARK_EVERY, since + _MARK_AFTER - clock()))
            if self._background.is_busy or clock() < since + _MARK_AFTER or self._to_mark.pop(uid, None) is None:
                continue
            if (run := self._copied_run(uid)) is None:
                continue
            mark = {"annotations": {self.destination.mark: archive_mark(run)}}
            try:
                metadata = mark | {"resourceVersion": run["metadata"]["resourceVersion"]}
                self._cluster.runs.refresh(await self._cluster.client.patch(RUNS, *key_of(run), {"metadata": metadata}))
                self._sent.pop(uid, None)
            except ApiError as error:
                if not error.refused and uid in self._sent:
                    self._to_mark[uid] = clock()

    async def _take_up_finished_pods(self, namespace: str | None) -> None:
        while namespace in self._unlisted:
            if not self._cluster.watches.are_current(namespace):
                await asyncio.sleep(_LOOK_EVERY)
                continue
            try:
                async for pod in self._cluster.client.list(PODS, namespace, labelSelector=names.OUTCOME, limit="200"):
                    if self._may_lack_log(pod["metadata"]) and self._cluster.pods.get(key_of(pod)) is None:
                        with alone(pod["metadata"]):
                            self.logs.notice(pod)
                            self.logs.note_unwatched(pod)
            except ApiError as error:
                log.warning("the finished pods of %s cannot be listed: %s", namespace or "the cluster", error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._unlisted.discard(namespace)
        for run in list(self._cluster.runs.all()):
            self._check(run["metadata"]["uid"])
