"""Decides which keys each change in a cache puts on which queue."""

from typing import Any

from dagwright.api.fields import Json
from dagwright.engine.status.reasons import OUT_OF_LINE, Reason
from dagwright.kube.cache import Key, key_of
from dagwright.operator.caches.cluster import needs_work, pipeline_key
from dagwright.operator.services import Services


def _standing(run: Json | None) -> Any:
    """Returns what a Pipeline, a Backfill, a parent and a child care about in a run."""
    status = (run or {}).get("status", {})
    blocked = status.get("reason") == Reason.WAITING_FOR_PAST and status["message"]
    return run and (
        status.get("phase"),
        blocked,
        status.get("reason") in OUT_OF_LINE and status["message"],
        status.get("reason") == Reason.WORKSPACE_REFUSED,
        needs_work(run),
        "stopping" in status,
        len(status.get("requests", ())),
    )


class Routing:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster = services, services.cluster
        self._cluster.pipelines.listeners.append(self._pipeline_changed)
        self._cluster.states.listeners.append(self._state_changed)
        self._cluster.backfills.listeners.append(self._backfill_changed)
        self._cluster.runs.listeners.append(self._run_changed)
        self._cluster.pods.listeners.append(self._pod_changed)
        services.run_slots.leftovers.listeners.append(lambda pipeline, *_: self._deleted_run_changed(pipeline))
        services.archiver.listeners.append(lambda run: services.pipeline_queue.add(pipeline_key(run)))
        services.store.listeners.append(self._store_changed)
        self._cluster.datasets.listeners.append(self._dataset_object_changed)
        services.datasets.listeners.append(self._dataset_changed)
        services.lineage.wake_pipeline, services.lineage.wake_dataset = self._wake_pipeline, services.dataset_queue.add

    def _wake_pipeline(self, key: Key) -> None:
        self._services.pipeline_queue.add(key)
        for backfill in self._cluster.open_backfills[key]:
            self._services.backfill_queue.add(key_of(backfill))

    def _wake_queued_runs(self, pipeline: Key) -> None:
        for run in self._cluster.open_runs[pipeline]:
            if run.get("status", {}).get("phase") != "Running":
                self._services.run_queue.add(key_of(run))

    def _wake_owner(self, poller: Json | None) -> None:
        if poller and (owner := self._cluster.pollers.key_for(poller)):
            self._services.pipeline_queue.add(owner)

    def _dataset_object_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        if not own:
            self._services.dataset_queue.add(key_of(new or old or {}))

    def _dataset_changed(self, dataset: Key, is_relinked: bool) -> None:
        datasets = self._services.datasets
        self._services.dataset_queue.add(dataset)
        for reader in datasets.possible_readers(dataset):
            self._services.pipeline_queue.add(reader)
            if is_relinked:
                self._wake_queued_runs(reader)
        for producer in datasets.possible_producers(dataset) if is_relinked else ():
            self._services.pipeline_queue.add(producer)

    def _pipeline_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        if own:
            return
        self._wake_owner(old)
        for key in self._services.catalog.with_heirs(key_of(new or old or {})):
            self._wake_pipeline(key)
            self._wake_watchers(key)
            self._wake_queued_runs(key)

    def _state_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        key = key_of(new or old or {})
        self._wake_watchers(key)
        if not own:
            self._services.pipeline_queue.add(key)

    def _backfill_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        backfill = new or old or {}
        self._services.pipeline_queue.add(pipeline_key(backfill))
        if not own:
            self._services.backfill_queue.add(key_of(backfill))
            for run in self._cluster.backfill_runs[key_of(backfill)]:
                self._services.run_queue.add(key_of(run))

    def _run_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        run = new or old or {}
        if not own:
            self._services.run_queue.add(key_of(run))
        self._wake_watchers(pipeline_key(run), but=key_of(run))
        if _standing(old) != _standing(new) or not own:
            self._services.pipeline_queue.add(pipeline_key(run))
            self._wake_owner(self._cluster.pipelines.get(pipeline_key(run)))
            if backfill := self._cluster.backfill_runs.key_for(run):
                self._services.backfill_queue.add(backfill)
            if parent := self._cluster.child_runs.key_for(run):
                self._services.run_queue.add(parent)
            for child in self._cluster.child_runs[key_of(run)]:
                self._services.run_queue.add(key_of(child))
                self._services.pipeline_queue.add(pipeline_key(child))

    def _pod_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        if not own and (run := self._cluster.run_pods.key_for(new) or self._cluster.run_pods.key_for(old)):
            self._services.run_queue.add(run)

    def _deleted_run_changed(self, pipeline: Key) -> None:
        self._services.pipeline_queue.add(pipeline)
        self._wake_watchers(pipeline)
        for run in self._services.run_slots.first_in_line(pipeline):
            self._services.run_queue.add(run)

    def _store_changed(self) -> None:
        for run in filter(needs_work, self._cluster.runs.all()):
            self._services.run_queue.add(key_of(run))

    def _wake_watchers(self, pipeline: Key, but: Key | None = None) -> None:
        watchers = self._services.run_slots.watchers
        for run in watchers.pop(pipeline, ()):
            if run != but:
                self._services.run_queue.add(run)
            elif self._cluster.runs.get(run):
                watchers[pipeline].add(run)
