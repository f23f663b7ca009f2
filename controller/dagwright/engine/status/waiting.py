"""Records what a task or a run has waited for, and for how long, in whole seconds."""

from datetime import datetime

from dagwright.api import limits
from dagwright.api.run import FINAL, Phase, PipelineRunStatus, RunPhase, TaskStatus, Wait
from dagwright.engine.status.reasons import NEEDS_HELP, RECORDED_WAITS, Reason

_OUR_REASONS = frozenset(Reason)


def is_stuck(entry: TaskStatus) -> bool:
    """Tells whether an entry that has not ended may need someone's help to go on."""
    is_held_by_kubernetes = entry.phase is Phase.PENDING and entry.reason and entry.reason not in _OUR_REASONS
    return bool(is_held_by_kubernetes or (entry.waits_for and entry.waits_for.is_missing)) or entry.reason in NEEDS_HELP


def cause_of_wait(entry: TaskStatus) -> str | None:
    """Returns what an entry waits for. All the checks of a sensor count as one wait."""
    if entry.phase in FINAL:
        return None
    if entry.checks:
        return Reason.NOT_YET
    if entry.phase is Phase.WAITING:
        return entry.reason if entry.reason in RECORDED_WAITS else Reason.WAITING_TO_RETRY if entry.retry_at else None
    return entry.reason if entry.phase is Phase.PENDING and is_stuck(entry) else None


def waiting_for(waits: list[Wait], cause: str | None, now: datetime) -> list[Wait]:
    """Returns the waits once the cause is this one. In a full list, the shortest makes room."""
    current = waits[-1] if waits and waits[-1].until is None else None
    if (current.reason if current else None) == cause:
        return waits
    now = now.replace(microsecond=0)
    if current:
        waits = waits[:-1] + ([current.model_copy(update={"until": now})] if current.since < now else [])
    if cause is None:
        return waits
    if waits and (waits[-1].reason, waits[-1].until) == (cause, now):
        return [*waits[:-1], waits[-1].model_copy(update={"until": None})]
    if len(waits) >= limits.WAITS:
        shortest = min(waits, key=lambda each: (each.until or now) - each.since)
        waits = [each for each in waits if each is not shortest]
    return [*waits, Wait(reason=str(cause), since=now)]


def with_waits(old: TaskStatus, new: TaskStatus, now: datetime) -> TaskStatus:
    """Carries an entry's waits over to its next state. Those of a running container are set as it is followed."""
    if new.phase is old.phase is Phase.RUNNING:
        return new
    waits = old.waits
    if (cause := cause_of_wait(new)) != cause_of_wait(old) or old.phase is Phase.RUNNING:
        # A sensor has waited since its first check began.
        waits = waiting_for(waits, cause, new.first_check_at if cause is Reason.NOT_YET and new.first_check_at else now)
    return new if waits == new.waits else new.model_copy(update={"waits": waits})


def with_times(old: PipelineRunStatus, new: PipelineRunStatus, now: datetime) -> PipelineRunStatus:
    """Records how long a run is queued, and adds up how long it runs."""
    if (old.phase, old.reason) == (new.phase, new.reason):
        return new
    waits, seconds = waiting_for(new.waits, new.reason if new.phase is RunPhase.QUEUED else None, now), new.seconds
    if seconds is None and old.started_at and old.finished_at and not new.finished_at:
        # It had run under a release that did not add this up.
        seconds = max(0, (old.finished_at - old.started_at).total_seconds())
    if old.phase is RunPhase.RUNNING and new.phase is not RunPhase.RUNNING and old.started_at:
        seconds = round((seconds or 0) + max(0, (now - old.started_at).total_seconds()), 3)
    is_same = waits is new.waits and seconds == new.seconds
    return new if is_same else new.model_copy(update={"waits": waits, "seconds": seconds})
