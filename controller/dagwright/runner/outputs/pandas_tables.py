"""Writes a pandas DataFrame or Series with its labels, and reads it back, with no second copy of it in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from dagwright.runner.outputs import cells
from dagwright.runner.outputs.arrow_tables import Column, File, Unfit, arrow, distinct, packed, unpacked, write_columns
from dagwright.runner.outputs.checking import Check
from dagwright.runner.outputs.pandas_columns import (
    About,
    Rows,
    as_index,
    coded,
    decoded,
    encoded,
    index_parts,
    numpy,
    pandas,
    restored,
)

# pandas warns when a column is added to a frame that has over a hundred arrays, and a copy of a frame has only a few.
_MANY_COLUMNS, _SMALL_BYTES = 50, 64 << 20
_OF_A_RANGE = ("kind", "name", "start", "stop", "step")


@contextlib.contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except Unfit as cause:
        raise Unfit(f"{what} has {cause}") from None
    except UnicodeEncodeError:
        raise Unfit(f"{what} has text that is not Unicode, such as half of a surrogate pair") from None


def _column(label: Any, what: str, rows: Rows) -> Column:
    def named_rows(start: int, stop: int) -> Any:
        with _naming(what):
            return rows(start, stop)

    return Column(str(label).encode(errors="replace").decode().replace("\0", " "), named_rows)


def _axis(index: Any, what: str) -> tuple[About, list[Column]]:
    """Returns the description of the index or of the columns' labels, and a column for each level."""
    with _naming(what):
        if isinstance(index, pandas().MultiIndex):
            found = [*map(coded, index.codes, index.levels)]
            about: About = {"multi": [each for each, _ in found], "names": cells.written(list(index.names))}
        else:
            found = [index_parts(index)]
            about = found[0][0]
    levels = [] if "range" in about else zip(index.names, found)
    return about, [_column("index" if name is None else name, what, rows) for name, (_, rows) in levels]


def _axis_from(about: About, levels: list[Any]) -> Any:
    if "multi" not in about:
        return as_index(about, restored(about["values"], levels[0]) if levels else None)
    codes, choices = zip(*map(decoded, about["multi"], levels))
    return pandas().MultiIndex(choices, codes, names=cells.read(about["names"]), verify_integrity=False)


def _as_pandas_describes(about: About, fields: list[str], index_names: list[Any]) -> About:
    """Returns the metadata by which `pandas.read_parquet` restores the index, periods and nullable numbers."""
    count, index = len(about["columns"]), about["index"]
    described = [*about["columns"], *([{}] * len(index["multi"]) if "multi" in index else [index["values"]])]
    dtypes = [each["dtype"] if each.get("is") in ("masked", "period") else "object" for each in described]
    # It gives those dtypes only to columns, so such an index is left as one.
    levels = fields[count:] if set(dtypes[count:]) == {"object"} else []
    unnamed = {field for field, name in zip(levels, index_names) if name is None}
    columns = [
        {"name": None if field in unnamed else field, "field_name": field, "pandas_type": "object", "numpy_type": dtype}
        for field, dtype in zip(fields, dtypes)
    ]
    if "range" in index:
        name = None if index_names[0] is None else str(index_names[0])
        return {"columns": columns, "index_columns": [dict(zip(_OF_A_RANGE, ["range", name, *index["range"]]))]}
    return {"columns": columns, "index_columns": levels}


def write(table: Any, path: str, check: Check) -> None:
    is_series = isinstance(table, pandas().Series)
    with _naming("its name or its attrs"):
        about = {"attrs": cells.written(table.attrs), "name": cells.written([table.name]) if is_series else None}
    about["duplicates"], about["columns"], columns = table.flags.allows_duplicate_labels, [], []
    for position, label in enumerate([table.name] if is_series else table.columns):
        with _naming(what := f"the column {label!r}"):
            described, rows = encoded(table if is_series else table.iloc[:, position])
        about["columns"].append(described)
        columns.append(_column(label, what, rows))
    if not is_series:
        about["labels"], levels = _axis(table.columns, "the list of columns")
        about["levels"] = [packed(each.rows(0, len(table.columns))) for each in levels]
    about["index"], levels = _axis(table.index, "the index")
    check.text(repr([table.attrs, [axis.names for axis in table.axes]]))
    usual = _as_pandas_describes(about, distinct(each.name for each in columns + levels), table.index.names)
    write_columns(columns + levels, len(table), about, path, check, pandas=usual)


def _arrays(file: File) -> tuple[list[Any], list[Any]]:
    """Returns the array of each column, and the ChunkedArray of each level of the index."""
    described, at = file.about["columns"], 0
    plain = {n: numpy().empty(file.length, each["dtype"]) for n, each in enumerate(described) if each["is"] == "numpy"}
    chunks: list[Any] = [[] for _ in file.empties]
    for group in file.groups():
        for number, values in enumerate(group):
            if number in plain:
                plain[number][at : at + len(values)] = values.to_numpy()
            else:
                chunks[number] += values.chunks
        at += len(group[0]) if group else 0

    def taken(number: int) -> Any:
        values, chunks[number] = arrow().chunked_array(chunks[number] or [file.empties[number]]), None
        return values

    def array(number: int) -> Any:
        found = restored(described[number], taken(number))
        arrow().default_memory_pool().release_unused()
        return found

    arrays = [plain[number] if number in plain else array(number) for number in range(len(described))]
    return arrays, [*map(taken, range(len(described), len(chunks)))]


def read(path: str) -> Any:
    if "columns" not in (about := (file := File(path)).about or {}):
        return file.parquet.read().to_pandas().copy()
    pd, (arrays, levels) = pandas(), _arrays(file)
    columns = [pd.Series(each, dtype=each.dtype, copy=False) for each in arrays]
    if about["name"]:
        table = columns[0]
        [table.name] = cells.read(about["name"])
    else:
        table = pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(file.length), copy=False)
        if len(columns) > _MANY_COLUMNS and sum(each.nbytes for each in arrays) < _SMALL_BYTES:
            table = table.copy()
        table.columns = _axis_from(about["labels"], [arrow().chunked_array([unpacked(e)]) for e in about["levels"]])
    table.index, table.attrs = _axis_from(about["index"], levels), cells.read(about["attrs"])
    table.flags.allows_duplicate_labels = about["duplicates"]
    return table
