"""Reconciles a Pipeline: checks its definition, makes the runs that are due, passes on run slots, and prunes."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial

from dagwright.api import limits
from dagwright.api.conditions import updated_conditions
from dagwright.api.fields import Json
from dagwright.api.pipeline import PipelineStatus
from dagwright.api.timeline import Timeline, latest_part
from dagwright.engine.datasets.report import first_stretches
from dagwright.engine.definition.outline import Outline, is_paused
from dagwright.engine.schedule import coverage
from dagwright.engine.task.attempts import clipped
from dagwright.engine.triggers import events
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import PIPELINES, ApiError
from dagwright.operator.allocators.waiting_runs import line_up
from dagwright.operator.housekeeping.pruning import Pruning
from dagwright.operator.reconcilers.polls import Polls
from dagwright.operator.reconcilers.reruns import Reruns
from dagwright.operator.reconcilers.scheduler import AFTER_REFUSAL, Scheduler, Standing
from dagwright.operator.reconcilers.triggers import DatasetTriggers, EventIds
from dagwright.operator.services import Services


def _message(outline: Outline, standing: Standing | None, paused: bool) -> str:
    if not outline.tasks:
        return "has no tasks, so it is only a base for others"
    if standing is None:
        return "paused" if paused and outline.triggers else "runs when triggered"
    if standing.state_deleted:
        return str(standing.obstacle)
    if paused or standing.next is None:
        return "paused" if paused else standing.obstacle or "the schedule has ended"
    missed = standing.position.passed_over
    return standing.obstacle or "scheduled" + (f"; {missed:,} passed over before the latest run" if missed else "")


def _status(
    pipeline: Json,
    previous: PipelineStatus,
    outline: Outline | str,
    standing: Standing | None,
    stale: Timeline,
    awaited: list[str],
    now: datetime,
) -> PipelineStatus:
    paused, valid = is_paused(pipeline), isinstance(outline, Outline)
    message = _message(outline, standing, paused) if isinstance(outline, Outline) else outline
    message += "".join(f"; waiting for an update of {each}" for each in awaited[:1])
    holds = {"Ready": valid, "Reconciling": False, "Stalled": not valid}
    status = PipelineStatus(
        observed_generation=pipeline["metadata"]["generation"],
        error=previous.error,
        conditions=updated_conditions(
            previous.conditions, holds, "Valid" if valid else "InvalidSpec", str(clipped(message)), now
        ),
        paused=paused,
        last_tick=(standing and standing.position.last_tick) or previous.last_tick,
    )
    if not isinstance(outline, Outline):
        return status
    upcoming = standing.next if standing and not paused else None
    details = {
        "task_count": len(outline.tasks),
        "warnings": outline.warnings,
        "schedule": outline.timetable and outline.timetable.summary,
        "next_run": upcoming and upcoming.end,
        "next_logical_date": upcoming and upcoming.start,
        "produces": list(outline.produces),
        "needs": outline.needed,
        "triggered_by": outline.triggered_by,
        "awaited_updates": awaited[:10],
        "stale": first_stretches(stale),
        "packed_stale": latest_part(stale, limits.INPUTS_BYTES),
        "passed_over": standing.position.passed_over if standing else 0,
    }
    return status.model_copy(update=details)


class PipelineReconciler:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster = services, services.cluster
        self._scheduler, self._reruns, self._polls = Scheduler(services), Reruns(services), Polls(services)
        self._event_ids, self._dataset_triggers = EventIds(services), DatasetTriggers(services)
        self._pruning = Pruning(services, self._event_ids)

    async def __call__(self, key: Key) -> datetime | None:
        return await self._services.catalog.outcome_of(partial(self._reconcile, key))

    async def _reconcile(self, key: Key) -> datetime | None:
        services, now = self._services, self._cluster.now()
        if (pipeline := self._cluster.pipelines.get(key)) is None or "deletionTimestamp" in pipeline["metadata"]:
            self._event_ids.forget(key)
            return None
        outline, standing = services.catalog.outline(pipeline), None
        if isinstance(outline, Outline):
            outline = services.lineage.obstacle(pipeline, outline) or outline
        if isinstance(outline, str):
            await self._report(pipeline, outline, None, now)
            return None
        line_up(services, key)
        for run in services.run_slots.next_in_line(key):
            services.run_queue.add(run)
        await self._stamp_task_names(key, outline.tasks)
        if timetable := outline.timetable:
            pipeline, standing = await self._scheduler.catch_up(pipeline, timetable, outline.max_active_runs, now)
        elif (outline.produces or outline.triggers or outline.has_state) and not services.lineage.missing_states(
            key, outline
        ):
            # After a restore, it then waits for those states. The scheduler does this for a Pipeline with a schedule.
            pipeline = await self._cluster.stamped(PIPELINES, pipeline)
        moments, troubles = await self._make_other_runs(pipeline, outline, standing, now)
        await self._report(pipeline, outline, standing, now)
        moments.append(await self._pruning.prune(key, outline.history, standing, now))
        moments.append(standing.wake_at(now) if standing else None)
        if troubles := [str(standing.obstacle)] if standing and standing.refused else troubles:
            # This comes last, as pruning may be what makes room. It shows in `status.error`.
            services.pipeline_queue.retry_by(key, min(filter(None, (*moments, now + AFTER_REFUSAL))))
            raise ApiError(403, "; ".join(troubles))
        return min(filter(None, moments), default=None)

    async def _make_other_runs(
        self, pipeline: Json, outline: Outline, standing: Standing | None, now: datetime
    ) -> tuple[list[datetime | None], list[str]]:
        """Makes the runs of triggers and stale intervals. Returns when to look again, and what is in their way."""
        key, moments, troubles = key_of(pipeline), list[datetime | None](), list[str]()
        await self._event_ids.record(key, outline, now)
        steps: list[Callable[[], Awaitable[datetime | None]]] = [partial(self._polls.remove_others, key, outline)]
        for trigger in outline.triggers:
            if trigger.datasets:
                steps.append(partial(self._dataset_triggers.catch_up, pipeline, outline, trigger))
            elif trigger.poll:
                steps.append(partial(self._polls.catch_up, pipeline, outline, trigger, now))
        if outline.reruns_stale and not is_paused(pipeline) and standing and not standing.state_deleted:
            steps.append(partial(self._reruns.catch_up, key, outline, now))
        for step in steps:
            try:
                moments.append(await step())
            except ApiError as error:
                if not error.refused:
                    raise
                troubles.append(str(error))
        return moments, [*troubles, *events.troubles(self._services.states.cached(key), outline.triggers, now)]

    async def _stamp_task_names(self, key: Key, tasks: tuple[str, ...]) -> None:
        """Gives the Pipeline's current tasks to the outcomes that an earlier release stored without any."""
        states = self._services.states
        if tasks and any(map(coverage.lacks_task_names, states.cached(key).outcomes)):
            await states.change(key, lambda state: coverage.with_task_names(state, tasks))

    async def _report(self, pipeline: Json, outline: Outline | str, standing: Standing | None, now: datetime) -> None:
        cluster, previous = self._cluster, PipelineStatus.model_validate(pipeline.get("status", {}))
        stale = self._services.lineage.flow(key_of(pipeline)).stale
        awaited = self._dataset_triggers.awaited(pipeline, outline) if isinstance(outline, Outline) else []
        if (status := _status(pipeline, previous, outline, standing, stale, awaited, now)) == previous:
            return
        cluster.pipelines.refresh(await cluster.client.put_status(PIPELINES, pipeline, status.to_json()))
        ready = status.conditions[0]
        if ready.status == "False" or (standing and standing.refused):
            cluster.events.post(pipeline, "RunRefused" if standing else ready.reason, ready.message, warning=True)
        elif standing and standing.state_deleted:
            cluster.events.post(pipeline, "StateDeleted", ready.message, warning=True)
        elif status.passed_over and status.passed_over != previous.passed_over:
            cluster.events.post(
                pipeline, "PassedOver", f"{status.passed_over:,} intervals got no run, as catchup is off"
            )
