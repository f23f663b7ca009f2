"""Creates, stops and retries the child runs of one run."""

from collections import Counter

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import PipelineRunStatus, TaskStatus
from dagwright.engine.requests.listing import with_request
from dagwright.engine.run.facts import Facts
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.children import child_run, too_many
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, NotCreated, Observation, Outcome
from dagwright.engine.task.path import entries_of
from dagwright.engine.task.results import invalid
from dagwright.kube.client import RUNS, ApiError
from dagwright.operator.caches.cluster import annotations
from dagwright.operator.reconcilers.scheduler import ensure_run
from dagwright.operator.reconcilers.supplying import Supplier
from dagwright.operator.services import Services
from dagwright.pods.refusals import quota_in, refusal
from dagwright.runner.protocol import TaskError


class Children:
    def __init__(self, services: Services, supplier: Supplier) -> None:
        self._services, self._cluster, self._supplier = services, services.cluster, supplier
        self._refusals: dict[str, Observation] = {}
        self._tries: Counter[str] = Counter()

    def refusals(self) -> dict[str, Observation]:
        """Returns the children that could not be made since the last call, and those that wait for a quota."""
        refusals = self._refusals
        self._refusals = {name: each for name, each in refusals.items() if isinstance(each, NotCreated)}
        return refusals

    async def catch_up(self, namespace: str, status: PipelineRunStatus) -> None:
        """Reads the awaited children that the cache lacks. If another replica made one, it would count as deleted."""
        for _, entry in entries_of(status):
            is_awaited = entry.child_seen and entry.is_wait_in_progress
            is_missing = is_awaited and not self._cluster.runs.get((namespace, str(entry.child)))
            if is_missing and (child := await self._cluster.client.get(RUNS, namespace, str(entry.child))):
                self._cluster.runs.put(child)

    async def create(self, facts: Facts, instance: Instance) -> None:
        namespace, name = facts.body["metadata"]["namespace"], str(facts.view[instance].child)
        self._refusals.pop(name, None)
        try:
            wanted = await self._supplier.result_of(facts, lambda each: child_run(each.view, each.body, instance))
            root = namespace, annotations(wanted)[names.ROOT_UID]
            # Deeper runs are made one at a time, so that their count is exact.
            async with self._services.making_runs(root if facts.run.depth else (namespace, f"/{name}")):
                if surplus := too_many(wanted, self._cluster.descendants.count(root)):
                    self._refusals[name] = surplus
                elif not await ensure_run(self._cluster, namespace, wanted):
                    raise ApiError(403, "another run has its name")
        except (Invalid, TaskError) as error:
            self._refusals[name] = invalid(error)
        except ApiError as error:
            if not error.refused:
                raise
            if quota_in(str(error)):
                self._tries[name] += 1
                self._refusals[name] = refusal(error.code, str(error), self._tries[name], self._cluster.now())
            else:
                message = f"the run could not be made: {error}"
                self._refusals[name] = Ended(Outcome.FAILED, Reason.CHILD_REFUSED, message)

    async def stop(self, namespace: str, entry: TaskStatus) -> None:
        """The child sees in its parent's status that it must stop, so it has only to be woken."""
        self._services.run_queue.add((namespace, str(entry.child)))

    async def ask(self, namespace: str, name: str, request: Json) -> None:
        child = self._cluster.runs.get((namespace, name))
        if child is None or any(each.get("id") == request["id"] for each in child["spec"].get("requests", ())):
            return
        metadata = {key: child["metadata"][key] for key in ("uid", "resourceVersion")}
        patch = {"metadata": metadata, "spec": {"requests": with_request(child, request)}}
        self._cluster.runs.refresh(await self._cluster.client.patch(RUNS, namespace, name, patch), own=False)
