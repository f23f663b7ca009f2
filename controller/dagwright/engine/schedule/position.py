"""A pipeline's place in its schedule, and which runs are due from there."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from dagwright.api.state import Position
from dagwright.engine.schedule.dates import SECOND
from dagwright.engine.schedule.timetable import Interval, Timetable

_MOST_COUNTED = 10_000


def adopted(timetable: Timetable, position: Position | None, now: datetime) -> Position:
    """The position under today's schedule. An edit starts nothing by itself, but a backlog stays due."""
    if position is None or position.last_tick is None:
        return Position(schedule=timetable.identity)
    if position.schedule == timetable.identity:
        return position
    behind = position.next_tick is not None and position.next_tick <= now
    edited = {"schedule": timetable.identity, "edited_at": None if behind else now.replace(microsecond=0)}
    position = position.model_copy(update=edited)
    return position.model_copy(update={"next_tick": _following(timetable, position, now).end})


def _following(timetable: Timetable, position: Position, now: datetime) -> Interval:
    """The interval that begins where the last one ended."""
    last, start = position.last_tick, timetable.start
    if last is None:
        return timetable.interval_from(timetable.first_tick_from(start)) if start else timetable.latest_due(now)
    if start and start > last:
        return timetable.interval_from(timetable.first_tick_from(start))
    end = timetable.ticks.after(max(last, position.edited_at or last))
    return Interval(end if timetable.by_tick else last, end)


def next_interval(timetable: Timetable, position: Position, now: datetime) -> Interval | None:
    """The next run, which may not be due yet. None once the schedule has ended."""
    interval = _following(timetable, position, now)
    if not timetable.catchup and interval.end <= now and (latest := timetable.latest_due(now)).end > interval.end:
        interval = latest
    return None if timetable.end and interval.start > timetable.end else interval


def advanced(timetable: Timetable, position: Position, made: Interval, now: datetime) -> Position:
    """The position once the run for that interval exists."""
    if position.last_tick and position.last_tick >= made.end:
        return position
    missed = 0
    if position.last_tick or timetable.start:
        ticks = timetable.logical_dates(_following(timetable, position, now).end, made.end - SECOND)
        missed = sum(1 for _ in islice(ticks, _MOST_COUNTED))
    following = timetable.ticks.after(made.end)
    return Position(schedule=position.schedule, last_tick=made.end, next_tick=following, passed_over=missed)


def upcoming(timetable: Timetable, now: datetime) -> Iterator[Interval]:
    """The runs that a new Pipeline would get, if each were made when it is due."""
    position = adopted(timetable, None, now)
    while interval := next_interval(timetable, position, now):
        yield interval
        now = max(now, interval.end)
        position = advanced(timetable, position, interval, now)
