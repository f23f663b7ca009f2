"""Lays out a schedule's intervals as months of days, and finds the holes among them."""

import calendar
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import groupby, islice

from dagwright.engine.schedule.backfill import Past
from dagwright.engine.schedule.timetable import Timetable

# A month of minutes.
_MOST_INTERVALS = 45_000
_WORST_FIRST = ("Failed", "Cancelled", "Missing", "Running", "Unknown", "Succeeded")

# This is the first day of a month, with its weeks. A day of another month is None.
Month = tuple[date, list[list[date | None]]]


@dataclass(frozen=True)
class Hole:
    first: datetime
    last: datetime
    count: int


@dataclass(frozen=True)
class Sheet:
    months: list[Month]
    # How the intervals that start on a day went, the worst first.
    days: dict[date, list[tuple[str, int]]]
    holes: list[Hole]
    is_cut_short: bool


def shifted(month: date, by: int) -> date:
    year, index = divmod(month.year * 12 + month.month - 1 + by, 12)
    return date(year, index + 1, 1)


def months_until(last: date, count: int) -> list[Month]:
    weeks = calendar.Calendar().monthdatescalendar
    firsts = (shifted(last, back) for back in range(1 - count, 1))
    return [
        (m, [[day if day.month == m.month else None for day in week] for week in weeks(m.year, m.month)])
        for m in firsts
    ]


def still_passed_over(timetable: Timetable, past: Past, count: int) -> int:
    """Counts those of the intervals that were passed over before the latest run that have had no run since."""
    if not (tick := past.state.position and past.state.position.last_tick):
        return 0
    missing = 0
    for _ in range(count):
        tick = timetable.tick_before(tick)
        missing += past.of(timetable.interval_until(tick).start, timetable) == "Missing"
    return missing


def months_at_once(timetable: Timetable, now: datetime) -> int:
    a_week = sum(1 for _ in islice(timetable.logical_dates(now, now + timedelta(weeks=1)), 200))
    return 12 if a_week <= 1 else 3 if a_week < 200 else 1


def sheet_of(timetable: Timetable, past: Past, since: datetime, last_month: date, count: int, now: datetime) -> Sheet:
    """Lays out how each interval of these months went. No interval before `since` counts as a hole."""
    months = months_until(last_month, count)
    first, after = (datetime.combine(day, time(), timetable.zone) for day in (months[0][0], shifted(last_month, 1)))
    last = min(after - timedelta(seconds=1), timetable.latest_due(now).start)
    dates = list(islice(timetable.logical_dates(first, last), _MOST_INTERVALS + 1))
    outcomes = [(each.astimezone(timetable.zone), past.of(each, timetable)) for each in dates[:_MOST_INTERVALS]]
    owed = [(d, o) for d, o in outcomes if o not in ("Missing", "Unknown") or since <= d <= (timetable.end or d)]
    tallies: defaultdict[date, Counter[str]] = defaultdict(Counter)
    for moment, outcome in owed:
        tallies[moment.date()][outcome] += 1
    stretches = ([moment for moment, _ in group] for kind, group in groupby(owed, lambda o: o[1]) if kind == "Missing")
    return Sheet(
        months,
        {day: [(each, tally[each]) for each in _WORST_FIRST if tally[each]] for day, tally in tallies.items()},
        [Hole(stretch[0], stretch[-1], len(stretch)) for stretch in stretches],
        len(dates) > _MOST_INTERVALS,
    )
