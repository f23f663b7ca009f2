"""Turns the values of a pandas column or index into Arrow arrays, and back, by their dtype.

pandas' own way guesses: it changes None, NaN, lists, categories and zones. Here each dtype has its rule, which goes in
the file as a description, and a dtype with no rule is refused.
"""

from __future__ import annotations

import datetime as dt
import importlib
import json
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any
from uuid import UUID

from dagwright.runner.outputs import cells
from dagwright.runner.outputs.arrow_tables import Unfit, arrow, column_of, distinct, packed, unpacked, whole

About = dict[str, Any]
Rows = Callable[[int, int], Any]

_OF_OBJECTS = {str: "large_string", bytes: "large_binary", bool: "bool_", dt.date: "date32"}
_MOST_DIGITS = 38
# These write an object as text, and read it.
_TEXTS: dict[str, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    "Decimal": (str, Decimal),
    "UUID": (str, UUID),
    "JSON": (json.JSONEncoder(ensure_ascii=False).encode, json.loads),
}


def pandas() -> Any:
    return importlib.import_module("pandas")


def numpy() -> Any:
    return importlib.import_module("numpy")


def _type_of_objects(present: Any) -> Any:
    """Returns the Arrow type that holds these objects exactly, or None."""
    kinds = set(map(type, present))
    if kinds == {int} and min(present) >= -(2**63) and max(present) < 2**63:
        return arrow().int64()
    if kinds == {Decimal} and all(each.is_finite() and (each or not each.is_signed()) for each in present):
        scale, *others = {-each.as_tuple().exponent for each in present}
        fits = (
            not others and 0 <= scale < _MOST_DIGITS and max(each.adjusted() for each in present) + scale < _MOST_DIGITS
        )
        return arrow().decimal128(_MOST_DIGITS, scale) if fits else None
    kind = kinds.pop() if len(kinds) == 1 else None
    return getattr(arrow(), _OF_OBJECTS[kind])() if kind in _OF_OBJECTS else None


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(each) for key, each in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))


def _form_as_text(present: Any) -> str | None:
    """Returns the name of a usual way to write all these objects as text, if one gives them back exactly."""
    if (kinds := set(map(type, present))) in ({Decimal}, {UUID}):
        return kinds.pop().__name__
    return "JSON" if all(map(_is_json, present)) else None


def _of_objects(values: Any) -> tuple[About, Rows]:
    # pandas takes a Decimal that is not a number for a missing value too.
    absent = pandas().isna(values)
    ways = set(map(type, missing := values[absent]))
    if len(ways) <= 1 and not ways & {Decimal, numpy().datetime64}:
        about = {"is": "objects", "missing": cells.written(missing[0] if ways else None)}
        if exact := _type_of_objects(present := values[~absent]):
            return about, lambda start, stop: arrow().array(values[start:stop], exact, mask=absent[start:stop])
        if form := _form_as_text(present):
            as_text, text = _TEXTS[form][0], arrow().large_string()
            return about | {"as": form}, lambda start, stop: arrow().array(
                [None if gap else as_text(each) for each, gap in zip(values[start:stop], absent[start:stop])], text
            )

    def rows(start: int, stop: int) -> Any:
        texts = [json.dumps(cells.written(each), ensure_ascii=False) for each in values[start:stop]]
        return arrow().array(texts, arrow().large_string())

    return {"is": "cells"}, rows


def coded(codes: Any, choices: Any) -> tuple[About, Rows]:
    """Takes the codes of a categorical or of a level, and the Index that they point into."""
    about, rows = index_parts(choices)
    shown = whole(rows(0, len(choices)))
    is_flat = arrow().types.is_primitive(shown.type) or arrow().types.is_large_string(shown.type)
    if not is_flat or about["values"]["is"] == "period":
        # The file has what people can read, and not the codes.
        about["packed"], shown = packed(shown), arrow().array(distinct(map(str, choices)), arrow().large_string())
    encode = arrow().DictionaryArray.from_arrays
    return about, lambda start, stop: encode(arrow().array(codes[start:stop], mask=codes[start:stop] < 0), shown)


def decoded(about: About, values: Any) -> tuple[Any, Any]:
    """Undoes `coded`."""
    shown = values.chunk(0).dictionary
    codes = numpy().concatenate([each.indices.fill_null(-1).to_numpy() for each in values.chunks])
    choices = arrow().chunked_array([unpacked(about["packed"]) if "packed" in about else shown])
    return codes, as_index(about, restored(about["values"], choices))


def _of_times(values: Any) -> Rows:
    return lambda start, stop: arrow().array(values[start:stop], from_pandas=True)


def _as_arrow_names(zone: Any) -> str:
    """Takes what `cells.zone_name` returned."""
    if zone[0] != "offset":
        return str(zone[1])
    minutes, rest = divmod(abs(zone[1]), 60_000_000)
    return "UTC" if rest or not minutes else f"{'-' if zone[1] < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"


def encoded(holder: Any) -> tuple[About, Rows]:
    """Takes a Series or an Index. Returns its description, and a function that gives its rows. Raises Unfit."""
    pd, dtype, values = pandas(), holder.dtype, holder.array
    if isinstance(dtype, numpy().dtype):
        plain = numpy().asarray(values)
        if dtype.kind == "O":
            return _of_objects(plain)
        if dtype.kind in "mM" and dtype.isnative:
            return {"is": "numpy", "dtype": dtype.name}, _of_times(plain)
        if dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8:
            return {"is": "numpy", "dtype": dtype.name}, lambda start, stop: arrow().array(plain[start:stop])
    if isinstance(dtype, pd.DatetimeTZDtype):
        unit = getattr(dtype, "unit", "ns")
        zone, rows = cells.zone_name(dtype.tz), _of_times(values.asi8.view(f"M8[{unit}]"))
        zoned = arrow().timestamp(unit, _as_arrow_names(zone))
        return {"is": "zoned", "zone": zone}, lambda start, stop: rows(start, stop).cast(zoned)
    if isinstance(dtype, pd.CategoricalDtype):
        about, rows = coded(values.codes, dtype.categories)
        return {"is": "categorical", "ordered": bool(dtype.ordered), "categories": about}, rows
    if isinstance(dtype, pd.StringDtype):
        about = {"is": "string", "storage": dtype.storage, "nan": dtype.na_value is not pd.NA}
        return about, lambda start, stop: arrow().array(values[start:stop]).cast(arrow().large_string())
    if isinstance(dtype, getattr(pd, "ArrowDtype", ())):
        return {"is": "arrow"}, column_of("", values.__arrow_array__()).rows
    if isinstance(values, (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)):
        return {"is": "masked", "dtype": dtype.name}, lambda start, stop: arrow().array(values[start:stop])
    if isinstance(dtype, pd.PeriodDtype):
        return {"is": "period", "dtype": dtype.name}, lambda start, stop: arrow().array(values.asi8[start:stop])
    if isinstance(dtype, pd.IntervalDtype):
        (about, left), (_, right), pair = encoded(values.left), encoded(values.right), arrow().StructArray.from_arrays
        about = {"is": "interval", "closed": values.closed, "ends": about}
        return about, lambda start, stop: pair([left(start, stop), right(start, stop)], ["left", "right"])
    raise Unfit(f"the dtype {dtype}")


def _as_objects(about: About, values: Any) -> Any:
    found, at = numpy().empty(len(values), object), 0
    missing = cells.read(about.get("missing"))
    for chunk in values.chunks:
        for each in chunk.to_pylist():
            if about["is"] == "cells":
                found[at] = cells.read(json.loads(each))
            elif each is None:
                found[at] = missing
            else:
                found[at] = _TEXTS[about["as"]][1](each) if "as" in about else each
            at += 1
    return found


def _as_numpy(values: Any) -> Any:
    """The array is a copy, as one that shares Arrow's memory cannot be changed."""
    return numpy().concatenate([each.to_numpy(zero_copy_only=False) for each in values.chunks])


def restored(about: About, values: Any) -> Any:
    """Undoes `encoded`. It takes a ChunkedArray of one chunk or more, and returns an array of NumPy or pandas."""
    pd, kind = pandas(), about["is"]
    if kind in ("objects", "cells"):
        return _as_objects(about, values)
    if kind == "numpy":
        return _as_numpy(values)
    if kind == "zoned":
        return pd.DatetimeIndex(_as_numpy(values)).tz_localize("UTC").tz_convert(cells.zone_of(about["zone"])).array
    if kind == "categorical":
        codes, categories = decoded(about["categories"], values)
        return pd.Categorical.from_codes(codes, dtype=pd.CategoricalDtype(categories, about["ordered"]))
    if kind == "string":
        dtype = pd.StringDtype(about["storage"], **{"na_value": float("nan")} if about["nan"] else {})
        is_old = about["storage"] == "pyarrow" and arrow().array(pd.array([""], dtype)).type != values.type
        # Before pandas 2.2, it must be Arrow's smaller type of text.
        return dtype.__from_arrow__(values.cast(arrow().string()) if is_old else values)
    if kind == "arrow":
        return pd.arrays.ArrowExtensionArray(values)
    if kind == "masked" and about["dtype"].startswith("Float"):
        # pandas' own way would turn NaN into NA.
        return pd.arrays.FloatingArray(_as_numpy(values), whole(values.is_null()).to_numpy(zero_copy_only=False))
    if kind == "masked":
        return pd.api.types.pandas_dtype(about["dtype"]).__from_arrow__(values).copy()
    if kind == "period":
        return pd.arrays.PeriodArray(_as_numpy(values), dtype=pd.api.types.pandas_dtype(about["dtype"]))
    left, right = (restored(about["ends"], each) for each in values.flatten())
    return pd.arrays.IntervalArray.from_arrays(left, right, about["closed"], copy=True)


def index_parts(index: Any) -> tuple[About, Rows]:
    """Does what `encoded` does for an Index. A MultiIndex, which categories can be, is taken as tuples."""
    pd, frequency = pandas(), getattr(index, "freq", None)
    found = {"names": cells.written(list(index.names)), "levels": isinstance(index, pd.MultiIndex)}
    if isinstance(index, pd.RangeIndex):
        found |= {"values": {"is": "numpy"}, "range": [index.start, index.stop, index.step]}
        return found, lambda start, stop: arrow().array(numpy().asarray(index[start:stop]))
    found["values"], rows = encoded(index.to_flat_index())
    if frequency is not None and not isinstance(index, pd.PeriodIndex):
        try:
            is_named = pd.tseries.frequencies.to_offset(frequency.freqstr) == frequency
        except ValueError:
            is_named = False
        if not is_named:
            raise Unfit(f"the freq {frequency!r}, which has no name; set the index's freq to None")
        found["freq"] = frequency.freqstr
    return found, rows


def as_index(about: About, values: Any) -> Any:
    """Undoes `index_parts`, given what `restored` returned."""
    pd, names = pandas(), cells.read(about["names"])
    if "range" in about:
        return pd.RangeIndex(*about["range"], name=names[0])
    if about["levels"]:
        return pd.MultiIndex.from_tuples(list(values), names=names)
    index = pd.Index(values, dtype=values.dtype, name=names[0], tupleize_cols=False)
    return type(index)(index, freq=about["freq"]) if "freq" in about else index
