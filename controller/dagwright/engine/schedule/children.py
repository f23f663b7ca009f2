"""Works out the one outcome of a date for which a run started several children. It succeeds only if they all do."""

from collections.abc import Mapping
from functools import reduce

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import Phase
from dagwright.api.state import Children, EndedChildren, FailedChildren, PipelineStateSpec, Span
from dagwright.engine import ranges

_ENDED_BYTES = 32 * 1024
_ENTRY_BYTES = 60
# Past this many ways in which the children of one task failed, further ones share the last entry.
_FAILURES_PER_TASK = 20
# Among children, a task counts as having the latest of these phases that it has in any of them.
_BEST_FIRST = (
    Phase.SKIPPED,
    Phase.SUCCEEDED,
    Phase.WAITING,
    Phase.PENDING,
    Phase.RUNNING,
    Phase.CANCELLED,
    Phase.UPSTREAM_FAILED,
    Phase.FAILED,
)


def with_child(
    state: PipelineStateSpec, before: Span | None, own: Span, run: Json, reopened: int
) -> tuple[PipelineStateSpec, Span | None]:
    """Combines a child's own outcome with the span that its date had before.

    Returns the state, which now knows that this child has ended, and the date's new span. The span is None if this
    very ending was the last to be recorded.
    """
    metadata = run["metadata"]
    annotations = metadata["annotations"]
    parent, task = annotations[names.PARENT_UID], annotations.get(names.PARENT_TASK, metadata["name"])
    position = _checked(annotations.get(names.PARENT_INDEX, "")) or "0"
    key, ending = names.digest(parent, task, own.start.timestamp()), names.digest(metadata["uid"], reopened, own.phase)
    known = next((entry for entry in state.ended_children if entry.key == key), None)
    if known and known.latest == ending:
        return state, None
    ended = EndedChildren(key=key, positions=_union(known.positions if known else "", position), latest=ending)
    record = before.children if before else None
    if record is None or record.parent_uid != parent:
        record = Children(parent_uid=parent)

    pending = record.pending.get(task, "")
    # A child's list of siblings is as old as the child, so it is of use only beside the list of those that have ended.
    if not reopened and (known or not pending) and (siblings := _checked(annotations.get(names.SIBLINGS, ""))):
        # An item that does not wait succeeds before its child has ended, so later lists leave that child out.
        pending = siblings if names.AWAITED in annotations else _union(pending, siblings)
    to_come = record.pending | {task: _without(pending, ended.positions)}
    record = _with_ending(record, task, position, own).model_copy(
        update={"pending": {name: positions for name, positions in to_come.items() if positions}}
    )
    had = before.had if own.had is None and before else own.had
    return _with_ended(state, ended), _shared(own.model_copy(update={"had": had}), record)


def _with_ending(record: Children, task: str, position: str, own: Span) -> Children:
    """Replaces whatever the record says of how this child ended."""
    failed = [
        entry.model_copy(update={"positions": _without(entry.positions, position)}) if entry.task == task else entry
        for entry in record.failed
    ]
    failed = [entry for entry in failed if entry.positions]
    if own.phase == "Succeeded":
        tasks = own.tasks if record.tasks is None else _worst(record.tasks, own.tasks)
        return record.model_copy(update={"failed": failed, "tasks": tasks})
    new = FailedChildren(task=task, positions=position, cancelled=own.phase == "Cancelled", tasks=own.tasks)
    of_task = [entry for entry in failed if entry.task == task]
    alike = [entry for entry in of_task if (entry.cancelled, entry.tasks) == (new.cancelled, new.tasks)]
    if shared := next(iter(alike or of_task[_FAILURES_PER_TASK - 1 :]), None):
        failed.remove(shared)
        new = FailedChildren(
            task=task,
            positions=_union(shared.positions, position),
            cancelled=shared.cancelled and new.cancelled,
            tasks=_worst(shared.tasks, new.tasks),
        )
    return record.model_copy(update={"failed": [*failed, new]})


def _shared(own: Span, record: Children) -> Span:
    """Returns the span that the record amounts to. It keeps the record only until every child has succeeded."""
    outcomes = [entry.tasks for entry in record.failed] + ([] if record.tasks is None else [record.tasks])
    if record.failed:
        phase = "Cancelled" if all(entry.cancelled for entry in record.failed) else "Failed"
    else:
        phase = "Unfinished" if record.pending else "Succeeded"
    tasks = reduce(_worst, outcomes) if outcomes else None
    had, children = None if tasks is None else own.had, None if phase == "Succeeded" else record
    return own.model_copy(update={"phase": phase, "tasks": tasks, "had": had, "children": children})


def _worst(one: Mapping[str, Phase] | None, other: Mapping[str, Phase] | None) -> dict[str, Phase] | None:
    """Combines the unsuccessful tasks of two children. None stands for a child that never started."""
    if one is None or other is None:
        return None
    phases = {
        name: max(one.get(name, Phase.SUCCEEDED), other.get(name, Phase.SUCCEEDED), key=_BEST_FIRST.index)
        for name in (*one, *other)
    }
    return {name: phase for name, phase in phases.items() if phase is not Phase.SUCCEEDED}


def _with_ended(state: PipelineStateSpec, new: EndedChildren) -> PipelineStateSpec:
    """Puts the entry first, and drops the oldest ones that do not fit."""
    kept, size = [new], 0
    for entry in state.ended_children:
        size += _ENTRY_BYTES + len(entry.positions)
        if entry.key != new.key and size <= _ENDED_BYTES:
            kept.append(entry)
    return state.model_copy(update={"ended_children": kept})


def _checked(annotation: str) -> str:
    """Returns the positions in an annotation, or none if someone has overwritten it with other text."""
    try:
        return ranges.add(annotation, ())
    except ValueError:
        return ""


def _union(one: str, other: str) -> str:
    return ranges.add(f"{one},{other}", ())


def _without(positions: str, removed: str) -> str:
    holes, left = list(ranges.spans(removed))[::-1], []
    for start, last in ranges.spans(positions):
        first = start
        while holes and holes[-1][0] <= last:
            if first < holes[-1][0]:
                left.append(f"{first}-{holes[-1][0] - 1}")
            first = max(first, holes[-1][1] + 1)
            if first > last:
                break
            holes.pop()
        if first <= last:
            left.append(f"{first}-{last}")
    return ranges.add(",".join(left), ())
