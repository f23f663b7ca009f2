"""The status of a run as a whole: its start, its verdict and its conditions."""

from collections.abc import Mapping
from datetime import datetime
from typing import TypeVar

from dagwright.api.backfill import BackfillStatus
from dagwright.api.conditions import updated_conditions
from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import listing
from dagwright.api.run import (
    FINAL,
    OPEN,
    Phase,
    PipelineRunStatus,
    RunPhase,
    Stop,
    TaskStatus,
)
from dagwright.engine.agenda import WAITING_FOR_UPSTREAM, Agenda
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.orders import CANCELLED, MARKS
from dagwright.engine.run.trigger_rules import FAILURES
from dagwright.engine.schedule.siblings import WAITING_FOR_PAST
from dagwright.engine.task.attempts import clipped
from dagwright.engine.task.path import GROUPS

RESTORED = "Restored"
REOPENED = "Reopened"
S = TypeVar("S", PipelineRunStatus, BackfillStatus)


def in_phase(status: S, phase: RunPhase, reason: str, message: str, now: datetime, *, stalled: bool = False) -> S:
    stalled = stalled or phase in (RunPhase.FAILED, RunPhase.CANCELLED)
    holds = {
        "Ready": phase is RunPhase.SUCCEEDED,
        "Reconciling": not phase.final and not stalled,
        "Stalled": stalled,
        "Finished": phase.final,
    }
    message = clipped(message) or ""
    return status.model_copy(
        update={
            "phase": phase,
            "reason": reason,
            "message": message,
            "conditions": updated_conditions(status.conditions, holds, reason, message, now),
            "finished_at": now.replace(microsecond=0) if phase.final else None,
        }
    )


def started(status: PipelineRunStatus, definition: Definition, given: Json, now: datetime) -> PipelineRunStatus:
    """Pins the parameters of a run that has its dates. Raises Invalid."""
    params = resolve_params(definition.spec.params, given)
    pinned = {
        "phase": RunPhase.RUNNING,
        "started_at": now,
        "params": compact_json(params) if params else None,
        "tasks": dict.fromkeys(definition.tasks, TaskStatus.waiting()),
    }
    return status.model_copy(update=pinned)


def abandoned(status: PipelineRunStatus, reason: str, message: str, now: datetime) -> PipelineRunStatus:
    """Ends a run that cannot be planned any further."""
    cancelled = {"phase": Phase.CANCELLED, "reason": reason, "message": message, "retry_at": None}
    groups: Json = {
        group: {
            key: e if e.phase in FINAL else e.model_copy(update=cancelled) for key, e in getattr(status, group).items()
        }
        for group in GROUPS
    }
    status = status.model_copy(update=groups)
    return status if status.finished_at else in_phase(status, RunPhase.FAILED, reason, message, now)


def halted(status: PipelineRunStatus, halt: Stop, now: datetime) -> PipelineRunStatus:
    phase = RunPhase.CANCELLED if halt.reason == CANCELLED else RunPhase(MARKS.get(halt.reason, Phase.FAILED))
    return in_phase(status, phase, halt.reason, halt.message, now)


def _failures(definition: Definition, tasks: Mapping[str, TaskStatus]) -> list[str]:
    """The tasks that make the run fail."""
    return [
        name
        for name, task in definition.tasks.items()
        if tasks[name].phase in FAILURES
        and not task.allow_failure
        and (definition.spec.verdict == "AnyTask" or not definition.graph.children[name])
    ]


def _activity(tasks: Mapping[str, TaskStatus]) -> tuple[str, str]:
    """What the run is doing, or what holds it up."""
    waits: dict[str, str] = {}
    for name, task in tasks.items():
        if task.phase in FINAL or task.reason in (None, "Starting", WAITING_FOR_UPSTREAM):
            continue
        if task.phase in OPEN or task.spent:
            return ("WaitingToRetry" if task.retry_at else str(task.reason)), f"{name}: {task.message}"
        waits.setdefault(str(task.reason), f"{name}: {task.message}")
    if running := listing(name for name, task in tasks.items() if task.phase in OPEN):
        return "Running", f"running {running}"
    # Only a run that waits for nothing else gives up its slot to the past.
    return min(waits.items(), key=lambda wait: wait[0] == WAITING_FOR_PAST, default=("Running", ""))


def summarised(
    status: PipelineRunStatus, definition: Definition, tasks: Agenda, halt: Stop | None, now: datetime
) -> PipelineRunStatus:
    ended = tasks.ended
    status = status.model_copy(update={"progress": f"{ended}/{len(tasks)}", "stopping": halt})
    if ended < len(tasks):
        return in_phase(status, RunPhase.RUNNING, *_activity({name: tasks[name] for name in tasks.astir()}), now)
    if halt and (halt.reason in MARKS or any(task.phase is Phase.CANCELLED for task in tasks.values())):
        return halted(status, halt, now)
    if failures := _failures(definition, tasks):
        causes = [name for name in tasks if tasks[name].phase is Phase.FAILED]
        causes = [name for name in causes if not definition.tasks[name].allow_failure] or causes or failures
        others = f" (also failed: {listing(causes[1:])})" if causes[1:] else ""
        message = f"{causes[0]} failed: {tasks[causes[0]].message}{others}"
        return in_phase(status, RunPhase.FAILED, "TaskFailed", message, now)
    counts = {word: sum(task.phase is phase for task in tasks.values()) for phase, word in _COUNTED.items()}
    message = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    return in_phase(status, RunPhase.SUCCEEDED, "Succeeded", message, now)


_COUNTED = {
    Phase.SUCCEEDED: "succeeded",
    Phase.SKIPPED: "skipped",
    Phase.FAILED: "failed",
    Phase.UPSTREAM_FAILED: "could not run",
}
