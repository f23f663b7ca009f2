"""Keeps outcomes by the interval that they cover. Neighbouring intervals that ended alike share one span."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.run import Phase, PipelineRunStatus
from dagwright.api.state import PipelineStateSpec, Span
from dagwright.engine import ranges
from dagwright.engine.schedule.children import with_child

_SPAN_BYTES = 110
_TASK_BYTES = 22
# The quotes and the comma around a name in a JSON list.
_NAME_BYTES = 3
# This has room for the largest pipeline, and for many renames in any other.
TASK_NAMES_BYTES = limits.ALL_TASK_NAMES_BYTES + limits.TASKS * _NAME_BYTES


def span_at(state: PipelineStateSpec, date: datetime) -> Span | None:
    place = bisect_right(state.outcomes, date, key=lambda span: span.start)
    return state.outcomes[place - 1] if place and date < state.outcomes[place - 1].end else None


def spans_before(state: PipelineStateSpec, date: datetime) -> list[Span]:
    """Returns the spans that start before the date, newest first."""
    return state.outcomes[: bisect_left(state.outcomes, date, key=lambda span: span.start)][::-1]


def pieces(state: PipelineStateSpec, start: datetime, end: datetime) -> list[tuple[datetime, datetime, Span | None]]:
    """Cuts [start, end) into consecutive pieces, each with the span that covers it, or None for a gap."""
    if end <= start:
        return []
    first = bisect_right(state.outcomes, start, key=lambda span: span.end)
    after = bisect_left(state.outcomes, end, key=lambda span: span.start)
    found: list[tuple[datetime, datetime, Span | None]] = []
    for span in state.outcomes[first:after]:
        if start < span.start:
            found.append((start, span.start, None))
        found.append((max(start, span.start), min(end, span.end), span))
        start = span.end
    return [*found, (start, end, None)] if start < end else found


def is_forgotten(state: PipelineStateSpec, date: datetime) -> bool:
    return state.horizon is not None and date < state.horizon


def task_phase(state: PipelineStateSpec, span: Span, task: str) -> Phase | None:
    """Returns how a task ended in the span, or None if that run did not have the task or never started."""
    if span.tasks is None:
        return None
    if task in span.tasks:
        return span.tasks[task]
    if span.had is None or (task in state.task_names and ranges.holds(span.had, state.task_names.index(task))):
        return Phase.SUCCEEDED
    return None


def skipped_every_task(span: Span) -> bool:
    if span.only_tore_down or not span.tasks or span.had is None:
        return span.only_tore_down
    return len(span.tasks) >= ranges.size(span.had) and set(span.tasks.values()) == {Phase.SKIPPED}


def with_outcome(state: PipelineStateSpec, status: PipelineRunStatus, run: Json) -> PipelineStateSpec:
    """Records how a run ended. Recording the same ending again changes nothing."""
    if status.logical_date is None or status.stands_until is None or is_forgotten(state, status.logical_date):
        return state
    fields: Json = {"start": status.logical_date, "end": status.stands_until, "phase": str(status.phase)}
    if status.tasks:
        state, fields["had"] = _registered(state, status.tasks)
        fields["tasks"] = {name: task.phase for name, task in status.tasks.items() if task.phase is not Phase.SUCCEEDED}
    span = Span.model_validate(fields)
    if names.PARENT_UID not in run["metadata"].get("annotations", {}):
        return recorded(state, span.model_copy(update={"only_tore_down": status.only_tore_down}))
    state, shared = with_child(state, span_at(state, span.start), span, run, status.reopened)
    return recorded(state, shared) if shared else state


def recorded(state: PipelineStateSpec, new: Span) -> PipelineStateSpec:
    """Returns the state with the new span written over whatever covered its interval."""
    if is_forgotten(state, new.start):
        return state
    earlier = [_cut(span, end=min(span.end, new.start)) for span in state.outcomes if span.start < new.start]
    return _capped(state, _merged([*earlier, new, *_from(state, new.end)]))


def with_gaps_unfinished(state: PipelineStateSpec, start: datetime, end: datetime) -> PipelineStateSpec:
    """Marks as unfinished the parts of an interval that have no outcome."""
    for first, after, span in pieces(state, start, end):
        if span is None:
            state = recorded(state, Span(start=first, end=after, phase="Unfinished"))
    return state


def forgotten_before(state: PipelineStateSpec, horizon: datetime) -> PipelineStateSpec:
    """Returns the state with every outcome before the horizon unknown."""
    if is_forgotten(state, horizon):
        return state
    return state.model_copy(update={"outcomes": _from(state, horizon), "horizon": horizon})


def lacks_task_names(span: Span) -> bool:
    """Tells whether the span was stored by a release that did not record which tasks a run had."""
    return span.tasks is not None and span.had is None


def with_task_names(state: PipelineStateSpec, tasks: Collection[str]) -> PipelineStateSpec:
    """Stamps each span that lacks task names with these, and with the tasks that it lists as unsuccessful."""
    state, current = _registered(state, tasks)
    known, spans = set(tasks), []
    for span in state.outcomes:
        had = current
        if not lacks_task_names(span):
            spans.append(span)
            continue
        if removed := [name for name in span.tasks or () if name not in known]:
            state, had = _registered(state, [*tasks, *removed])
        spans.append(span.model_copy(update={"had": had}))
    return _capped(state, _merged(spans))


def _registered(state: PipelineStateSpec, tasks: Collection[str]) -> tuple[PipelineStateSpec, str]:
    """Adds the tasks to the state's names, and returns their positions there."""
    positions = {name: position for position, name in enumerate(dict.fromkeys([*state.task_names, *tasks]))}
    return state.model_copy(update={"task_names": list(positions)}), ranges.add("", map(positions.__getitem__, tasks))


def _from(state: PipelineStateSpec, date: datetime) -> list[Span]:
    return [_cut(span, start=max(span.start, date)) for span in state.outcomes if span.end > date]


def _cut(span: Span, **bounds: datetime) -> Span:
    return span if all(getattr(span, side) == at for side, at in bounds.items()) else span.model_copy(update=bounds)


def _alike(one: Span, other: Span) -> bool:
    return (one.phase, one.tasks, one.had, one.children) == (other.phase, other.tasks, other.had, other.children)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in spans:
        if merged and merged[-1].end == span.start and _alike(merged[-1], span):
            merged[-1] = _cut(merged[-1], end=span.end)
        else:
            merged.append(span)
    return merged


def _capped(state: PipelineStateSpec, spans: list[Span]) -> PipelineStateSpec:
    """Returns the state with these spans, less the oldest if there are more than the limits allow."""
    state, size = state.model_copy(update={"outcomes": spans}), 0
    for kept, span in enumerate(reversed(spans)):
        size += _SPAN_BYTES + len(span.had or "") + sum(len(name.encode()) + _TASK_BYTES for name in span.tasks or ())
        size += len(span.children.model_dump_json().encode()) if span.children else 0
        if kept and (size > limits.OUTCOME_BYTES or kept == limits.OUTCOME_SPANS):
            state = forgotten_before(state, span.end)
            break
    return _with_fewer_names(state) if _bytes_of(state.task_names) > TASK_NAMES_BYTES else state


def _bytes_of(task_names: Iterable[str]) -> int:
    return sum(len(name.encode()) + _NAME_BYTES for name in task_names)


def _positions(text: str) -> Iterator[int]:
    for first, last in ranges.spans(text):
        yield from range(first, last + 1)


def _with_fewer_names(state: PipelineStateSpec) -> PipelineStateSpec:
    """Drops the names that no span uses, and the oldest spans if that is not enough."""
    used: set[int] = set()
    renumbered: dict[str, str] = {}
    for span in reversed(state.outcomes):
        if span.had is not None and span.had not in renumbered:
            wanted = used.union(_positions(span.had))
            if used and _bytes_of(state.task_names[position] for position in wanted) > TASK_NAMES_BYTES:
                state = forgotten_before(state, span.end)
                break
            used, renumbered[span.had] = wanted, ""
    moved = {old: new for new, old in enumerate(sorted(used))}
    renumbered = {had: ranges.add("", (moved[old] for old in _positions(had))) for had in renumbered}
    spans = [span.model_copy(update={"had": span.had and renumbered[span.had]}) for span in state.outcomes]
    return state.model_copy(update={"outcomes": spans, "task_names": [state.task_names[old] for old in moved]})
