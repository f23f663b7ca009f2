"""Copies to each destination apart from all other work, and tells those who delete things what has to wait."""

import asyncio
import logging
from collections.abc import Callable

from dagwright.api.fields import Json
from dagwright.kube.cache import key_of
from dagwright.kube.queue import WorkQueue
from dagwright.operator.archiver.background import Background
from dagwright.operator.archiver.copier import Copier
from dagwright.operator.archiver.destination import Destination
from dagwright.operator.archiver.to_store import ToStore
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster
from dagwright.operator.caches.revisions import Revisions
from dagwright.operator.caches.store import StoreLink
from dagwright.operator.metrics import Metrics

log = logging.getLogger(__name__)


def _destinations(cluster: Cluster, store: StoreLink) -> list[Destination]:
    found: list[Destination] = [ToStore(store)] if cluster.settings.store else []
    if cluster.settings.archive:
        # Imported only if it is used: the Elasticsearch client takes half a second and 30 MB.
        from dagwright.operator.archiver.to_search import ToSearch

        found.append(ToSearch())
    return found


class Archiver:
    """A method that takes a `pod` takes its metadata."""

    def __init__(
        self,
        cluster: Cluster,
        store: StoreLink,
        catalog: Catalog,
        revisions: Revisions,
        runs: WorkQueue,
        metrics: Metrics,
    ) -> None:
        self._store, self._metrics, self.background = store, metrics, Background(runs)
        self._copiers = [
            Copier(cluster, catalog, revisions, destination, self.background, self._copied, self._lost)
            for destination in _destinations(cluster, store)
        ]
        # Each is called with a run that someone has waited for, once a destination has it.
        self.listeners: list[Callable[[Json], None]] = []
        self._awaited: set[str] = set()
        cluster.runs.listeners.append(self._run_changed)

    def begin(self) -> None:
        """Starts to copy. The store's turn comes when it has started for the first time."""
        for copier in self._copiers:
            copier.begin()
            self._store.listeners.append(copier.begin)
            self._metrics.archive_backlog = lambda: sum(each.backlog for each in self._copiers)

    def _run_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and not new:
            self._awaited.discard(old["metadata"]["uid"])

    def _copied(self, run: Json) -> None:
        if (uid := run["metadata"]["uid"]) in self._awaited:
            self._awaited.discard(uid)
            for listener in self.listeners:
                listener(run)

    def _lost(self, run: Json) -> None:
        self._metrics.lost_runs.inc()
        about = {"kind": "PipelineRun", "namespace": key_of(run)[0], "object": key_of(run)[1], "reason": "RunLost"}
        log.warning("the run %s/%s could not be archived", *key_of(run), extra=about)

    def _wait_for(self, run: Json, is_lacking: list[bool]) -> bool:
        if any(is_lacking):
            self._awaited.add(run["metadata"]["uid"])
        return any(is_lacking)

    def holds_back(self, run: Json) -> bool:
        """Tells whether a finished run must not be pruned yet."""
        namespace = run["metadata"]["namespace"]
        return self._wait_for(run, [each.lacks(run) and not each.is_overrun(namespace) for each in self._copiers])

    def lacks_logs_of(self, run: Json) -> bool:
        return self._wait_for(run, [each.lacks_logs_of(run) for each in self._copiers])

    def lacks_log(self, pod: Json) -> bool:
        return any(each.lacks_log(pod) for each in self._copiers)

    def is_at_work_on(self, pod: Json) -> bool:
        """Tells whether the log is on its way to a destination that answers, so that a short wait may save it."""
        return any(each.lacks_log(pod) and not each.logs.is_down(pod["namespace"]) for each in self._copiers)

    def is_at_work_on_logs_of(self, run: Json) -> bool:
        namespace = run["metadata"]["namespace"]
        return any(each.lacks_logs_of(run) and not each.logs.is_down(namespace) for each in self._copiers)

    async def settle(self, namespace: str, pod_uid: str | None = None, seconds: float = 2) -> None:
        """Gives one log, or those of the pods that have just ended, a moment to be copied."""
        await asyncio.gather(*(each.logs.settle(namespace, pod_uid, seconds) for each in self._copiers))

    def note_deletion(self, pod: Json) -> None:
        """Is told of a finished pod that is about to be deleted, whether or not its log has been copied."""
        if any([each.give_up(pod) for each in self._copiers]):  # noqa: C419
            self._metrics.lost_logs.inc()
            about = {"kind": "Pod", "namespace": pod["namespace"], "object": pod["name"], "reason": "LogLost"}
            log.warning("the log of %s/%s is lost: the archive is behind", pod["namespace"], pod["name"], extra=about)
