"""Says what becomes of an entry that is cleared, or that was told to stop and has."""

from dagwright.api.run import Phase, Stop, TaskStatus
from dagwright.engine.status.reasons import MARKS, RESTARTS, Reason
from dagwright.engine.task.attempts import archived, changed


def reopened(entry: TaskStatus) -> TaskStatus:
    """Makes it wait to start again. Its attempts stay on record, and a `forEach` keeps what its items have done."""
    return TaskStatus(
        phase=Phase.WAITING,
        cleared=entry.attempt > 0,
        attempt=entry.attempt,
        deferrals=entry.deferrals,
        history=archived(entry).history,
        waits=entry.waits,
        memory=entry.memory,
        item_attempts=entry.item_attempts,
        members=entry.members,
        teardown=entry.teardown,
        for_each=entry.for_each,
        output_bytes=entry.output_bytes if entry.for_each else 0,
    )


def cleared(entry: TaskStatus) -> TaskStatus:
    """Makes it as if it had not run, but the numbers of its attempts are not used again."""
    fresh = changed(reopened(entry), for_each=None, output_bytes=0)
    if not (entry.for_each and entry.for_each.usage and fresh.history):
        return fresh
    *earlier, last = fresh.history
    return changed(fresh, history=[*earlier, last.model_copy(update={"item_usage": entry.for_each.usage})])


def stopped(entry: TaskStatus, stop: Stop, *, had_begun: bool = True) -> TaskStatus:
    if stop.reason in RESTARTS:
        return cleared(entry)
    if stop.reason in MARKS:
        phase = MARKS[stop.reason] if had_begun else Phase.SKIPPED
    else:
        phase = Phase.FAILED if stop.reason in (Reason.TIMEOUT, Reason.INVALID_TASK) else Phase.CANCELLED
    ending = {"reason": stop.reason, "message": stop.message, "waits_for": None, "retry_at": None, "stopping": None}
    return changed(entry, phase=phase, ahead=None, resume=None, **ending)
