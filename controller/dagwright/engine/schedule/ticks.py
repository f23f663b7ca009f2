"""Finds the instants that a schedule names.

`cron.py` says which times match. Clock changes are handled here, by Airflow's rules where those are sound: a time that
a gap skips moves forward by the gap's length, and a time that a fold repeats ticks the second time, or both times if
the cron runs every hour.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import Protocol

from dagwright.engine.schedule import cron

_DAY = timedelta(days=1)


class Ticks(Protocol):
    def after(self, moment: datetime) -> datetime:
        """Returns the first tick later than the moment."""

    def at_or_before(self, moment: datetime) -> datetime: ...


@dataclass(frozen=True)
class Every:
    step: timedelta
    origin: datetime

    def after(self, moment: datetime) -> datetime:
        return self.at_or_before(moment) + self.step

    def at_or_before(self, moment: datetime) -> datetime:
        return moment - (moment - self.origin) % self.step


@dataclass(frozen=True)
class AnyOf:
    """Ticks whenever one of several schedules does, and once if they coincide."""

    parts: Sequence[Ticks]

    def after(self, moment: datetime) -> datetime:
        return min(each.after(moment) for each in self.parts)

    def at_or_before(self, moment: datetime) -> datetime:
        return max(each.at_or_before(moment) for each in self.parts)


class Cron:
    def __init__(self, expression: str, zone: tzinfo) -> None:
        """Reads a cron expression. Raises ValueError."""
        self._cron = cron.read(expression)
        self._zone = zone

    @property
    def runs_every_hour(self) -> bool:
        return len(self._cron.hours) == 24

    def has_time(self, wall: datetime) -> bool:
        """Tells whether the expression names this time of day."""
        return wall.hour in self._cron.hours and wall.minute in self._cron.minutes

    def ticks_for(self, wall: datetime, tick: datetime) -> bool:
        """Tells whether the expression names this wall-clock time, and that time falls on the tick."""
        is_named = self.has_time(wall) and self._cron.nearest_day(wall.date(), 1) == wall.date()
        return is_named and tick in self._instants(wall)

    def after(self, moment: datetime) -> datetime:
        return self._nearest(moment + timedelta(microseconds=1), 1)

    def at_or_before(self, moment: datetime) -> datetime:
        return self._nearest(moment, -1)

    def _wall_times(self, start: datetime, direction: int) -> Iterator[datetime]:
        """Yields matching wall-clock times from the start's minute on, labelled UTC only to allow arithmetic."""
        day, minute = start.date(), start.hour * 60 + start.minute
        while True:
            if (match := self._cron.nearest_day(day, direction)) != day:
                day, minute = match, 0 if direction > 0 else 1440
            midnight, times = datetime.combine(day, time(), UTC), self._cron.minutes_of_day
            places = (
                range(bisect_left(times, minute), len(times))
                if direction > 0
                else range(bisect_right(times, minute))[::-1]
            )
            for place in places:
                yield midnight + timedelta(minutes=times[place])
            day, minute = day + direction * _DAY, 0 if direction > 0 else 1440

    def _instants(self, wall: datetime) -> list[datetime]:
        before, after = (wall.replace(tzinfo=self._zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        return [before, after] if before < after and self.runs_every_hour else [max(before, after)]

    def _offsets(self, moment: datetime, direction: int) -> list[timedelta]:
        """Returns the zone's offsets around the moment, in the order that the search meets their wall-clock times."""
        around = (moment + days * _DAY for days in (-1, 0, 1))
        return sorted(
            (near.astimezone(self._zone).utcoffset() or timedelta() for near in around), reverse=direction < 0
        )

    def _nearest(self, moment: datetime, direction: int) -> datetime:
        # Near a clock change, wall-clock order is not the order of instants, so the search starts early and ends late.
        moment, best, enough = moment.astimezone(UTC), None, moment
        for wall in self._wall_times(moment + self._offsets(moment, direction)[0], direction):
            for instant in self._instants(wall):
                if (instant - moment) * direction >= timedelta() and (
                    not best or (instant - best) * direction < timedelta()
                ):
                    best, enough = instant, instant + self._offsets(instant, direction)[-1]
            if best and (wall - enough) * direction >= timedelta():
                return best
        raise AssertionError("wall-clock times never run out")
