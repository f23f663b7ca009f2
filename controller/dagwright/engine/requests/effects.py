"""Says what a request changes in a run. A preview lists this, and the controller holds the request to its digest."""

from collections.abc import Iterator
from typing import NamedTuple

from dagwright.api.names import digest
from dagwright.api.requests import Request
from dagwright.api.run import FINAL, ForEachStatus, Phase, PipelineRunStatus, TaskStatus
from dagwright.engine import effort, ranges
from dagwright.engine.status.diff import changed_keys
from dagwright.engine.status.reasons import MARKS, RESTARTS, Reason
from dagwright.engine.task.outputs import phase_of_item
from dagwright.engine.task.path import Path, Section
from dagwright.engine.task.path_syntax import parse_path

_SECTIONS: tuple[Section, ...] = ("tasks", "items")
_STOPPED = "is stopped, and "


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
    if (phase := phase_of_item(fan, path.indexes[0]) if fan else None) is None:
        return Phase.WAITING
    return "Ended" if steps[1:] else phase


def _lost(old: ForEachStatus, new: ForEachStatus) -> Iterator[int]:
    """Yields the positions that no longer count as ended."""
    for first, last in ranges.spans(ranges.union(old.succeeded, old.skipped, old.failed)):
        while first <= last:
            beyond = max(ranges.first_outside(each, first) for each in (new.succeeded, new.skipped, new.failed))
            if beyond == first:
                yield first
            first = max(beyond, first + 1)


def _of_items(path: Path, old: TaskStatus, new: TaskStatus, after: PipelineRunStatus) -> str | None:
    """Says what becomes of a `forEach` that had its list, and is now to go on."""
    fan = old.for_each
    assert fan
    if new.for_each is None:
        return f"runs again, with all its {_items(fan.count)}"
    if fan.ended - new.for_each.ended > 1:
        return f"runs {ranges.size(fan.failed):,} of its {_items(fan.count)} again: {fan.failed:.200}"
    for position in _lost(fan, new.for_each) if fan.ended > new.for_each.ended else ():
        # An item that was marked has ended anew, and is only yet to be counted.
        if (item := path.item(position).entry_in(after)) is None or item.phase not in FINAL:
            return f"runs 1 of its {_items(fan.count)} again: {position}"
    left = fan.count - fan.ended
    return (
        (f"goes on with the {_items(left)} that had not ended" if left else "ends anew") if old.phase in FINAL else None
    )


def _then(path: Path, old: TaskStatus | None, phase: str, new: TaskStatus, after: PipelineRunStatus) -> str | None:
    """Returns None if the change is none that a person would notice."""
    fan, is_ended = old and old.for_each, new.phase in FINAL
    if new.stopping and not (old and old.stopping == new.stopping):
        if new.stopping.reason in RESTARTS:
            return f"{_STOPPED}runs again" + (f" with all its {_items(fan.count)}" if fan else "")
        return f"{_STOPPED}becomes {MARKS.get(new.stopping.reason, Phase.CANCELLED)}"
    if old is None and is_ended:
        # A request gives an entry to each task of the item that it looks into.
        return f"becomes {new.phase}" if new.reason in MARKS or phase == "New" else None
    if old is None:
        return {"New": "is added, and runs", Phase.WAITING: None}.get(phase, "runs again")
    if fan and not is_ended:
        return _of_items(path, old, new, after)
    if is_ended and (old.phase, old.reason) != (new.phase, new.reason):
        return f"becomes {new.phase}"
    if new.is_under_way and not old.is_under_way:
        return "runs"
    if new.teardown and new.teardown.again and old.teardown != new.teardown:
        return "runs first, and again at the end"
    if new.phase is not Phase.WAITING or not (old.phase in FINAL or (new.cleared and not old.cleared)):
        return None
    if old.phase in (Phase.SKIPPED, Phase.UPSTREAM_FAILED):
        return "runs if its rule and its conditions allow"
    return "goes on with its tasks" if new.members else "runs" if old.phase is Phase.CANCELLED else "runs again"


def _basis(old: TaskStatus | None, phase: str, new: TaskStatus, then: str) -> tuple[object, ...]:
    if phase in FINAL:
        return then, phase, old and old.attempt
    if old and new.reason in (Reason.APPROVED, Reason.REJECTED):
        return then, old.attempt, old.message
    return (then.removeprefix(_STOPPED),)


def _of_child(old: TaskStatus | None, new: TaskStatus) -> str:
    if not (old and old.child):
        return ""
    is_cleared = new.stopping.reason in RESTARTS if new.stopping else new.child is None
    return f"; its run {old.child} is cancelled" * old.is_wait_in_progress + "; it starts a new run" * is_cleared


def _of_mark(before: PipelineRunStatus, request: Request) -> Effect:
    """An item that has ended may have no entry before the mark, and none after it."""
    path, then = parse_path(str(request.task), before.tasks), f"becomes {request.phase}"
    if old := path.entry_in(before):
        return Effect(path, old.phase, then, (then, old.phase, old.attempt))
    outermost = Path.of_task(path.steps()[0]).item(path.indexes[0])
    return Effect(path, _phase_without_entry(path, before), then, (then, _phase_without_entry(outermost, before)))


def effects_of(before: PipelineRunStatus, after: PipelineRunStatus, request: Request | None = None) -> list[Effect]:
    effects = []
    for section in _SECTIONS:
        earlier, later = getattr(before, section), getattr(after, section)
        for key in changed_keys(earlier, later):
            effort.spend(10)
            path, old, new = Path(section, key), earlier.get(key), later[key]
            phase = old.phase if old else _phase_without_entry(path, before)
            if then := _then(path, old, phase, new, after):
                effects.append(Effect(path, phase, then + _of_child(old, new), _basis(old, phase, new, then)))
    for name in before.tasks.keys() - after.tasks.keys():
        effects.append(Effect(Path.of_task(name), before.tasks[name].phase, "is removed", ("is removed",)))
    if request and request.action == "Mark" and request.task:
        marked = _of_mark(before, request)
        effects += [marked] * all(each.path != marked.path for each in effects)
    return effects


def digest_of(before: PipelineRunStatus, after: PipelineRunStatus, request: Request) -> str:
    """Sums up what an answer does. Stopping a run counts as the same, whichever of its tasks are at work."""
    effects = sorted(str((each.path, *map(str, each.basis))) for each in effects_of(before, after, request))
    if not effects:
        return digest(before.finished_at and before.phase, before.reopened, length=16)
    return digest(after.revision, *effects, length=16)
