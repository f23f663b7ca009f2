"""Turns a schedule's ticks into intervals."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from dagwright.api.fields import format_duration
from dagwright.api.names import digest
from dagwright.api.problems import Invalid, Problem
from dagwright.api.schedule import Schedule
from dagwright.engine import effort
from dagwright.engine.schedule.dates import SECOND, end_of_day, parse_end, parse_start, parse_zone, shown
from dagwright.engine.schedule.excepted import excepting
from dagwright.engine.schedule.ticks import AnyOf, Cron, Every, Ticks

_AT = ("spec", "schedule")
_STEPS_PER_TICK = 10
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Interval:
    """The start is the logical date, and the run is due at the end. In Tick mode they are the same."""

    start: datetime
    end: datetime

    def __str__(self) -> str:
        return f"{shown(self.start)}/{shown(self.end)}"


@dataclass(frozen=True, eq=False)
class Timetable:
    ticks: Ticks
    zone: tzinfo
    by_tick: bool
    start: datetime | None
    end: datetime | None
    catchup: bool
    summary: str
    # Changes when the ticks or their meaning do.
    identity: str
    crons: tuple[Cron, ...] = ()

    def first_tick_from(self, moment: datetime) -> datetime:
        return self.ticks.after(moment - SECOND)

    def interval_from(self, logical_date: datetime) -> Interval:
        return Interval(logical_date, logical_date if self.by_tick else self.ticks.after(logical_date))

    def interval_until(self, tick: datetime) -> Interval:
        return Interval(tick if self.by_tick else self.tick_before(tick), tick)

    def latest_due(self, now: datetime) -> Interval:
        return self.interval_until(self.ticks.at_or_before(now))

    def stands_until(self, interval: Interval) -> datetime:
        """Returns the logical date after the interval's own."""
        return interval.end if interval.end > interval.start else self.ticks.after(interval.start)

    def tick_before(self, moment: datetime) -> datetime:
        return self.ticks.at_or_before(moment - SECOND)

    def logical_dates(self, first: datetime, last: datetime) -> Iterator[datetime]:
        date = self.first_tick_from(first)
        while date <= last:
            effort.spend(_STEPS_PER_TICK)
            yield date
            date = self.ticks.after(date)


def zone_of(schedule: Schedule) -> tzinfo:
    return parse_zone(schedule.time_zone, (*_AT, "timeZone"))


def _crons(expressions: list[str], zone: tzinfo) -> Iterator[Cron]:
    for index, expression in enumerate(expressions):
        effort.spend(100 + 5 * min(len(expression), 1000))
        try:
            yield Cron(expression, zone)
        except ValueError as error:
            raise Invalid([Problem((*_AT, "cron", *[index] * (len(expressions) > 1)), str(error))]) from None


def timetable_of(schedule: Schedule) -> Timetable | None:
    """Returns the schedule's timetable, or None if it has no ticks. Raises Invalid."""
    zone = zone_of(schedule)
    start = parse_start(schedule.start_date, (*_AT, "startDate"), zone) if schedule.start_date else None
    end = parse_end(schedule.end_date, (*_AT, "endDate"), zone) if schedule.end_date else None
    if start and end and end < start:
        raise Invalid([Problem((*_AT, "endDate"), f"{schedule.end_date} is before the start, {schedule.start_date}")])
    ticks: Ticks
    crons = tuple(_crons(schedule.cron or [], zone))
    in_zone = "" if zone is UTC else f" {zone}"
    if schedule.every:
        ticks, every = Every(schedule.every, start or _EPOCH), f"every {format_duration(schedule.every)}"
        summary, identity = every + in_zone, f"{every} from {shown(ticks.at_or_before(_EPOCH))}"
    elif schedule.cron:
        ticks = AnyOf(crons) if crons[1:] else crons[0]
        identity = summary = "; ".join(" ".join(each.split()) for each in schedule.cron) + in_zone
    else:
        return None
    if schedule.catchup and start is None:
        raise Invalid([Problem((*_AT, "catchup"), "needs a startDate to catch up from")])
    if schedule.except_ and (schedule.except_.holidays or schedule.except_.dates):
        ticks = left = excepting(ticks, crons, schedule.except_, zone, (*_AT, "except"))
        summary += f", except {left.summary}"
        identity += f" except {digest(zone, *left.calendars, *sorted(left.dates))}"
    by_tick, identity = schedule.mode == "Tick", f"{identity} {schedule.mode}"
    return Timetable(ticks, zone, by_tick, start, end, schedule.catchup, summary, identity, crons)


def schedule_warnings(schedule: Schedule, timetable: Timetable | None) -> Iterator[Problem]:
    if timetable is None:
        if (schedule.start_date or schedule.catchup or schedule.except_) and schedule.cron is None:
            yield Problem(_AT, "has neither cron nor every, so no run is scheduled")
    elif schedule.every and timetable.zone is not UTC and not schedule.every % timedelta(days=1):
        yield Problem(
            (*_AT, "every"), "is elapsed time, so where clocks change its hour shifts and a ds can repeat; use cron"
        )
    elif (
        (end := timetable.end)
        and str(schedule.end_date).endswith("T00:00:00Z")
        and timetable.ticks.after(end) <= end_of_day(end, UTC)
    ):
        message = "leaves out the rest of that day. To include it, write the date alone, in quotes for Kustomize"
        yield Problem((*_AT, "endDate"), message)
