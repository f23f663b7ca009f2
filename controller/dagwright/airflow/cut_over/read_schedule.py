"""Reads the schedule of a serialised DAG. This runs in the user's Python."""

from __future__ import annotations

from importlib import import_module
from typing import Any

Json = dict[str, Any]
_WITH_NO_TICKS = ("NullTimetable", "DatasetTriggeredTimetable", "AssetTriggeredTimetable")
_WITH_ASSETS_TOO = ("DatasetOrTimeSchedule", "AssetOrTimeSchedule")
_BY_CRON = ("CronDataIntervalTimetable", "CronTriggerTimetable", "MultipleCronTriggerTimetable")
_BY_DELTA = ("DeltaDataIntervalTimetable", "DeltaTriggerTimetable")


def _by_seconds(seconds: Any) -> Json | None:
    """No seconds stand for no schedule. A delta in months is no number."""
    return {"crons": [], "seconds": seconds} if seconds is None or isinstance(seconds, (int, float)) else None


def _spelt_out(cron: str) -> str:
    minutes_and_hours = import_module("croniter").croniter.expand(cron)[0][:2]
    return " ".join([*(",".join(map(str, values)) for values in minutes_and_hours), *cron.split()[2:]])


def _by_crons(written: list[str], zone: Any) -> Json | None:
    presets = import_module("airflow.utils.dates").cron_presets
    crons = [presets.get(each, each) for each in written]
    try:
        return {"crons": crons, "spelt_out": [*map(_spelt_out, crons)], "zone": zone}
    except ValueError:
        return None


def schedule_in(dag: Json) -> Json | None:
    """Returns None for a schedule of another kind than crons or a delta."""
    if "timetable" not in dag:
        # Airflow 2 keeps a preset or a timedelta as it was given.
        given = dag.get("schedule_interval")
        if isinstance(given, str):
            return _by_crons([given], dag["timezone"])
        return _by_seconds(given["__var"] if given else None)
    path, fields = dag["timetable"]["__type"], dag["timetable"]["__var"]
    kind = path.rpartition(".")[2] if path.startswith("airflow.") else None
    if kind in _WITH_ASSETS_TOO:
        return schedule_in(fields)
    if kind in _BY_CRON:
        return _by_crons(fields.get("expressions") or [fields["expression"]], fields["timezone"])
    if kind in _BY_DELTA:
        return _by_seconds(fields["delta"])
    return _by_seconds(None) if kind in _WITH_NO_TICKS else None
