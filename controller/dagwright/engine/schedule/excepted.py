"""Finds the days that a schedule's `except` names, and leaves out their ticks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, tzinfo
from functools import cache, lru_cache

from dagwright.api.problems import FieldPath, Invalid, Problem, listing, suggestion
from dagwright.api.schedule import Except
from dagwright.engine import effort
from dagwright.engine.schedule.dates import SECOND, end_of_day, is_whole_day, parse_date
from dagwright.engine.schedule.ticks import Cron, Ticks

_STEPS_PER_CALENDAR = 10_000
_STEPS_PER_DATE = 20
# Every pattern of weekdays and leap years occurs within these years.
_SAMPLE_YEARS = range(2025, 2054)


@cache
def _regions() -> dict[str, list[str]]:
    """Returns the codes of countries and of markets, each with those of its regions."""
    # The import is late because few pipelines need it.
    import holidays

    countries = {code: each for code, each in holidays.list_supported_countries().items() if len(code) == 2}
    # Some shorter names of markets are also those of countries.
    return countries | {code: [] for code in holidays.list_supported_financial() if len(code) == 4 or code == "ECB"}


@lru_cache(maxsize=4096)
def _holidays(code: str, year: int) -> frozenset[date]:
    import holidays

    whole, _, region = code.partition("-")
    of = holidays.country_holidays if len(whole) == 2 else holidays.financial_holidays
    return frozenset(of(whole, subdiv=region or None, years=year))


def _calendar(given: str, at: FieldPath) -> str:
    effort.spend(_STEPS_PER_CALENDAR)
    whole, dash, region = given.strip().partition("-")
    if given == "false":
        raise Invalid([Problem(at, "YAML reads NO as false; for Norway, put it in quotes")])
    if (regions := _regions().get(whole := whole.upper())) is None:
        hint = suggestion(whole, _regions()) or "; use a country's two letters, as in GB, or a market, as in XNYS"
        raise Invalid([Problem(at, f"no holidays are known for {given!r:.40}{hint}")])
    spelt = {each.upper(): each for each in regions}
    if dash and region.upper() not in spelt:
        known = f"its regions are {listing(regions, 60)}" if regions else "it has none"
        raise Invalid([Problem(at, f"{whole} has no region {region!r:.40}; {known}")])
    return f"{whole}-{spelt[region.upper()]}" if dash else whole


def _day(given: str, at: FieldPath) -> date:
    effort.spend(_STEPS_PER_DATE)
    # Kustomize adds this to a date that is not in quotes.
    day = parse_date(text := re.sub(r"T00:00:00Z$", "", given), at).date()
    if not is_whole_day(text):
        raise Invalid([Problem(at, f"{given} has a time; write only the day, as in {day}")])
    return day


@dataclass(frozen=True)
class Excepting:
    """Has the ticks of another schedule, but for those on some days."""

    ticks: Ticks
    # These are the expressions that the ticks come from, if any.
    crons: Sequence[Cron]
    zone: tzinfo
    calendars: Sequence[str]
    dates: frozenset[date]

    def _end_of_overflow(self, moment: datetime) -> datetime:
        """Returns when the day before the moment's has had its last tick.

        That is after midnight if a clock change skips the end of that day, as it does in Greenland.
        """
        midnight = datetime.combine(moment.astimezone(self.zone), time(), self.zone)
        end = midnight.astimezone(UTC) - SECOND
        return max(end, (midnight - SECOND).astimezone(UTC)) if self.crons else end

    def _days_of(self, tick: datetime) -> list[date]:
        """A tick that a clock change has moved past midnight belongs to the day that the expression names."""
        local, overflow = tick.astimezone(self.zone), self._end_of_overflow(tick)
        if tick > overflow:
            return [local.date()]
        moved = datetime.combine(local, time()) - SECOND - (overflow - tick)
        return [wall.date() for wall in (moved, local) if any(cron.ticks_for(wall, tick) for cron in self.crons)]

    def _is_excepted(self, tick: datetime) -> bool:
        return all(
            day in self.dates or any(day in _holidays(code, day.year) for code in self.calendars)
            for day in self._days_of(tick)
        )

    def after(self, moment: datetime) -> datetime:
        while self._is_excepted(moment := self.ticks.after(moment)):
            if moment > self._end_of_overflow(moment):
                moment = max(moment, end_of_day(moment, self.zone))
        return moment

    def at_or_before(self, moment: datetime) -> datetime:
        while self._is_excepted(moment := self.ticks.at_or_before(moment)):
            moment = min(moment - SECOND, self._end_of_overflow(moment))
        return moment

    @property
    def summary(self) -> str:
        dates = [f"{len(self.dates)} date{'s' * (len(self.dates) > 1)}"] if self.dates else []
        return ", ".join([*self.calendars, *dates])


def excepting(ticks: Ticks, crons: Sequence[Cron], given: Except, zone: tzinfo, at: FieldPath) -> Excepting:
    """Raises Invalid."""
    calendars = tuple(dict.fromkeys(_calendar(each, (*at, "holidays")) for each in given.holidays))
    dates = frozenset(_day(each, (*at, "dates", index)) for index, each in enumerate(given.dates))
    by_holidays = Excepting(ticks, crons, zone, calendars, frozenset())
    if calendars and by_holidays.after(datetime(_SAMPLE_YEARS[0], 1, 1, tzinfo=zone)).year > _SAMPLE_YEARS[-1]:
        raise Invalid([Problem((*at, "holidays"), "has every tick of the schedule, so it would never run")])
    return Excepting(ticks, crons, zone, calendars, dates)
