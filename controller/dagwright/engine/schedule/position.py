"""A pipeline's place in its schedule, and which runs are due from there."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from dagwright.api.fields import Json
from dagwright.api.state import PipelineStateSpec, Position
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.dates import SECOND
from dagwright.engine.schedule.timetable import Interval, Timetable

_MOST_COUNTED = 10_000


def adopted(timetable: Timetable, position: Position | None, now: datetime) -> Position:
    """Returns the position under today's schedule. An edit starts nothing by itself, but a backlog stays due."""
    if position is None or position.last_tick is None:
        return Position(schedule=timetable.identity)
    if position.schedule == timetable.identity:
        return position
    behind = position.next_tick is not None and position.next_tick <= now
    edited = {"schedule": timetable.identity, "edited_at": None if behind else now.replace(microsecond=0)}
    position = position.model_copy(update=edited)
    return position.model_copy(update={"next_tick": _following(timetable, position, now).end})


def _following(timetable: Timetable, position: Position, now: datetime) -> Interval:
    """Returns the interval that begins where the last one ended."""
    last, start = position.last_tick, timetable.start
    if last is None:
        return timetable.interval_from(timetable.first_tick_from(start)) if start else timetable.latest_due(now)
    if start and start > last:
        return timetable.interval_from(timetable.first_tick_from(start))
    end = timetable.ticks.after(max(last, position.edited_at or last))
    return Interval(end if timetable.by_tick else last, end)


def next_interval(timetable: Timetable, position: Position, now: datetime) -> Interval | None:
    """Returns the next run's interval, which may not be due yet, or None once the schedule has ended."""
    interval = _following(timetable, position, now)
    if not timetable.catchup and interval.end <= now and (latest := timetable.latest_due(now)).end > interval.end:
        interval = latest
    return None if timetable.end and interval.start > timetable.end else interval


def advanced(timetable: Timetable, position: Position, made: Interval, now: datetime) -> Position:
    """Returns the position once the run for that interval exists."""
    if position.last_tick and position.last_tick >= made.end:
        return position
    missed = 0
    if position.last_tick or timetable.start:
        ticks = timetable.logical_dates(_following(timetable, position, now).end, made.end - SECOND)
        missed = sum(1 for _ in islice(ticks, _MOST_COUNTED))
    following = timetable.ticks.after(made.end)
    return Position(schedule=position.schedule, last_tick=made.end, next_tick=following, passed_over=missed)


def uneven_start(timetable: Timetable, before: Position, after: Position) -> datetime | None:
    """Returns the last tick before a Tick schedule was edited, as the first run after that goes on from there."""
    last, tick = before.last_tick, after.last_tick
    if not (timetable.by_tick and last and tick) or after.passed_over or (timetable.start and timetable.start > last):
        return None
    return None if timetable.tick_before(tick) == last else last


def moved(
    state: PipelineStateSpec, timetable: Timetable, position: Position, made: list[Interval]
) -> PipelineStateSpec:
    """Returns the state at a new position, with the intervals whose runs were made on the way there.

    They are marked unfinished at once, so that a run deleted before its end is not taken for one that was never due.
    """
    for interval in made:
        state = coverage.with_gaps_unfinished(state, interval.start, timetable.stands_until(interval))
    reached = state.position and state.position.last_tick
    ahead = reached and position.last_tick and reached > position.last_tick
    return state if ahead else state.model_copy(update={"position": position})


def lost_tick(state: PipelineStateSpec, pipeline: Json) -> datetime | None:
    """Returns the tick that the schedule had reached, if the state has been deleted since and no longer says so."""
    reached = pipeline.get("status", {}).get("lastTick")
    return datetime.fromisoformat(reached) if reached and state.position is None else None


def first_date_after(timetable: Timetable, tick: datetime) -> datetime:
    """Returns the first logical date whose run was not yet due at a tick."""
    return timetable.ticks.after(tick) if timetable.by_tick else tick


def resumed(state: PipelineStateSpec, timetable: Timetable, tick: datetime) -> PipelineStateSpec:
    """Returns a state that goes on from a lost tick. The outcomes up to there are unknown."""
    if state.position:
        return state
    position = Position(schedule=timetable.identity, last_tick=tick, next_tick=timetable.ticks.after(tick))
    return coverage.forgotten_before(state, first_date_after(timetable, tick)).model_copy(update={"position": position})


def upcoming(timetable: Timetable, now: datetime) -> Iterator[Interval]:
    """Yields the runs that a new Pipeline would get, if each were made when it is due."""
    position = adopted(timetable, None, now)
    while interval := next_interval(timetable, position, now):
        yield interval
        now = max(now, interval.end)
        position = advanced(timetable, position, interval, now)
