"""Answers the engine's questions about other runs, pipelines and pools from the caches."""

from collections.abc import Collection, Sequence
from datetime import datetime

from dagwright.api.fields import Json
from dagwright.api.names import digest
from dagwright.api.run import Change
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.datasets.coverage import Coverage, last_published
from dagwright.engine.definition.outline import Outline, is_paused
from dagwright.engine.run.facts import Decision, Neighbour, Shared, World
from dagwright.engine.schedule.dates import shown
from dagwright.engine.schedule.siblings import Previous
from dagwright.engine.schedule.timetable import Timetable
from dagwright.engine.status.reasons import OUT_OF_LINE, Hold, Reason
from dagwright.kube.cache import key_of
from dagwright.operator.allocators.pool_slots import Rank
from dagwright.operator.allocators.waiting_runs import line_up
from dagwright.operator.caches.catalog import Held
from dagwright.operator.caches.cluster import pipeline_key
from dagwright.operator.services import Services


class ClusterWorld(World):
    def __init__(self, services: Services, run: Json, date: datetime | None) -> None:
        self._services, self._cluster, self._run, self._date = services, services.cluster, run, date
        self._namespace, self._name = key_of(run)

    def outline(self, pipeline: str) -> Outline | Hold:
        try:
            outline = self._services.catalog.runnable(key := (self._namespace, pipeline))
        except Held as held:
            return held.hold
        if obstacle := self._services.lineage.obstacle(self._cluster.pipelines.get(key) or {}, outline):
            return Hold(Reason.PIPELINE_INVALID, f"the Pipeline {pipeline} cannot run: {obstacle}", recheck=True)
        return outline

    def neighbour(self, pipeline: str) -> Neighbour:
        key = self._namespace, pipeline
        return Neighbour(
            self._services.catalog.find(key), self._services.states.cached(key), self._cluster.open_runs[key]
        )

    def state(self) -> PipelineStateSpec:
        return self._services.states.cached(pipeline_key(self._run))

    def run(self, name: str) -> Json | None:
        return self._cluster.runs.get((self._namespace, name))

    def backfill(self) -> Json | None:
        return self._cluster.backfill_of(self._run)

    def is_paused(self) -> bool:
        return bool((pipeline := self._cluster.pipelines.get(pipeline_key(self._run))) and is_paused(pipeline))

    def coverage(self, dataset: str) -> Coverage | None:
        return self._services.datasets.coverage(self._namespace, dataset)

    def is_published(self, change: Change) -> bool:
        state = self._services.datasets.states.cached((self._namespace, change.dataset))
        return change.number <= last_published(state, self._run["metadata"]["uid"])

    def run_slot_hold(self) -> Hold | None:
        if self._run.get("status", {}).get("reason") in OUT_OF_LINE:
            self._services.run_slots.put_in_line(self._cluster.runs.get(key_of(self._run)) or {})
            line_up(self._services, pipeline_key(self._run))
        return self._services.run_slots.hold_on(self._run)

    def deadlock(self) -> Sequence[str]:
        return self._services.run_slots.deadlock(self._run)

    def previous(self, date: datetime, timetable: Timetable | None) -> Previous | None:
        return self._services.run_slots.previous(self._run, date, timetable)

    def store_trouble(self) -> str | None:
        return self._services.store.trouble if self._cluster.settings.store else None

    def pod_setting(self) -> str | None:
        settings = self._cluster.settings
        return digest(settings.task_image, settings.task_pod_template) if settings.store else None

    def pod_template(self) -> Json:
        return self._cluster.settings.task_pod_template

    def has_room_to_spare(self) -> bool:
        return self._services.handovers.has_room(self._namespace)

    def can_hand_over(self) -> bool:
        return self._services.reports.offer(self._namespace) is not None

    def shared(self, name: str) -> Shared:
        return self._services.preparations.shared((self._namespace, self._name), name)

    def _rank(self, priority: int) -> Rank:
        return -priority, shown(self._date) if self._date else "", self._name

    def pool_hold(self, pool: str, priority: int, own_pods: Collection[str]) -> Hold | None:
        return self._services.pools.hold((self._namespace, pool), self._rank(priority), own_pods)

    def reserve(self, decision: Decision) -> None:
        """Notes what the decision has taken and what it waits for. Nothing may be awaited between the two."""
        services, key, taken = self._services, (self._namespace, self._name), decision.reservations
        self._date = decision.status.logical_date
        services.preparations.reserve(key, decision.status)
        if taken.run_slot:
            services.run_slots.reserve(key)
        if taken.pods is not None:
            wanted = (
                None if taken.wants is None else {pool: [*map(self._rank, each)] for pool, each in taken.wants.items()}
            )
            services.pools.settle(key, taken.pods, wanted)
        for pipeline in decision.subscriptions:
            services.run_slots.watchers[self._namespace, pipeline].add(key)
