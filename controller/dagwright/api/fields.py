"""Defines the base models, and the field types that accept values as people type them."""

import json
import re
from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

Json = dict[str, Any]
# This is an object's namespace and name.
Key = tuple[str, str]
_T = TypeVar("_T")

ANY_SCHEMA = WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})
_UNITS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|[wdhms]) ?"
_LONGEST_DURATION = timedelta(days=3660)


# This is false while a pinned definition is read. It was checked when it was pinned, perhaps by an older release.
VALIDATING = ContextVar("validating", default=True)


def _while_validating(check: Callable[[Any], object]) -> Callable[[Any], Any]:
    def validate(value: Any) -> Any:
        if VALIDATING.get():
            check(value)
        return value

    return validate


def value_check(check: Callable[[Any], object]) -> AfterValidator:
    """Makes a type's check from a function that raises ValueError."""
    return AfterValidator(_while_validating(check))


def field_check(*fields: str) -> Callable[[Any], Any]:
    """Makes a static method that raises ValueError the check of these fields."""
    return lambda check: field_validator(*fields)(staticmethod(_while_validating(check)))


def model_check(check: Callable[[Any], None]) -> Any:
    """Makes a method that raises ValueError a check of its whole model."""
    return model_validator(mode="after")(_while_validating(check))


class Spec(BaseModel):
    """Users write these. They are as strict about types as the API server, so lint and a cluster agree."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_unset(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Status(BaseModel):
    """The controller writes these."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True, defer_build=True)

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def compact_json(value: Any) -> str:
    return _COMPACT.encode(value)


def parse_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = str(value).strip()
    if text == "0":
        return timedelta(0)
    if re.fullmatch(r"[\d.]+", text):
        raise ValueError(f"{text} has no unit; write {text}s for seconds or {text}m for minutes")
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,6}}", text):
        raise ValueError(f"{text!r} is not a duration; write it like 30s, 5m, 1h30m or 2d")
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_DURATION_PART, text))
    if seconds > _LONGEST_DURATION.total_seconds():
        raise ValueError(f"{text} is longer than ten years")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    rest, parts = round(duration.total_seconds() * 1000), []
    for unit in ("d", "h", "m", "s", "ms"):
        amount, rest = divmod(rest, round(_UNITS[unit] * 1000))
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts) or "0s"


def _positive(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("must be longer than zero")
    return duration


def _scalar_as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


def _as_a_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value == "" else [value]


def is_object_name(name: str) -> bool:
    label = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
    return len(name) <= 253 and re.fullmatch(rf"{label}(\.{label})*", name) is not None


def _object_name(name: str) -> str:
    if not is_object_name(name):
        raise ValueError(f"{name!r} is not a Kubernetes name; use up to 253 lower-case letters, digits, '-' and '.'")
    return name


def _object_name_or_template(name: str) -> str:
    return name if "{{" in name else _object_name(name)


Duration = Annotated[timedelta, BeforeValidator(parse_duration), WithJsonSchema({"x-kubernetes-int-or-string": True})]
PositiveDuration = Annotated[Duration, value_check(_positive)]
# Text that YAML may have read as a number or a boolean.
Text = Annotated[str, BeforeValidator(_scalar_as_text), ANY_SCHEMA]
Value = Annotated[Any, WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True, "nullable": True})]
# Part of a Kubernetes object, which the API server checks when the pod is created.
Fragment = Annotated[Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]
# A list, for which its one item may stand. Empty text is the empty list, with which an heir drops what it inherits.
OneOrMore = Annotated[list[_T], BeforeValidator(_as_a_list), ANY_SCHEMA]
ObjectName = Annotated[str, value_check(_object_name)]
TemplatedName = Annotated[str, value_check(_object_name_or_template)]


def map_at(value: Any, *keys: str) -> Json:
    """Returns the map that the keys lead to, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def maps_at(owner: Json, field: str) -> list[Json]:
    """Returns the maps of a list in a user's part of a pod. The API server will refuse whatever else is there."""
    found = owner.get(field)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []
