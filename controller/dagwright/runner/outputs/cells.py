"""Writes single values of a pandas table as JSON that keeps their types.

That is for what has no Arrow type: names, and columns of Python objects of more than one type.
"""

from __future__ import annotations

import base64
import datetime as dt
import importlib
import math
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from dagwright.runner.outputs.arrow_tables import Unfit

_MICROSECOND = dt.timedelta(microseconds=1)


def zone_name(zone: Any) -> Any:
    library = type(zone).__module__.partition(".")[0]
    if zone is None:
        return None
    if isinstance(zone, ZoneInfo) and zone.key:
        return ["zoneinfo", zone.key]
    if library == "pytz" and zone.zone:
        return ["pytz", zone.zone]
    if library == "dateutil" and (name := getattr(zone, "_filename", "").partition("zoneinfo/")[2]):
        return ["dateutil", name]
    if (offset := zone.utcoffset(None)) is not None:
        return ["offset", offset // _MICROSECOND]
    raise Unfit(f"the time zone {zone!r}, which has no name; use zoneinfo.ZoneInfo")


def zone_of(name: Any) -> Any:
    if name is None:
        return None
    if name[0] == "offset":
        return dt.timezone(name[1] * _MICROSECOND)
    if name[0] == "pytz":
        return importlib.import_module("pytz").timezone(name[1])
    return ZoneInfo(name[1]) if name[0] == "zoneinfo" else importlib.import_module("dateutil.tz").gettz(name[1])


def _moment(value: Any) -> Any:
    return [value.replace(tzinfo=None).isoformat(), zone_name(value.tzinfo), value.fold]


def _datetime(text: str, zone: Any, fold: int, is_dst: bool) -> dt.datetime:
    plain, place = dt.datetime.fromisoformat(text), zone_of(zone)
    localize: Callable[..., dt.datetime] | None = getattr(place, "localize", None)
    return localize(plain, is_dst) if localize else plain.replace(tzinfo=place, fold=fold)


def _each(values: Any) -> list[Any]:
    return [*map(written, values)]


@cache
def _codecs() -> dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]]:
    """Returns how to write and how to read each type."""
    numpy, pandas = importlib.import_module("numpy"), importlib.import_module("pandas")

    def array_of(given: Any) -> Any:
        found = numpy.empty(len(given[2]), given[0])
        for position, each in enumerate(given[2]):
            found[position] = read(each)
        return found.reshape(given[1])

    def array_parts(array: Any) -> Any:
        if array.dtype.kind not in "biufUOmM":
            raise Unfit(f"an array of {array.dtype}")
        return [array.dtype.str, array.shape, _each(array.flat if array.dtype.kind in "mM" else array.ravel().tolist())]

    def timestamp(given: Any) -> Any:
        moment = pandas.Timestamp(read(given[0]))
        return moment.tz_localize("UTC").tz_convert(zone_of(given[1])) if given[1] else moment

    times = (lambda v: [v.dtype.str, int(v.view("i8"))], lambda v: numpy.int64(v[1]).view(v[0]))
    numbers = (
        "bool_",
        "float16",
        "float32",
        "float64",
        "str_",
        *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
    )
    return {
        float: (repr, float),
        bytes: (lambda v: base64.b64encode(v).decode(), base64.b64decode),
        tuple: (_each, lambda v: tuple(map(read, v))),
        set: (_each, lambda v: set(map(read, v))),
        dict: (lambda v: [*map(_each, v.items())], lambda v: {read(key): read(each) for key, each in v}),
        Decimal: (str, Decimal),
        UUID: (str, UUID),
        dt.date: (str, dt.date.fromisoformat),
        dt.time: (_moment, lambda v: dt.time.fromisoformat(v[0]).replace(tzinfo=zone_of(v[1]), fold=v[2])),
        dt.datetime: (lambda v: [*_moment(v), bool(v.dst())], lambda v: _datetime(*v)),
        dt.timedelta: (lambda v: v // _MICROSECOND, lambda v: v * _MICROSECOND),
        type(pandas.NA): (lambda _: None, lambda _: pandas.NA),
        type(pandas.NaT): (lambda _: None, lambda _: pandas.NaT),
        pandas.Timestamp: (lambda v: [written(v.asm8), zone_name(v.tzinfo)], timestamp),
        pandas.Timedelta: (lambda v: written(v.asm8), lambda v: pandas.Timedelta(read(v))),
        pandas.Period: (lambda v: [v.ordinal, v.freqstr], lambda v: pandas.Period(ordinal=v[0], freq=v[1])),
        pandas.Interval: (lambda v: _each([v.left, v.right, v.closed]), lambda v: pandas.Interval(*map(read, v))),
        numpy.ndarray: (array_parts, array_of),
        numpy.datetime64: times,
        numpy.timedelta64: times,
        **{(kind := getattr(numpy, name)): (lambda v: written(v.item()), _made_by(kind)) for name in numbers},
    }


def _made_by(kind: type) -> Callable[[Any], Any]:
    return lambda given: kind(read(given))


def _tag(kind: type) -> str:
    # NumPy 1 has an underscore in the names that Python has too.
    return "numpy." * (kind.__module__ == "numpy") + kind.__name__.rstrip("_")


@cache
def _readers() -> dict[str, Callable[[Any], Any]]:
    return {_tag(kind): reader for kind, (_, reader) in _codecs().items()}


def written(value: Any) -> Any:
    """Returns JSON in which each map is a type's name and a value of that type. Raises Unfit."""
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return _each(value)
    if kind not in _codecs():
        raise Unfit(f"a {kind.__name__}; convert it to text, a number, a list or a dict")
    return {_tag(kind): _codecs()[kind][0](value)}


def read(given: Any) -> Any:
    if isinstance(given, dict):
        [(tag, value)] = given.items()
        return _readers()[tag](value)
    return [*map(read, given)] if isinstance(given, list) else given
