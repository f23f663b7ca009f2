"""What becomes of a task that is told to stop, once it has."""

from dagwright.api.run import Phase, Stop, TaskStatus
from dagwright.engine.task.attempts import archived, changed

CANCELLED = "Cancelled"
CLEARED = "Cleared"
MARKS = {"MarkedSucceeded": Phase.SUCCEEDED, "MarkedFailed": Phase.FAILED}


def cleared(status: TaskStatus, *, keep_items: bool = False) -> TaskStatus:
    """As if it had not run, but its attempts stay on record and their numbers are not used again."""
    fan = status.for_each.model_copy(update={"failed": ""}) if keep_items and status.for_each else None
    return TaskStatus(
        phase=Phase.WAITING,
        cleared=status.attempt > 0,
        attempt=status.attempt,
        history=archived(status).history,
        item_attempts=status.item_attempts,
        for_each=fan,
        output_bytes=status.output_bytes if fan else 0,
    )


def on_record(old: TaskStatus, new: TaskStatus) -> TaskStatus:
    """A cleared task's next status, with what it must not forget."""
    if not old.cleared:
        return new
    kept = {"cleared": True, "attempt": old.attempt, "history": old.history, "item_attempts": old.item_attempts}
    return new.model_copy(update=kept | ({"for_each": old.for_each} if new.phase is Phase.WAITING else {}))


def obeying(status: TaskStatus, stop: Stop, *, had_begun: bool) -> TaskStatus:
    if stop.reason == CLEARED:
        return cleared(status)
    phase = Phase.CANCELLED if stop.reason not in MARKS else MARKS[stop.reason] if had_begun else Phase.SKIPPED
    ending = {"reason": stop.reason, "message": stop.message, "retry_at": None, "stopping": None}
    return changed(status, phase=phase, **ending)
