"""What a plan may know of the rest of the namespace, answered from the caches."""

from collections.abc import Collection, Iterable

from dagwright.api.fields import Json
from dagwright.api.run import PipelineRunStatus, TaskStatus
from dagwright.engine.run.facts import Neighbour, Plan
from dagwright.engine.schedule.dates import shown
from dagwright.engine.schedule.siblings import Hold
from dagwright.engine.task.path import Instance
from dagwright.kube.cache import Key
from dagwright.operator.allocators.pool_slots import Rank
from dagwright.operator.services import Services


class ClusterWorld:
    def __init__(self, services: Services, run: Key, status: PipelineRunStatus) -> None:
        self._services, self._cluster, self._run = services, services.cluster, run
        self._date = shown(status.logical_date) if status.logical_date else ""

    def neighbour(self, pipeline: str) -> Neighbour:
        key = self._run[0], pipeline
        self._services.run_slots.watchers[key].add(self._run)
        runs = [(run["metadata"]["name"], run.get("status", {})) for run in self._cluster.open_runs[key]]
        return Neighbour(self._services.catalog.find(key), self._services.states.cached(key), runs)

    def has_pipeline(self, pipeline: str) -> bool:
        return self._cluster.pipelines.get((self._run[0], pipeline)) is not None

    def child(self, name: str) -> Json | None:
        run = self._cluster.runs.get((self._run[0], name))
        return None if run is None else run.get("status", {})

    def approval(self, task: str) -> None:
        return None

    def _rank(self, priority: int) -> Rank:
        return -priority, self._date, self._run[1]

    def pool_hold(self, pool: str, priority: int, own_pods: Collection[str]) -> Hold | None:
        return self._services.pools.hold((self._run[0], pool), self._rank(priority), own_pods)

    def settle_pools(self, steps: Plan, attempts: Iterable[tuple[Instance, TaskStatus]]) -> None:
        taken: dict[str, set[str]] = {}
        for _, entry in attempts:
            if entry.pool:
                taken.setdefault(entry.pool, set()).add(str(entry.pod))
        wanted = {pool: [*map(self._rank, priorities)] for pool, priorities in steps.wants.items()}
        self._services.pools.settle(self._run, taken, wanted)
