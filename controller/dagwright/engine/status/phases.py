"""Sets the phase of a run or a Backfill, together with the conditions that follow from it."""

from datetime import datetime
from typing import TypeVar

from dagwright.api.backfill import BackfillStatus
from dagwright.api.conditions import updated_conditions
from dagwright.api.run import Awaited, PipelineRunStatus, RunPhase
from dagwright.engine.task.attempts import clipped

S = TypeVar("S", PipelineRunStatus, BackfillStatus)


def in_phase(
    status: S,
    phase: RunPhase,
    reason: str,
    message: str,
    now: datetime,
    *,
    stalled: bool = False,
    cause: str | None = None,
    awaited: Awaited | None = None,
) -> S:
    stalled = stalled or phase in (RunPhase.FAILED, RunPhase.CANCELLED)
    holds = {
        "Ready": phase is RunPhase.SUCCEEDED,
        "Reconciling": not phase.final and not stalled,
        "Stalled": stalled,
        "Finished": phase.final,
    }
    message = clipped(message) or ""
    update: dict[str, object] = {
        "phase": phase,
        "reason": reason,
        "message": message,
        "conditions": updated_conditions(status.conditions, holds, reason, message, now),
        "finished_at": now.replace(microsecond=0) if phase.final else None,
    }
    if isinstance(status, PipelineRunStatus):
        update |= {"cause": cause, "waits_for": awaited}
        if phase is not RunPhase.RUNNING:
            is_stuck = not phase.final and (stalled or (awaited and awaited.is_missing))
            update |= {"stuck": message if is_stuck else None, "failing": None}
    return status.model_copy(update=update)
