"""From Python's spelling of a field and its value to the manifest's."""

import json
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from dagwright.api.fields import format_duration
from dagwright.api.params import Param
from dagwright.api.problems import bare_type
from dagwright.api.schedule import Schedule
from dagwright.api.task import EnvVar


def _spelt_out(value: Any, wanted: Any) -> Any:
    """The short forms."""
    if wanted is Schedule and isinstance(value, str | timedelta):
        return {"cron" if isinstance(value, str) else "every": value}
    if wanted is Param and not isinstance(value, Mapping):
        return {"default": value}
    if wanted == list[EnvVar] and isinstance(value, Mapping):
        return [{"name": name, "value": each} for name, each in value.items()]
    return value


def written(value: Any, annotation: Any, other: Callable[[Any], Any]) -> Any:
    """Only the keys of Dagwright's own models are respelt. `other` gets each text, and whatever is not plain data."""
    value = _spelt_out(value, wanted := bare_type(annotation))
    inner = get_args(wanted)[-1] if get_origin(wanted) in (list, dict) else Any
    if isinstance(value, Mapping) and isinstance(wanted, type) and issubclass(wanted, BaseModel):
        types = {name: field.annotation for name, field in wanted.model_fields.items()}
        given = ((key, each) for key, each in value.items() if each is not None)
        return {to_camel(key) if "_" in key else key: written(each, types.get(key, Any), other) for key, each in given}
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
    """How a template takes that key."""
    is_plain = isinstance(key, str) and key.isascii() and key.isidentifier()
    return f".{key}" if is_plain else f"[{key!r}]" if str(key).isprintable() else f"[{json.dumps(key)}]"
