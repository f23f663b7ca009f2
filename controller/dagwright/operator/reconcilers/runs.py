"""The PipelineRun reconciler: gather facts, plan, record, act."""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import PipelineRunStatus, RunPhase, Stop, Trigger
from dagwright.engine.agenda import open_attempts
from dagwright.engine.definition.revision import Revision
from dagwright.engine.orders import CANCELLED
from dagwright.engine.requests.answers import without_plan
from dagwright.engine.requests.restore import as_restored, is_restored
from dagwright.engine.run.decide import plan
from dagwright.engine.run.facts import Facts, Plan
from dagwright.engine.run.verdict import REOPENED, abandoned, halted
from dagwright.engine.schedule.coverage import outcome_of, recorded
from dagwright.engine.schedule.siblings import WAITING_FOR_PAST
from dagwright.engine.scopes import outputs_needed
from dagwright.engine.status.diff import is_urgent, notices
from dagwright.engine.status.encode import StatusWriter
from dagwright.engine.task.outputs import OUTPUT_KEY, REFUSED
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import CONFIG_MAPS, RUNS, ApiError
from dagwright.operator.caches.cluster import annotations, needs_work, pipeline_key
from dagwright.operator.housekeeping.sweep import Sweep
from dagwright.operator.reconcilers.attempts import Attempts, store
from dagwright.operator.reconcilers.pinning import Admission
from dagwright.operator.reconcilers.world import ClusterWorld
from dagwright.operator.requests import Requests
from dagwright.operator.services import Services
from dagwright.pods.manifest import config_map

# Changes that nothing waits for are written together, at most this often.
_COALESCE = timedelta(seconds=0.5)


@dataclass
class _Live:
    """What is kept in memory about a run that needs work, to save some. None of it is needed after a restart."""

    attempts: Attempts
    revision: Revision | None = None
    outputs: dict[str, str] = field(default_factory=dict)
    memo: dict[Any, Any] = field(default_factory=dict)
    writer: StatusWriter = field(default_factory=StatusWriter)
    version: str = ""
    status: PipelineRunStatus = field(default_factory=PipelineRunStatus)
    written_at: datetime | None = None


class RunReconciler:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster, self._run_slots = services, services.cluster, services.run_slots
        self._admission = Admission(services)
        self._requests = Requests(services, self._admission)
        self._sweep = Sweep(services, self._status_of)
        self._live: dict[Key, _Live] = {}
        self._broken_off: set[Key] = set()

    async def __call__(self, key: Key) -> datetime | None:
        # A write that got no reply may have taken what was reserved, which a plan from the cache would give up.
        if key in self._broken_off and (current := await self._cluster.client.get(RUNS, *key)):
            self._cluster.runs.refresh(current, own=False)
        self._broken_off.add(key)
        run, again_at = self._cluster.runs.get(key), None
        if run and needs_work(run):
            run = run if is_restored(run) else await self._admission.labelled(run)
            again_at = await self._advance(run, self._recall(key, run))
        self._broken_off.discard(key)
        self._run_slots.reserved.discard(key)
        self._services.pools.release_reservation(key)
        if (run := self._cluster.runs.get(key)) is None or not needs_work(run):
            self._live.pop(key, None)
            self._services.pools.settle(key, {}, {})
        return min(filter(None, (again_at, await self._sweep(key))), default=None)

    def _status_of(self, run: Json) -> PipelineRunStatus:
        if (live := self._live.get(key_of(run))) and live.version == run["metadata"]["resourceVersion"]:
            return live.status
        return PipelineRunStatus.model_validate(run.get("status", {}))

    def _recall(self, key: Key, run: Json) -> _Live:
        live, metadata = self._live.get(key), run["metadata"]
        if live is None or live.attempts.run_uid != metadata["uid"]:
            live = self._live[key] = _Live(Attempts(self._cluster, self._services.reports, key[0], metadata["uid"]))
        live.version, live.status = metadata["resourceVersion"], self._status_of(run)
        return live

    def _halt(self, run: Json) -> Stop | None:
        """What made the run can also stop it."""
        backfill, parent = self._cluster.backfill_of(run), self._cluster.parent_of(run)
        if run["status"].get("reopened") and not (parent and "finishedAt" not in parent["status"]):
            return None  # someone has since asked for it to go on
        if backfill and backfill["spec"].get("cancel"):
            message = f"the backfill {backfill['metadata']['name']} was cancelled"
        elif parent and "stopping" in parent["status"] and names.AWAITED in annotations(run):
            message = f"{parent['metadata']['name']}, which waited for this run, was stopped"
        else:
            return None
        return Stop(reason=CANCELLED, message=message, since=self._cluster.now())

    async def _advance(self, run: Json, live: _Live) -> datetime | None:
        status, again_at = live.status.model_copy(update={"observed_generation": run["metadata"]["generation"]}), None
        if restored := is_restored(run):
            status = as_restored(status, run["spec"], self._cluster.now())
        status, requests = await self._requests.carry_out(run, status)
        if restored and status.reason != REOPENED:
            if (status := without_plan(requests, status)) != live.status:
                await self._record(run, live, status)
            return None
        if restored or (live.status.finished_at and not status.finished_at):
            run = await self._admission.labelled(run)
            # Turns are counted from the cache, which has to show a reopened run before it can be given one.
            await self._record(run, live, status)
            return self._cluster.now()
        if status.phase in (None, RunPhase.QUEUED):
            halt = self._halt(run)
            status, again_at = (
                (halted(status, halt, halt.since), None) if halt else await self._admission.admit(run, status)
            )
        if status.revision is None:
            status = without_plan(requests, status)
        elif (facts := await self._gather(run, live, status)) is None:
            message = f"the ConfigMap {status.revision}, which pinned the definition, was deleted"
            status = without_plan(requests, abandoned(status, "RevisionLost", message, self._cluster.now()))
        else:
            wake_at = await self._plan(run, live, replace(facts, requests=requests))
            return min(filter(None, (wake_at, again_at)), default=None)
        if status != live.status:
            await self._record(run, live, status)
        return again_at

    async def _gather(self, run: Json, live: _Live, status: PipelineRunStatus) -> Facts | None:
        namespace = run["metadata"]["namespace"]
        if live.revision is None or live.revision.name != status.revision:
            live.revision, live.memo = await self._services.revisions.load(namespace, str(status.revision)), {}
        if live.revision is None:
            return None
        definition = live.revision.definition
        needed = outputs_needed(definition, status, live.memo)
        live.outputs = {name: text for name, text in live.outputs.items() if name in needed}
        for name in needed - live.outputs.keys():
            if stored := await self._cluster.client.get(CONFIG_MAPS, namespace, name):
                live.outputs[name] = stored["data"][OUTPUT_KEY]
        return Facts(
            self._cluster.identity_of(run),
            definition,
            live.revision.variables,
            status,
            ClusterWorld(self._services, key_of(run), status),
            await live.attempts.observe(definition, open_attempts(definition, status, live.memo)),
            live.outputs,
            halt=self._halt(run),
            memo=live.memo,
        )

    async def _plan(self, run: Json, live: _Live, facts: Facts) -> datetime | None:
        # Nothing is awaited from here until the reservations, so no other run can take the same turn or slot.
        status, now = facts.status, self._cluster.now()
        if facts.definition.needs_of_past and status.logical_date and status.phase is RunPhase.RUNNING:
            hold = self._run_slots.hold_on(run) if status.reason == WAITING_FOR_PAST else None
            previous = self._run_slots.previous(run, status.logical_date, facts.definition.timetable)
            facts = replace(facts, previous=previous, hold=hold.message if hold else None)
        steps = plan(facts, now)
        if status.reason == WAITING_FOR_PAST != steps.status.reason:
            self._run_slots.reserved.add(key_of(run))
        attempts = open_attempts(facts.definition, steps.status, live.memo)
        ClusterWorld(self._services, key_of(run), status).settle_pools(steps, attempts)
        return await self._carry_out(run, live, facts, steps, now)

    async def _carry_out(self, run: Json, live: _Live, facts: Facts, steps: Plan, now: datetime) -> datetime | None:
        wake_times, starts = [steps.wake_at, live.attempts.look_again_at], steps.create or steps.spawn
        if not await self._store_outputs(run, live, facts, steps):
            return now
        # A create is always preceded by a write, even of nothing new: its version check shows the plan is current.
        if starts or is_urgent(live.status, steps.status):
            await self._record(run, live, steps.status)
        elif steps.status != live.status:
            if live.written_at and now < live.written_at + _COALESCE:
                wake_times.append(live.written_at + _COALESCE)
            else:
                await self._record(run, live, steps.status)
        current = replace(facts, status=steps.status)
        results = await asyncio.gather(
            *(
                live.attempts.create(current, instance, partial(self._note_delay, key_of(run)))
                for instance in steps.create
            ),
            *(live.attempts.spawn(current, instance) for instance in steps.spawn),
            *(live.attempts.stop(instance.status_in(steps.status)) for instance in steps.stop),
            return_exceptions=True,
        )
        for result in results:
            if result is not None:
                raise result
        return now if starts else min(filter(None, wake_times), default=None)

    def _note_delay(self, run: Key) -> None:
        self._services.metrics.start_delay.observe(self._services.run_queue.waited(run))

    async def _store_outputs(self, run: Json, live: _Live, facts: Facts, steps: Plan) -> bool:
        """False if one was refused, which fails its task and so calls for a new plan."""
        for name, text in steps.store.items():
            try:
                await store(
                    self._cluster, run["metadata"]["namespace"], config_map(facts.run, name, data={OUTPUT_KEY: text})
                )
            except ApiError as error:
                if not error.refused:
                    raise
                live.memo.setdefault(REFUSED, {})[name] = str(error)
                return False
            live.outputs[name] = text
        return True

    async def _record(self, run: Json, live: _Live, status: PipelineRunStatus) -> None:
        # First the outcome, which must outlive the run, and only then the phase that lets the run be pruned.
        ends = status.finished_at and (status.phase, status.reopened) != (live.status.phase, live.status.reopened)
        if ends and status.stands_until and (status.started_at or status.trigger is Trigger.SCHEDULE):
            await self._services.states.change(pipeline_key(run), lambda state: recorded(state, outcome_of(status)))
        written = await self._cluster.client.put_status(RUNS, run, live.writer.json_of(status))
        self._cluster.runs.refresh(written)
        for notice in notices(live.status, status):
            self._cluster.events.post(run, *notice)
        self._services.metrics.recorded(pipeline_key(run), live.status, status)
        live.version, live.status = written["metadata"]["resourceVersion"], status
        live.written_at = self._cluster.now()
