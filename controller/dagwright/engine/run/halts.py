"""Finds out whether a whole run must stop, and whether its deletion has to wait for its teardowns."""

from datetime import datetime

from dagwright.api import limits, names
from dagwright.api.fields import Json, format_duration
from dagwright.api.run import FINAL, PipelineRunStatus, RunPhase, Stop
from dagwright.engine.definition.compile import Definition
from dagwright.engine.requests.timeline import signed
from dagwright.engine.run.facts import Facts
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.children import why_orphaned


def deletion_deadline(run: Json) -> datetime | None:
    since = run["metadata"].get("deletionTimestamp")
    return datetime.fromisoformat(since) + limits.TEARDOWN_AFTER_DELETION if since else None


def _cancellation(facts: Facts) -> str | None:
    """Returns why the run must stop, if it was deleted, or its Backfill or parent was cancelled."""
    if deletion_deadline(facts.body):
        return "the run was deleted"
    # Whoever has reopened the run since wants it to go on.
    if not facts.status.reopened and (backfill := facts.world.backfill()) and backfill["spec"].get("cancel"):
        by, comment = map(backfill["spec"].get, ("cancelledBy", "cancelComment"))
        return signed(f"the backfill {backfill['metadata']['name']} was cancelled", by, comment)
    parent = facts.body["metadata"].get("annotations", {}).get(names.PARENT)
    return why_orphaned(facts.body, facts.status, facts.world.run(parent)) if parent else None


def timeout_at(status: PipelineRunStatus, definition: Definition | None) -> datetime | None:
    timeout = definition and definition.spec.timeout
    return status.started_at + timeout if timeout and status.started_at and status.phase is RunPhase.RUNNING else None


def halt_of(facts: Facts, now: datetime) -> Stop | None:
    definition = facts.definition
    if facts.status.finished_at or facts.status.stopping:
        return None if facts.status.finished_at else facts.status.stopping
    if message := _cancellation(facts):
        return Stop(reason=Reason.CANCELLED, message=message, since=now)
    if definition and definition.spec.timeout and (moment := timeout_at(facts.status, definition)) and moment <= now:
        message = f"the run took longer than its timeout of {format_duration(definition.spec.timeout)}"
        return Stop(reason=Reason.RUN_TIMEOUT, message=message, since=now)
    return None


def needs_finalizer(run: Json, status: PipelineRunStatus, definition: Definition | None, now: datetime) -> bool:
    """Tells whether the run must outlast its deletion, for a teardown, a task's object, or a callback of those."""
    deadline = deletion_deadline(run)
    if not (definition and definition.outlasts_deletion and status.tasks) or (deadline and deadline <= now):
        return False
    is_calling = any(entry.phase not in FINAL for entry in status.callbacks.values())
    return not status.finished_at or (deadline is not None and is_calling)
