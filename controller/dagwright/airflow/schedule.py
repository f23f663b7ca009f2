"""Translates a DAG's timetable into a schedule. Airflow has already applied its version's defaults."""

import re
from datetime import UTC, datetime, timedelta
from itertools import islice

from dagwright.airflow.influences import starts_by_the_clock
from dagwright.airflow.natives import duration
from dagwright.airflow.report import Notes
from dagwright.airflow.source import Source, marked, seconds
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, parse
from dagwright.api.schedule import Schedule
from dagwright.engine.schedule.timetable import timetable_of

_MODES = {
    "CronDataIntervalTimetable": "Interval",
    "DeltaDataIntervalTimetable": "Interval",
    "CronTriggerTimetable": "Tick",
    "DeltaTriggerTimetable": "Tick",
    "MultipleCronTriggerTimetable": "Tick",
}
_WITH_NO_TICKS = ("NullTimetable", "DatasetTriggeredTimetable", "AssetTriggeredTimetable")
_WITH_ASSETS_TOO = ("DatasetOrTimeSchedule", "AssetOrTimeSchedule")
_EPOCH = datetime.fromtimestamp(0, UTC)


def _zone(name: str) -> str:
    whole_hours = re.fullmatch(r"([-+])(\d\d):00", name)
    return f"Etc/GMT{'+' if whole_hours[1] == '-' else '-'}{int(whole_hours[2])}" if whole_hours else name


def dates_of(source: Source, field: str) -> dict[str, datetime]:
    """Returns a date field for each task that sets it. The DAG's own date is under the empty name."""
    owners = {"": source.dag, **source.tasks}
    return {
        name: datetime.fromisoformat(owner["fields"][field]["text"])
        for name, owner in owners.items()
        if field in owner["fields"]
    }


def _timestamp(moment: datetime) -> str:
    return moment.replace(microsecond=0, tzinfo=moment.tzinfo or UTC).isoformat()


def _reads_alike(probe: Json) -> bool:
    timetable = timetable_of(parse(Schedule, {"cron": probe["cron"]}))
    assert timetable
    ours = timetable.logical_dates(datetime(2025, 1, 1, 0, 0, 1, tzinfo=UTC), datetime.max.replace(tzinfo=UTC))
    return bool([int(tick.timestamp()) for tick in islice(ours, len(probe["ticks"]))] == probe["ticks"])


def _cron(timetable: Json, notes: Notes) -> str:
    """Returns the cron. Minutes and hours that Airflow reads in another way are spelt out. Raises Invalid."""
    fields = timetable["expression"].split()
    for part, probe in timetable["probes"].items():
        if _reads_alike(probe):
            continue
        if part == "day":
            notes.lost.append(("", f"the days of the cron {timetable['expression']}, which Airflow reads otherwise"))
        else:
            values = {getattr(datetime.fromtimestamp(tick, UTC), part) for tick in probe["ticks"]}
            fields[part == "hour"] = ",".join(map(str, sorted(values)))
    return " ".join(fields)


def _cron_or_every(timetable: Json, start: datetime | None, notes: Notes) -> Json | None:
    kind, parts = timetable["class"] if timetable["is_own"] else None, timetable["parts"] or [timetable]
    if kind == "OnceTimetable" and start:
        return {"every": "1d", "mode": "Tick", "endDate": _timestamp(start), "catchup": True}
    if kind not in _MODES or not (parts[0]["expression"] or marked(timetable["delta"], "duration")):
        return None
    if (interval := parts[0]["interval"]) and (not marked(interval, "duration") or seconds(interval)):
        notes.lost.append(("", "the timetable's interval: a run's interval is only its tick"))
    if not parts[0]["expression"]:
        return {"every": duration(timetable["delta"]), "mode": _MODES[kind]}
    crons = [_cron(each, notes) for each in parts]
    return {"cron": crons if crons[1:] else crons[0], "mode": _MODES[kind]}


def _start(source: Source, timetable: Json, start: datetime | None) -> datetime | None:
    """Returns the start date that gives Airflow's ticks."""
    if start is None or source.dag["fields"].get("catchup") or timetable["class"] == "OnceTimetable":
        return start
    now = datetime.fromisoformat(source.dag["loaded_at"])
    # DAGs use a very early date, such as datetime.min, or a moving one to mean no start at all.
    if start.year <= 1900 or (start <= now and starts_by_the_clock(source)):
        return None
    if timetable["class"] != "DeltaDataIntervalTimetable":
        return start
    # Without catchup Airflow counts a timedelta from 1970, unless the DAG is there for its first interval.
    delta = timedelta(seconds=seconds(timetable["delta"]))
    return start + (_EPOCH - start) % delta if start < now - (now - _EPOCH) % delta - delta else start


def _report_a_moving_start(source: Source, schedule: Json, start: datetime, notes: Notes) -> None:
    timetable, now = timetable_of(parse(Schedule, schedule)), datetime.fromisoformat(source.dag["loaded_at"])
    assert timetable
    latest = timetable.latest_due(now)
    # A start at midnight stays where it is for the rest of the day.
    lag = timedelta(days=(now - start).days + 1) if start.time() == datetime.min.time() else now - start
    if not timetable.by_tick and lag <= latest.end - latest.start:
        reason = "its start_date, which moves with the clock so that Airflow never schedules a run; here it would run"
        notes.lost.append(("", reason))
    elif schedule["catchup"]:
        notes.remarks.append(("", "its start_date moves with the clock, and is fixed at today's value"))


def _with_ticks(source: Source, timetable: Json, zone: Json, notes: Notes) -> Json:
    starts, ends = dates_of(source, "start_date"), dates_of(source, "end_date")
    first = min(starts.values(), default=None)
    end = ends.get("") or (max(ends.values()) if len(ends) >= len(source.tasks) > 0 else None)
    if (cron_or_every := _cron_or_every(timetable, first, notes)) is None:
        notes.lost.append(
            ("", f"its schedule, which is by the timetable {timetable['class']}; it runs only when triggered")
        )
        return zone
    for name in source.tasks:
        is_late = first is not None and abs(starts.get(name, first) - first) > timedelta(minutes=1)
        if is_late or ends.get(name, end) != end:
            notes.lost.append((name, "its own start_date or end_date; it runs on every date of the Pipeline"))
    start = _start(source, timetable, first)
    dates = {key: _timestamp(moment) for key, moment in (("startDate", start), ("endDate", end)) if moment}
    schedule = zone | dates | {"catchup": bool(source.dag["fields"].get("catchup") and start)} | cron_or_every
    timetable_of(parse(Schedule, schedule))
    if first and starts_by_the_clock(source):
        _report_a_moving_start(source, schedule, first, notes)
    order = ("cron", "every", "mode", "timeZone", "startDate", "endDate", "catchup")
    return {key: schedule[key] for key in order if key in schedule}


def schedule_of(source: Source, notes: Notes) -> Json:
    """Returns `spec.schedule`. The part of a timetable that waits for assets becomes triggers instead."""
    timetable = source.dag["timetable"]
    if timetable["is_own"] and timetable["class"] in _WITH_ASSETS_TOO:
        [timetable] = timetable["parts"]
    name = _zone((timetable["parts"] or [timetable])[0]["zone"] or source.dag["zone"])
    zone = {} if name == "UTC" else {"timeZone": name}
    has_ticks = not (timetable["is_own"] and timetable["class"] in _WITH_NO_TICKS)
    try:
        timetable_of(parse(Schedule, zone))
        return _with_ticks(source, timetable, zone, notes) if has_ticks else zone
    except Invalid as invalid:
        notes.lost += [("", f"its schedule, so it runs only when triggered: {invalid}")] * has_ticks
        return {}
