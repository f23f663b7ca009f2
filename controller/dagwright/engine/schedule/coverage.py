"""How each logical date went, kept as stretches of dates that ended alike."""

from bisect import bisect_left, bisect_right
from datetime import datetime

from dagwright.api import limits
from dagwright.api.run import Phase, PipelineRunStatus
from dagwright.api.state import PipelineStateSpec, Span

_SPAN_BYTES = 100
_TASK_BYTES = 22


def span_at(state: PipelineStateSpec, date: datetime) -> Span | None:
    place = bisect_right(state.outcomes, date, key=lambda span: span.start)
    return state.outcomes[place - 1] if place and date < state.outcomes[place - 1].end else None


def spans_before(state: PipelineStateSpec, date: datetime) -> list[Span]:
    """Newest first."""
    return state.outcomes[: bisect_left(state.outcomes, date, key=lambda span: span.start)][::-1]


def is_forgotten(state: PipelineStateSpec, date: datetime) -> bool:
    return state.horizon is not None and date < state.horizon


def outcome_of(status: PipelineRunStatus) -> Span:
    unsuccessful = {name: task.phase for name, task in status.tasks.items() if task.phase is not Phase.SUCCEEDED}
    phase = str(status.phase) if status.finished_at else "Unfinished"
    dates = {"start": status.logical_date, "end": status.stands_until}
    return Span.model_validate(dates | {"phase": phase, "tasks": unsuccessful if status.tasks else None})


def recorded(state: PipelineStateSpec, new: Span) -> PipelineStateSpec:
    """The state with that stretch overwritten."""
    if is_forgotten(state, new.start):
        return state
    earlier = [_cut(span, end=min(span.end, new.start)) for span in state.outcomes if span.start < new.start]
    later = [_cut(span, start=max(span.start, new.end)) for span in state.outcomes if span.end > new.end]
    if earlier and earlier[-1].end == new.start and _alike(earlier[-1], new):
        new = _cut(new, start=earlier.pop().start)
    if later and later[0].start == new.end and _alike(later[0], new):
        new = _cut(new, end=later.pop(0).end)
    return _capped(state, [*earlier, new, *later])


def _cut(span: Span, **bounds: datetime) -> Span:
    return span if all(getattr(span, side) == at for side, at in bounds.items()) else span.model_copy(update=bounds)


def _alike(one: Span, other: Span) -> bool:
    return (one.phase, one.tasks) == (other.phase, other.tasks)


def _capped(state: PipelineStateSpec, spans: list[Span]) -> PipelineStateSpec:
    size = 0
    for kept, span in enumerate(reversed(spans)):
        size += _SPAN_BYTES + sum(len(name.encode()) + _TASK_BYTES for name in span.tasks or ())
        if kept and (size > limits.OUTCOME_BYTES or kept == limits.OUTCOME_SPANS):
            return state.model_copy(update={"outcomes": spans[-kept:], "horizon": spans[-kept - 1].end})
    return state.model_copy(update={"outcomes": spans})
