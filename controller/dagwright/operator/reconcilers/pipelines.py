"""Reconciles a Pipeline: checks its definition, makes the runs that are due, passes on run slots, and prunes."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

from dagwright.api import names
from dagwright.api.conditions import updated_conditions
from dagwright.api.fields import Json
from dagwright.api.pipeline import PipelineStatus
from dagwright.api.schedule import History
from dagwright.engine.definition.outline import Outline, is_paused
from dagwright.engine.run.needs import NeedsOutline
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.retention import runs_to_prune
from dagwright.engine.task.attempts import clipped
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import PIPELINES, RUNS, ApiError
from dagwright.operator.caches.cluster import annotations, is_unfinished, labels, needs_work
from dagwright.operator.reconcilers.scheduler import AFTER_REFUSAL, Scheduler, Standing
from dagwright.operator.services import Services

_PRUNED_PER_PASS = 50
# One at a time would fall behind a backfill, which makes them as fast as that.
_PRUNED_AT_ONCE = 10
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
# A relative in another pipeline can end without this one being told, so a run that is kept for it is looked at again.
_RELATIVES_RECHECK = timedelta(seconds=30)


def _message(outline: Outline, standing: Standing | None, paused: bool) -> str:
    if not outline.tasks:
        return "has no tasks, so it is only a base for others"
    if standing is None:
        return "runs when triggered"
    if standing.state_deleted:
        return str(standing.obstacle)
    if paused or standing.next is None:
        return "paused" if paused else standing.obstacle or "the schedule has ended"
    missed = standing.position.passed_over
    return standing.obstacle or "scheduled" + (f"; {missed:,} passed over before the latest run" if missed else "")


def _status(
    pipeline: Json, previous: PipelineStatus, outline: Outline | str, standing: Standing | None, now: datetime
) -> PipelineStatus:
    paused, valid = is_paused(pipeline), isinstance(outline, Outline)
    message = _message(outline, standing, paused) if isinstance(outline, Outline) else outline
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
        "passed_over": standing.position.passed_over if standing else 0,
    }
    return status.model_copy(update=details)


def _date_of(run: Json) -> datetime:
    """Returns the date of a scheduled or backfilled run. Its status has none if it was cancelled at once."""
    with contextlib.suppress(ValueError):
        date = datetime.fromisoformat(run["status"].get("logicalDate") or run["spec"].get("logicalDate", ""))
        return date if date.tzinfo else _LONG_AGO
    # Someone else has made this run, with Dagwright's marks.
    return _LONG_AGO


def _is_ahead(run: Json, standing: Standing | None) -> bool:
    """Tells whether a crash left this scheduled run ahead of the position. Once pruned, it would be made again."""
    is_scheduled = labels(run).get(names.TRIGGER) == "schedule"
    return bool(is_scheduled and standing and not standing.has_passed(_date_of(run)))


class PipelineReconciler:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster = services, services.cluster
        self._scheduler = Scheduler(services)

    async def __call__(self, key: Key) -> datetime | None:
        await self._services.catalog.check(key)
        if (pipeline := self._cluster.pipelines.get(key)) is None or "deletionTimestamp" in pipeline["metadata"]:
            return None
        outline, standing, now = self._services.catalog.outline(pipeline), None, self._cluster.now()
        if isinstance(outline, Outline):
            for run in self._services.run_slots.next_in_line(key):
                self._services.run_queue.add(run)
            await self._stamp_task_names(key, outline.tasks)
            if outline.timetable:
                limit = outline.max_active_runs
                try:
                    pipeline, standing = await self._scheduler.catch_up(pipeline, outline.timetable, limit, now)
                except NeedsOutline:
                    # The Pipeline has changed meanwhile.
                    return now
        await self._report(pipeline, outline, standing, now)
        prune_at = await self._prune(key, outline.history, standing, now) if isinstance(outline, Outline) else None
        # What is due and held back is looked at again when a run ends or the Pipeline changes.
        due_at = standing.next.end if standing and standing.next and not standing.obstacle else None
        if standing and standing.refused:
            # This comes last, as pruning may be what makes room. It shows in `status.error`.
            self._services.pipeline_queue.retry_by(key, min(filter(None, (prune_at, now + AFTER_REFUSAL))))
            raise ApiError(403, str(standing.obstacle))
        return min(filter(None, (prune_at, due_at)), default=None)

    async def _stamp_task_names(self, key: Key, tasks: tuple[str, ...]) -> None:
        """Gives the Pipeline's current tasks to the outcomes that an earlier release stored without any."""
        states = self._services.states
        if tasks and any(map(coverage.lacks_task_names, states.cached(key).outcomes)):
            await states.change(key, lambda state: coverage.with_task_names(state, tasks))

    async def _report(self, pipeline: Json, outline: Outline | str, standing: Standing | None, now: datetime) -> None:
        cluster, previous = self._cluster, PipelineStatus.model_validate(pipeline.get("status", {}))
        if (status := _status(pipeline, previous, outline, standing, now)) == previous:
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

    def _is_counted(self, run: Json) -> bool:
        """Tells whether a run's callbacks have ended, it is archived, and what made it has seen how it ended."""
        if needs_work(run) or ((parent := self._cluster.parent_of(run)) and is_unfinished(parent)):
            return False
        if self._services.archiver.holds_back(run):
            return False
        if (backfill := self._cluster.backfill_of(run)) is None:
            return True
        status = backfill.get("status", {})
        reached = "nextDate" not in status or _date_of(run) < datetime.fromisoformat(status["nextDate"])
        return reached and "total" in status and run["metadata"]["name"] not in status.get("active", ())

    def _has_open_relatives(self, run: Json) -> bool:
        root = annotations(run).get(names.ROOT_UID)
        return root is not None and self._cluster.open_families.count((run["metadata"]["namespace"], root)) > 0

    async def _delete(self, run: Json) -> None:
        # The version keeps a run that has come back to life from being pruned.
        await self._cluster.client.delete(RUNS, *key_of(run), resourceVersion=run["metadata"]["resourceVersion"])
        self._cluster.runs.remove(run)

    async def _prune(self, key: Key, history: History, standing: Standing | None, now: datetime) -> datetime | None:
        """Deletes the runs that `history` has no room for, and returns when to look again."""
        surplus = runs_to_prune(self._cluster.prunable_runs[key], history)
        free = [run for run in surplus if not self._has_open_relatives(run)]
        doomed = [run for run in free if self._is_counted(run) and not _is_ahead(run, standing)]
        for start in range(0, min(len(doomed), _PRUNED_PER_PASS), _PRUNED_AT_ONCE):
            batch = map(self._delete, doomed[start : start + _PRUNED_AT_ONCE])
            for error in filter(None, await asyncio.gather(*batch, return_exceptions=True)):
                raise error
        if len(doomed) > _PRUNED_PER_PASS:
            return now
        return now + _RELATIVES_RECHECK if len(free) < len(surplus) else None
