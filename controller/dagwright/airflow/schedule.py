"""Translates a DAG's timetable into a schedule. Airflow has already applied its version's defaults."""

import re
from datetime import UTC, datetime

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
}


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


def _cron_or_every(timetable: Json, start: datetime | None, notes: Notes) -> Json | None:
    kind = timetable["class"] if timetable["is_own"] else None
    if kind == "OnceTimetable" and start:
        return {"every": "1d", "mode": "Tick", "endDate": _timestamp(start), "catchup": True}
    if kind not in _MODES or not (timetable["expression"] or marked(timetable["delta"], "duration")):
        return None
    if not marked(timetable["interval"] or {"$": "duration"}, "duration") or (
        timetable["interval"] and seconds(timetable["interval"])
    ):
        notes.lost.append(("", "the timetable's interval: a run's interval is only its tick"))
    cron_or_every = (
        {"cron": timetable["expression"]} if timetable["expression"] else {"every": duration(timetable["delta"])}
    )
    return cron_or_every | {"mode": _MODES[kind]}


def schedule_of(source: Source, notes: Notes) -> Json:
    dag, timetable = source.dag, source.dag["timetable"]
    zone = _zone(timetable["zone"] or dag["zone"])
    zone_field = {} if zone == "UTC" else {"timeZone": zone}
    if timetable["class"] == "NullTimetable":
        return zone_field
    starts, ends = dates_of(source, "start_date"), dates_of(source, "end_date")
    start = min(starts.values(), default=None)
    end = ends.get("") or (max(ends.values()) if len(ends) >= len(source.tasks) > 0 else None)
    if (cron_or_every := _cron_or_every(timetable, start, notes)) is None:
        what = "assets" if re.search("Asset|Dataset", timetable["class"]) else f"the timetable {timetable['class']}"
        notes.lost.append(("", f"its schedule, which is by {what}; it runs only when triggered"))
        return zone_field
    for name in source.tasks:
        if (
            starts.get(name, start) != start and abs(starts[name] - (start or starts[name])).total_seconds() > 60
        ) or ends.get(name, end) != end:
            notes.lost.append((name, "its own start_date or end_date; it runs on every date of the Pipeline"))
    # DAGs use a very early date, such as datetime.min, to mean no start at all.
    start = start if start and (start.year > 1900 or dag["fields"].get("catchup")) else None
    dates = {key: _timestamp(moment) for key, moment in (("startDate", start), ("endDate", end)) if moment}
    schedule = zone_field | dates | {"catchup": bool(dag["fields"].get("catchup") and start)} | cron_or_every
    try:
        timetable_of(parse(Schedule, schedule))
    except Invalid as invalid:
        notes.lost.append(("", f"its schedule, so it runs only when triggered: {invalid}"))
        return {}
    return {
        key: schedule[key]
        for key in ("cron", "every", "mode", "timeZone", "startDate", "endDate", "catchup")
        if key in schedule
    }
