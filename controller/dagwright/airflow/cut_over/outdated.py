"""Tells whether a DAG's code or schedule has changed since its Pipeline was imported."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dagwright.api.fields import Json, parse_duration
from dagwright.api.names import digest
from dagwright.engine.definition.outline import Outline
from dagwright.engine.schedule.ticks import Cron

# Crons are compared by their next ticks from these moments, which cover each day of a year and each minute of an hour.
_MOMENTS = [datetime(2025, 1, 1, tzinfo=UTC) + number * timedelta(hours=17, minutes=37) for number in range(500)]


class Comparison(NamedTuple):
    changed: list[str]
    unchecked: list[str]


def _digests_in(annotation: str) -> Json:
    try:
        found = json.loads(annotation)
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _places(name: str, first: str, dag_file: Path, folders: Mapping[str, str]) -> Iterator[Path]:
    """Yields where Airflow may have a module. `first` is the name that the import gave to the DAG's own file."""
    if name == first:
        yield dag_file
    if dag_file.as_posix().endswith(f"/{first}"):
        yield dag_file.parents[len(PurePosixPath(first).parts) - 1] / name
    top, _, rest = name.partition("/")
    if top in ("dags", "plugins"):
        yield Path(folders[top], rest)
    yield from (Path(folders["dags"], name), Path(folders["dags"]).parent / name, Path(folders["home"], name))


def _digest_of(places: Iterator[Path]) -> str | None:
    try:
        file = next((each for each in places if each.is_file()), None)
        return digest(file.read_bytes().replace(b"\r\n", b"\n")) if file else None
    except OSError:
        return None


def compare_code(annotation: str, dag_file: Path, folders: Mapping[str, str]) -> Comparison:
    if not (digests := _digests_in(annotation)):
        return Comparison([], ["its Pipeline has no digests of its code"])
    first = next(iter(digests))
    now = {name: _digest_of(_places(name, first, dag_file, folders)) for name in digests}
    return Comparison(
        [name for name in now if now[name] not in (None, digests[name])],
        [f"{name} cannot be read here" for name in now if now[name] is None],
    )


def _ticks(crons: list[Cron]) -> list[datetime]:
    return [min(cron.after(moment) for cron in crons) for moment in _MOMENTS] if crons else []


def _readings(schedule: Json) -> Iterator[list[datetime]]:
    """Yields the ticks of the crons as they are written, and as the import spells them out."""
    name = schedule["zone"]
    for expressions in (schedule["crons"], schedule["spelt_out"]):
        try:
            zone: tzinfo = ZoneInfo(name) if isinstance(name, str) else timezone(timedelta(seconds=name))
            yield _ticks([Cron(each, zone) for each in expressions])
        except (KeyError, ValueError):
            continue


def compare_schedule(schedule: Json | None, outline: Outline) -> Comparison:
    """`schedule` is Airflow's, or None if that is of a kind which cannot be compared."""
    if outline.timetable is None:
        return Comparison([], [])
    if schedule and schedule["crons"] and (readings := [*_readings(schedule)]):
        is_same = _ticks([*outline.timetable.crons]) in readings
    elif schedule and not schedule["crons"]:
        every = outline.spec["schedule"].get("every")
        is_same = bool(every) and parse_duration(every).total_seconds() == schedule["seconds"]
    else:
        return Comparison([], ["its schedule cannot be compared"])
    return Comparison([] if is_same else ["its schedule"], [])
