"""Says what a request changes in a run. A preview lists this, and the controller holds the request to its digest."""

from collections.abc import Iterator
from typing import NamedTuple

from dagwright.api.names import digest
from dagwright.api.run import FINAL, ForEachStatus, Phase, PipelineRunStatus, TaskStatus
from dagwright.engine import effort, ranges
from dagwright.engine.status.diff import changed_keys
from dagwright.engine.status.reasons import MARKS, RESTARTS, Reason
from dagwright.engine.task.outputs import phase_of_item
from dagwright.engine.task.path import Path, Section

_SECTIONS: tuple[Section, ...] = ("tasks", "items")


class Effect(NamedTuple):
    path: Path
    # This is the phase so far, or `New`, or `Ended` for a task of an item that has no entry any more.
    phase: str
    then: str
    # This is what must stay the same until the request is made. A task may start or retry meanwhile, but not end.
    basis: tuple[object, ...]


def _items(count: int) -> str:
    return f"{count:,} item{'s' * (count != 1)}"


def _phase_without_entry(path: Path, before: PipelineRunStatus) -> str:
    if path.section == "tasks":
        return "New"
    name, steps = path.steps()
    fan = before.tasks[name].for_each if name in before.tasks else None
    phase = phase_of_item(fan, path.indexes[0]) if fan else None
    return "Ended" if steps[1:] else phase or Phase.WAITING


def _rerun_of_items(old: ForEachStatus, new: ForEachStatus | None) -> str:
    if new is None:
        return f"runs again, with all its {_items(old.count)}"
    if old.failed and not new.failed and old.ended - new.ended > 1:
        return f"runs {ranges.size(old.failed):,} of its {_items(old.count)} again: {old.failed:.200}"
    if old.ended - new.ended == 1:
        [position] = (n for each in (old.succeeded, old.skipped, old.failed) for n in _lost(each, new))
        return f"runs 1 of its {_items(old.count)} again: {position}"
    return f"goes on, and keeps {new.ended:,} of its {_items(old.count)} as they ended"


def _lost(positions: str, fan: ForEachStatus) -> Iterator[int]:
    """Yields those of the positions that no longer count as ended."""
    for first, last in ranges.spans(positions):
        while first <= last:
            beyond = max(ranges.first_outside(each, first) for each in (fan.succeeded, fan.skipped, fan.failed))
            if beyond == first:
                yield first
            first = max(beyond, first + 1)


def _then(old: TaskStatus | None, new: TaskStatus) -> str | None:
    """Returns None if the change is none that a person would notice."""
    fan, is_ended = old and old.for_each, new.phase in FINAL
    if new.stopping and not (old and old.stopping == new.stopping):
        if new.stopping.reason in RESTARTS:
            return "is stopped, and runs again" + (f" with all its {_items(fan.count)}" if fan else "")
        return f"is stopped, and becomes {MARKS.get(new.stopping.reason, Phase.CANCELLED)}"
    if old is None:
        # A request gives an entry to each task of the item that it looks into.
        if is_ended:
            return f"becomes {new.phase}" if new.reason in MARKS else None
        return "runs again" if new.cleared else None
    if fan and not is_ended and (old.phase in FINAL or not new.for_each or new.for_each.ended < fan.ended):
        return _rerun_of_items(fan, new.for_each)
    if is_ended and (old.phase, old.reason) != (new.phase, new.reason):
        return f"becomes {new.phase}"
    if old.phase is Phase.WAITING and new.has_open_pod:
        return "runs"
    if new.teardown and new.teardown.again and old.teardown != new.teardown:
        return "runs first, and again at the end"
    if new.phase is Phase.WAITING and (old.phase in FINAL or (new.cleared and not old.cleared)):
        return "goes on with its tasks" if new.members else "runs again" if old.attempt else "runs"
    return None


def _basis(old: TaskStatus | None, then: str) -> tuple[object, ...]:
    if old and old.phase in FINAL:
        return then, old.phase, old.attempt
    if old and old.reason == Reason.WAITING_FOR_APPROVAL:
        return then, old.attempt, old.message
    return (then.removeprefix("is stopped, and "),)


def effects_of(before: PipelineRunStatus, after: PipelineRunStatus) -> list[Effect]:
    effects = []
    for section in _SECTIONS:
        earlier, later = getattr(before, section), getattr(after, section)
        for key in changed_keys(earlier, later):
            effort.spend(10)
            path, old, new = Path(section, key), earlier.get(key), later[key]
            is_added = old is None and section == "tasks"
            if then := "is added, and runs" if is_added and new.phase not in FINAL else _then(old, new):
                phase = old.phase if old else _phase_without_entry(path, before)
                effects.append(Effect(path, phase, then, _basis(old, then)))
    for name in before.tasks.keys() - after.tasks.keys():
        effects.append(Effect(Path.of_task(name), before.tasks[name].phase, "is removed", ("is removed",)))
    return effects


def digest_of(before: PipelineRunStatus, after: PipelineRunStatus) -> str:
    """Sums up what an answer does. Stopping a run counts as the same, whichever of its tasks are at work."""
    effects = sorted(str((each.path, *map(str, each.basis))) for each in effects_of(before, after))
    return digest(*effects or (before.finished_at and before.phase, before.reopened), length=16)
