"""Reconciles a Backfill: counts the runs that have ended, makes the next ones, and records that."""

from datetime import datetime

from dagwright.api import limits, names
from dagwright.api.backfill import BackfillSpec, BackfillStatus
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, parse
from dagwright.api.run import RunPhase, Trigger
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.requests.restore import WHY_HELD, is_restored
from dagwright.engine.run.needs import NeedsOutline
from dagwright.engine.schedule import backfill as engine
from dagwright.engine.schedule.dates import SECOND, shown
from dagwright.engine.schedule.position import lost_tick
from dagwright.engine.schedule.run_dates import run_for
from dagwright.engine.schedule.timetable import Interval
from dagwright.engine.status.diff import phase_notice
from dagwright.engine.status.phases import in_phase
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import BACKFILLS, RUNS, ApiError
from dagwright.operator.caches.catalog import Held
from dagwright.operator.caches.cluster import annotations, is_unfinished, pipeline_key
from dagwright.operator.reconcilers.scheduler import AFTER_REFUSAL, make_run
from dagwright.operator.services import Services

_RUNS_PER_PASS = 32


def _run(backfill: Json, spec: BackfillSpec, interval: Interval, *, first: bool) -> Json:
    name, uid = backfill["metadata"]["name"], backfill["metadata"]["uid"]
    run = run_for(spec.pipeline, names.dated_name(name, interval.start, uid), interval, Trigger.BACKFILL)
    run["metadata"]["labels"][names.BACKFILL] = names.label_value(name)
    run["metadata"]["annotations"] |= {names.BACKFILL: name, names.BACKFILL_UID: uid}
    if first:
        run["metadata"]["annotations"][names.IGNORE_PAST] = "true"
    if spec.params:
        run["spec"]["params"] = spec.params
    return run


class BackfillReconciler:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster = services, services.cluster
        # The last write to each of these got no reply, so the cache may lack it.
        self._unconfirmed: set[Key] = set()

    async def __call__(self, key: Key) -> datetime | None:
        cluster, now, again_at = self._cluster, self._cluster.now(), None
        if key in self._unconfirmed:
            # From the older status, a run that someone has deleted since would be made again.
            cluster.backfills.refresh(await cluster.client.get(BACKFILLS, *key), own=False)
            self._unconfirmed.discard(key)
        if (backfill := cluster.backfills.get(key)) is None or not is_unfinished(backfill):
            return None
        if not is_restored(backfill):
            backfill = await cluster.stamped(BACKFILLS, backfill)
        before = BackfillStatus.model_validate(backfill.get("status", {}))
        status = before.model_copy(update={"observed_generation": backfill["metadata"]["generation"]})
        try:
            spec = parse(BackfillSpec, backfill["spec"])
            if is_restored(backfill) and not spec.cancel:
                raise Held(
                    Hold(Reason.RESTORED, f"{WHY_HELD}; delete it, and create another for the dates that are left")
                )
            if spec.cancel and not status.cancelled_at:
                status = status.model_copy(update={"cancelled_at": now.replace(microsecond=0)})
            if spec.cancel and before.observed_generation != status.observed_generation:
                status = await self._with_unrecorded_runs(backfill, status)
            status = engine.counted(status, {name: await self._phase((key[0], name)) for name in status.active})
            if not spec.cancel and not status.last_date:
                # The range is recorded before any run is made from it.
                status, again_at = await self._begun(pipeline_key(backfill), spec, status, now), now
            elif not spec.cancel and status.next_date:
                await self._services.catalog.check(pipeline_key(backfill))
                async with self._services.making_runs(pipeline_key(backfill)):
                    status, again_at = await self._advance(backfill, spec, status, now)
            status = engine.summarised(status, spec, self._waiting(key[0], spec, status), now)
        except NeedsOutline as need:
            await self._services.catalog.check((need.namespace, need.pipeline))
            return now
        except Invalid as invalid:
            status = in_phase(status, RunPhase.FAILED, Reason.INVALID_SPEC, str(invalid), now)
        except Held as held:
            phase = RunPhase.RUNNING if status.last_date else RunPhase.QUEUED
            status = in_phase(status, phase, held.hold.reason, held.hold.message, now, stalled=True)
            again_at = now + AFTER_REFUSAL if held.hold.recheck else None
        if status != before:
            self._unconfirmed.add(key)
            cluster.backfills.refresh(await cluster.client.put_status(BACKFILLS, backfill, status.to_json()))
            self._unconfirmed.discard(key)
            if status.phase != before.phase:
                cluster.events.post(backfill, *phase_notice(status))
        return again_at

    async def _with_unrecorded_runs(self, backfill: Json, status: BackfillStatus) -> BackfillStatus:
        """Adds the runs that a pass made and did not get to record, which a cancel must stop and count too."""
        if status.next_date is None:
            return status
        (namespace, name), dates = key_of(backfill), {}
        selector = f"{names.BACKFILL}={names.label_value(name)}"
        # The cache may not have a run whose create got no reply.
        async for run in self._cluster.client.list(RUNS, namespace, labelSelector=selector):
            is_own = annotations(run).get(names.BACKFILL_UID) == backfill["metadata"]["uid"]
            if is_own and (date := datetime.fromisoformat(run["spec"]["logicalDate"])) >= status.next_date:
                dates[run["metadata"]["name"]] = date
        if not dates:
            return status
        # Moving past them keeps them from being counted twice.
        update = {"active": [*status.active, *sorted(dates)], "next_date": max(dates.values()) + SECOND}
        return status.model_copy(update=update)

    async def _phase(self, key: Key) -> RunPhase | None:
        run = self._cluster.runs.get(key) or await self._cluster.client.get(RUNS, *key)
        return RunPhase(run.get("status", {}).get("phase", "Queued")) if run else None

    def _waiting(self, namespace: str, spec: BackfillSpec, status: BackfillStatus) -> str | None:
        if spec.rerun == "Stale" and status.next_date and not status.active:
            return f"{shown(status.next_date)} waits until nothing that it needs is stale, missing or being written"
        oldest = self._cluster.runs.get((namespace, status.active[0])) if status.active else None
        told = (oldest or {}).get("status", {})
        held = told.get("phase") == "Queued" or told.get("reason") == Reason.WAITING_FOR_PAST
        return f"{status.active[0]}: {told['message']}" if held else None

    async def _begun(self, pipeline: Key, spec: BackfillSpec, status: BackfillStatus, now: datetime) -> BackfillStatus:
        catalog = self._services.catalog
        if status.phase is None:
            await catalog.catch_up(pipeline)
        await catalog.check(pipeline)
        outline = catalog.runnable(pipeline)

        def begun() -> BackfillStatus:
            resolve_params(outline.params, spec.params)
            engine.check_rerun(spec, outline.needs)
            return engine.begun(status, spec, outline.timetable, now)

        return await self._services.threads.run_if_slow(pipeline[0], begun)

    async def _advance(
        self, backfill: Json, spec: BackfillSpec, status: BackfillStatus, now: datetime
    ) -> tuple[BackfillStatus, datetime | None]:
        services, pipeline = self._services, pipeline_key(backfill)
        outline = services.catalog.runnable(pipeline)
        if outline.timetable is None:
            raise Held(Hold(Reason.PIPELINE_INVALID, f"the Pipeline {spec.pipeline} no longer has a schedule"))
        own = [run for run in self._cluster.backfill_runs[key_of(backfill)] if self._cluster.backfill_of(run)]
        made = {datetime.fromisoformat(run["spec"]["logicalDate"]) for run in own}
        queue = services.run_slots.queue(pipeline)
        waiting = min(queue.count_out_of_line(backfill["metadata"]["uid"]), limits.RUNS_WAITING_FOR_DATA)
        free = (spec.max_active_runs or outline.max_active_runs) - len(status.active) + waiting
        state = services.states.cached(pipeline)
        lost = lost_tick(state, self._cluster.pipelines.get(pipeline) or {})
        past = engine.Past(state, queue.intervals_in, lost, services.lineage.flow(pipeline))
        first = not (status.active or status.dealt_with)
        moved, due = engine.next_runs(status, spec.rerun, min(free, _RUNS_PER_PASS), outline.timetable, past, made)
        runs = [_run(backfill, spec, each, first=first and each.start == status.next_date) for each in due]
        for run in runs:
            await self._make(pipeline[0], run)
        moved = moved.model_copy(update={"active": [*status.active, *(run["metadata"]["name"] for run in runs)]})
        return moved, now if moved != status else None

    async def _make(self, namespace: str, run: Json) -> None:
        try:
            await make_run(self._cluster, namespace, run)
        except ApiError as error:
            if not error.refused:
                raise
            raise Held(Hold(Reason.RUN_REFUSED, f"the next run could not be made: {error}", recheck=True)) from None
