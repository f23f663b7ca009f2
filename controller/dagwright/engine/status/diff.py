"""Tells what the difference between two statuses of a run means."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dagwright.api.backfill import BackfillStatus
from dagwright.api.fields import Json
from dagwright.api.run import Attempt, Phase, PipelineRunStatus, RunPhase, Spent, TaskStatus, Trigger
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.path import SECTIONS, Path

_UNKNOWN = TaskStatus.model_construct(phase=Phase.WAITING)
_NOTHING_SPENT = Spent.model_construct()
_BLOCK = 64
_URGENT = ("phase", "stopping", "requests", "revision", "changes")


class Notice(NamedTuple):
    reason: str
    message: str
    warning: bool = False


def changed_keys(old: Mapping[str, TaskStatus], new: Mapping[str, TaskStatus]) -> list[str]:
    """Returns the keys whose entries are not the same objects. Comparing slices skips the others quickly."""
    if old is new:
        return []
    if (keys := list(new)) != list(old):
        return [key for key in keys if old.get(key) is not new[key]]
    before, after = list(old.values()), list(new.values())
    slices = (slice(start, start + _BLOCK) for start in range(0, len(keys), _BLOCK))
    return [key for part in slices if before[part] != after[part] for key in keys[part] if old[key] is not new[key]]


def changed_entries(old: PipelineRunStatus, new: PipelineRunStatus) -> Iterator[tuple[Path, TaskStatus, TaskStatus]]:
    for section in SECTIONS:
        earlier, later = getattr(old, section), getattr(new, section)
        for key in changed_keys(earlier, later):
            if (before := earlier.get(key, _UNKNOWN)) != later[key]:
                yield Path(section, key), before, later[key]


def retried_attempt(before: TaskStatus, after: TaskStatus) -> Attempt | None:
    """Returns the attempt that has just failed and will be followed by another, not counting pods that never ran."""
    old, new = before.spent or _NOTHING_SPENT, after.spent or _NOTHING_SPENT
    if new.retries + new.disruptions <= old.retries + old.disruptions:
        return None
    if after.history and after.history[-1].attempt >= before.attempt:
        return after.history[-1]
    return Attempt.model_validate(after, from_attributes=True)


def is_urgent(old: PipelineRunStatus, new: PipelineRunStatus) -> bool:
    """Tells whether anything waits for this change to be recorded, or it could not be worked out again."""
    if any(getattr(old, field) != getattr(new, field) for field in _URGENT):
        return True
    return (old.reason != new.reason and Reason.WAITING_FOR_PAST in (old.reason, new.reason)) or any(
        (before.phase != after.phase and after.phase is not Phase.RUNNING)
        or any(
            getattr(before, field) != getattr(after, field)
            for field in ("attempt", "stopping", "for_each", "about", "teardown", "child", "follow_up", "waiting_pod")
        )
        for _, before, after in changed_entries(old, new)
    )


def notices(old: PipelineRunStatus, new: PipelineRunStatus) -> Iterator[Notice]:
    if new.started_at and not old.started_at:
        yield Notice("Started", f"running the definition pinned in {new.revision}")
    for path, before, after in changed_entries(old, new):
        if path.section == "items" and not after.teardown:
            continue
        if after.phase is Phase.FAILED and before.phase is not Phase.FAILED:
            reason = (
                "CallbackFailed"
                if path.section == "callbacks"
                else "TeardownFailed"
                if after.teardown
                else "TaskFailed"
            )
            yield Notice(reason, f"{path}: {after.message}", warning=True)
        elif failed := retried_attempt(before, after):
            yield Notice("TaskRetrying", f"{path}, attempt {failed.attempt}: {failed.message}", warning=True)
        elif after.reason == Reason.WAITING_FOR_APPROVAL != before.reason and after.phase is Phase.WAITING:
            yield Notice(Reason.WAITING_FOR_APPROVAL, f"{path}: {after.message}")
    for name in new.late_tasks[len(old.late_tasks) :]:
        yield Notice("Late", f"{name} has not ended in time", warning=True)
    if new.late and not old.late:
        yield Notice("Late", f"the run has not ended in time: {new.message}", warning=True)
    for request, answer in new.requests.items():
        if request not in old.requests:
            by = next((f", by {act.by}" for act in new.timeline if act.id == request and act.by), "")
            yield Notice("Request", f"{request}{by}: {answer}", warning=answer.startswith("refused"))
    if new.phase is not RunPhase.RUNNING and (new.phase, new.reason) != (old.phase, old.reason):
        yield phase_notice(new)


def phase_notice(status: PipelineRunStatus | BackfillStatus) -> Notice:
    stalled = any(condition.type == "Stalled" and condition.status == "True" for condition in status.conditions)
    return Notice(str(status.reason), str(status.message), warning=stalled)


def ends_its_date(run: Json, old: PipelineRunStatus, new: PipelineRunStatus) -> bool:
    """Tells whether the run has just ended, with an outcome to remember. One that is being deleted has none."""
    has_ended = new.finished_at and (new.phase, new.reopened) != (old.phase, old.reopened)
    counts = new.stands_until and (new.started_at or new.trigger in (Trigger.SCHEDULE, Trigger.PIPELINE))
    return bool(has_ended and counts and "deletionTimestamp" not in run["metadata"])
