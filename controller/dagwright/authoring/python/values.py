"""Converts fields and values from the way that Python writes them to the way that a manifest does."""

import json
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from dagwright.api.fields import format_duration
from dagwright.api.needs import Need
from dagwright.api.params import Param
from dagwright.api.problems import bare_type
from dagwright.api.schedule import Schedule
from dagwright.api.task import EnvVar
from dagwright.authoring.python.graph import BaseDataset


def _zone_name(start: datetime) -> str:
    """Returns the IANA name of the date's zone, which zoneinfo, pendulum, pytz and dateutil each keep elsewhere."""
    zone, offset = start.tzinfo, start.utcoffset() or timedelta()
    file = str(getattr(zone, "_filename", "")).partition("zoneinfo/")[2]
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None) or file:
        return str(name)
    hours, rest = divmod(offset, timedelta(hours=1))
    if rest or zone is None or zone.utcoffset(None) is None:
        raise ValueError("the zone of start_date has no IANA name; use zoneinfo.ZoneInfo, or give time_zone")
    # The signs of these zones' names are the reverse of their offsets.
    return f"Etc/GMT{-hours:+}" if hours else "UTC"


def _in_start_dates_zone(schedule: Mapping[str, Any]) -> Mapping[str, Any]:
    start = schedule.get("start_date") or schedule.get("startDate")
    if not (isinstance(start, datetime) and start.tzinfo) or schedule.get("time_zone") or schedule.get("timeZone"):
        return schedule
    return schedule if (zone := _zone_name(start)) == "UTC" else {**schedule, "time_zone": zone}


def _spelt_out(value: Any, wanted: Any) -> Any:
    """Expands a short form, such as `schedule="@daily"`, into the manifest's full form."""
    listed = value if isinstance(value, list | tuple) else [value]
    if wanted is Schedule and any(isinstance(each, BaseDataset) for each in listed):
        raise TypeError(
            'a Dataset is no schedule; use triggers=[{"datasets": {"all": [...]}}], or a schedule and needs'
        )
    if wanted is Schedule and isinstance(value, str | list | tuple | timedelta):
        return {"every" if isinstance(value, timedelta) else "cron": value}
    if wanted is Need and isinstance(value, Mapping) and isinstance(offset := value.get("offset"), timedelta):
        return {**value, "offset": ("-" if offset < timedelta() else "+") + format_duration(abs(offset))}
    if wanted is Schedule and isinstance(value, Mapping):
        return _in_start_dates_zone(value)
    if wanted is Param and not isinstance(value, Mapping):
        return {"default": value}
    if wanted == list[EnvVar] and isinstance(value, Mapping):
        return [{"name": name, "value": each} for name, each in value.items()]
    return value


def written(value: Any, annotation: Any, other: Callable[[Any], Any]) -> Any:
    """Converts a value of the given type, and turns the keys of Dagwright's own models into camelCase.

    `other` converts each text, and whatever is not plain data.
    """
    value = _spelt_out(value, wanted := bare_type(annotation))
    inner = get_args(wanted)[-1] if get_origin(wanted) in (list, dict) else Any
    if isinstance(value, Mapping) and isinstance(wanted, type) and issubclass(wanted, BaseModel):
        types = {name: field.annotation for name, field in wanted.model_fields.items()}
        given = ((key, each) for key, each in value.items() if each is not None)
        return {
            to_camel(key.rstrip("_")) if "_" in key else key: written(each, types.get(key, Any), other)
            for key, each in given
        }
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"the key {odd[0]!r} is not text, as JSON's keys must be")
        # kubectl apply would drop a null.
        return {key: "{{ none }}" if each is None else written(each, inner, other) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [written(each, inner, other) for each in value]
    if isinstance(value, timedelta | date):
        return format_duration(value) if isinstance(value, timedelta) else value.isoformat()
    return value if value is None or isinstance(value, int | float) else other(value)


def key_of(key: str | int) -> str:
    """Writes the part of an expression that takes the key, such as `.rows` or `[0]`."""
    is_plain = isinstance(key, str) and key.isascii() and key.isidentifier()
    return f".{key}" if is_plain else f"[{key!r}]" if str(key).isprintable() else f"[{json.dumps(key)}]"
