"""Works out which time a run stands for, and which time of a dataset it needs. Times here are whole seconds."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import BY_INTERVAL, PipelineRunStatus
from dagwright.api.timeline import EARLIEST, LATEST, Timeline, moment_at, seconds
from dagwright.engine.schedule.dates import shown
from dagwright.engine.schedule.retention import stamp_of
from dagwright.engine.schedule.timetable import Interval, Timetable

Stretch = tuple[int, int]
_DAY = timedelta(days=1)


def time_of(timetable: Timetable, interval: Interval) -> Stretch:
    """Returns the time that an interval's run stands for. In Tick mode that is the time since the tick before."""
    start = timetable.tick_before(interval.end) if interval.start == interval.end else interval.start
    return seconds(start), seconds(interval.end)


def time_of_dates(timetable: Timetable, first: datetime, until: datetime) -> Stretch:
    """Returns the time that the runs stand for whose logical dates are from `first` and before `until`."""
    start, end = map(timetable.tick_before, (first, until)) if timetable.by_tick else (first, until)
    return seconds(start), seconds(end)


def time_of_run(run: Json, status: PipelineRunStatus, timetable: Timetable) -> Stretch:
    assert status.data_interval
    start, end = time_of(timetable, Interval(status.data_interval.start, status.data_interval.end))
    if names.SINCE in run["metadata"].get("annotations", {}) and status.trigger in BY_INTERVAL:
        return min(seconds(datetime.fromisoformat(stamp_of(run["metadata"], names.SINCE))), end), end
    return start, end


def stands_for_its_interval(run: Json, status: PipelineRunStatus, started_at: datetime) -> bool:
    """Tells whether the run counts as its date's and began after its interval had ended.

    One of several children for the same date does not.
    """
    if not (status.stands_until and status.data_interval) or names.SIBLINGS in run["metadata"].get("annotations", {}):
        return False
    return status.trigger in BY_INTERVAL or status.data_interval.end <= started_at


def owed_time(timetable: Timetable) -> Timeline:
    """Returns the time that the runs of a schedule are to cover between them."""
    first = timetable.start and timetable.interval_from(timetable.first_tick_from(timetable.start))
    last = timetable.end and timetable.interval_from(timetable.ticks.at_or_before(timetable.end))
    return Timeline.of(time_of(timetable, first)[0] if first else EARLIEST, seconds(last.end) if last else LATEST)


def _wall_time(timetable: Timetable, tick: datetime) -> datetime:
    """Returns the time that the cron names for this tick, even if a clock change has moved it."""
    zone = timetable.zone
    readings = (tick + (near.astimezone(zone).utcoffset() or timedelta()) for near in (tick, tick - _DAY))
    actual, unmoved = (each.replace(tzinfo=zone) for each in readings)
    is_named = [any(cron.has_time(wall) for cron in timetable.crons) for wall in (actual, unmoved)]
    return unmoved if is_named == [False, True] and unmoved.astimezone(UTC) == tick else actual


def shifted(timetable: Timetable, tick: int, offset: int) -> int:
    """Moves a tick by an offset. That is on the wall clock, so that 06:00 less six hours is midnight on every day.

    For a schedule that goes by elapsed time or runs every hour, it is elapsed time.
    """
    if not (offset and timetable.crons) or any(cron.runs_every_hour for cron in timetable.crons):
        return tick + offset
    wall = _wall_time(timetable, moment_at(tick)) + timedelta(seconds=offset)
    # A time that is skipped or repeated is read as a cron reads it.
    return max(seconds(wall.replace(fold=fold)) for fold in (0, 1))


def window(timetable: Timetable, time: Stretch, offset: int) -> Stretch:
    return shifted(timetable, time[0], offset), shifted(timetable, time[1], offset)


@lru_cache(maxsize=4096)
def _interval_needing(timetable: Timetable, second: int, offset: int) -> Stretch:
    start = timetable.ticks.at_or_before(moment_at(second - offset))
    while shifted(timetable, seconds(start), offset) > second:
        start = timetable.tick_before(start)
    while shifted(timetable, seconds(end := timetable.ticks.after(start)), offset) <= second:
        start = end
    return seconds(start), seconds(end)


def time_needing(timetable: Timetable, time: Timeline, offset: int) -> Timeline:
    """Returns the whole intervals of a schedule that need any of this time of a dataset."""
    return Timeline.union_of(
        (_interval_needing(timetable, start, offset)[0], _interval_needing(timetable, end - 1, offset)[1])
        for start, end in time.stretches()
    )


def intervals_in(timetable: Timetable, time: Timeline) -> Iterator[Interval]:
    """Yields the intervals whose runs stand for any of this time, oldest first."""
    for start, end in time_needing(timetable, time, 0).stretches():
        tick = moment_at(start)
        while seconds(tick) < end:
            yield timetable.interval_until(tick := timetable.ticks.after(tick))


def interval_at(timetable: Timetable, second: int) -> Interval:
    """Returns the interval whose run stands for this second."""
    return next(intervals_in(timetable, Timeline.of(second, second + 1)))


def in_words(start: int, end: int) -> str:
    return f"{shown(moment_at(start))} to {shown(moment_at(end))}"
