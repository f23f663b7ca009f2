"""Finds the instants that a schedule names.

croniter says which days match. Clock changes are handled here, by Airflow's rules where those are sound: a time that
a gap skips moves forward by the gap's length, and a time that a fold repeats ticks the second time, or both times if
the cron runs every hour.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import Protocol

from croniter import CroniterBadDateError, CroniterError, croniter

from dagwright.api.problems import suggestion

_PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = ("minute", "hour", "day of the month", "month", "day of the week")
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


@lru_cache(maxsize=4096)
def _matching_day(days: str, day: date, direction: int) -> date:
    """Returns the nearest day that matches, from this one on in that direction."""
    cron = croniter(f"0 0 {days}", datetime.combine(day, time(), UTC) - direction * timedelta(hours=1))
    return (cron.get_next(datetime) if direction > 0 else cron.get_prev(datetime)).date()


def _fields(expression: str) -> list[str]:
    text = expression.strip()
    if text.startswith("@") and text.lower() not in _PRESETS:
        hint = suggestion(text[:30], _PRESETS) or f"; there are {', '.join(_PRESETS)}"
        raise ValueError(f"unknown preset {text!r:.30}{hint}")
    fields = _PRESETS.get(text.lower(), text).split()
    if "TZ=" in text:
        raise ValueError("takes no time zone; set timeZone beside it")
    if len(fields) != len(_FIELDS):
        seconds = "; there is no field for seconds or years, but `every: 30s` can do seconds" if len(fields) > 5 else ""
        raise ValueError(f"has {len(fields)} fields, and needs five: {', '.join(_FIELDS)}{seconds}")
    for place, (name, field) in enumerate(zip(_FIELDS, fields, strict=True)):
        alone = " ".join(field if other == place else "*" for other in range(len(_FIELDS)))
        # R is a random value, which would differ after each restart.
        if len(field) > 200 or re.search(r"\b[RH]\b", field, re.IGNORECASE) or not croniter.is_valid(alone):
            raise ValueError(f"{field!r:.40} is not valid as the {name}")
    return fields


@lru_cache(maxsize=4096)
def _read(expression: str) -> tuple[tuple[int, ...], bool, str]:
    """Returns the minutes of a day that match, whether they are in every hour, and the fields that choose the days."""
    fields = _fields(expression)
    days = " ".join(fields[2:])
    try:
        minutes, hours = (
            range(count) if values == ["*"] else sorted(map(int, values))
            for values, count in zip(croniter.expand(" ".join(fields))[0], (60, 24), strict=False)
        )
        _matching_day(days, date(2024, 1, 1), 1)
    except CroniterBadDateError:
        raise ValueError(f"{expression!r} never happens, as there is no such day") from None
    except CroniterError as error:
        raise ValueError(f"{expression!r} is not valid: {error}") from None
    return tuple(hour * 60 + minute for hour in hours for minute in minutes), len(hours) == 24, days


class Cron:
    def __init__(self, expression: str, zone: tzinfo) -> None:
        """Reads a cron expression. Raises ValueError."""
        self._minutes, self._every_hour, self._days = _read(expression)
        self._zone = zone

    def after(self, moment: datetime) -> datetime:
        return self._nearest(moment + timedelta(microseconds=1), 1)

    def at_or_before(self, moment: datetime) -> datetime:
        return self._nearest(moment, -1)

    def _wall_times(self, start: datetime, direction: int) -> Iterator[datetime]:
        """Yields matching wall-clock times from the start's minute on, labelled UTC only to allow arithmetic."""
        day, minute = start.date(), start.hour * 60 + start.minute
        while True:
            if (match := _matching_day(self._days, day, direction)) != day:
                day, minute = match, 0 if direction > 0 else 1440
            midnight, times = datetime.combine(day, time(), UTC), self._minutes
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
        return [before, after] if before < after and self._every_hour else [max(before, after)]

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
