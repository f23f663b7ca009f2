"""Writes each kind of table as a Parquet file, and reads it back the same. The libraries are the task's own."""

from __future__ import annotations

import importlib
import io
from typing import Any

from dagwright.runner.outputs import PART_TYPES, arrow_tables, pandas_tables
from dagwright.runner.outputs.arrow_tables import SAMPLE_ROWS, Unfit
from dagwright.runner.outputs.checking import Check
from dagwright.runner.protocol import Fail, TaskError

_LIBRARIES = {"pandas": ("pandas", "pyarrow"), "polars": ("polars",), "arrow": ("pyarrow",)}
_CHECKED_BYTES = 1 << 20


def require(part_type: str, what: str) -> None:
    """Raises Fail if this task lacks a library for such a table."""
    for name in _LIBRARIES[part_type.partition(".")[0]]:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise Fail(
                f"{what} is {PART_TYPES[part_type]}, which needs {name} here ({error}); "
                "add it to this task's requirements or image"
            ) from None


def _polars_sample(frame: Any) -> Any:
    """Returns the first rows as they come back from Parquet, or None if they do not."""
    polars = importlib.import_module("polars")
    if polars.Object in frame.dtypes:
        return None
    try:
        frame.head(SAMPLE_ROWS).write_parquet(file := io.BytesIO())
        return polars.read_parquet(file.getvalue())
    except (polars.exceptions.PolarsError, polars.exceptions.PanicException):
        return None


def _write_polars(frame: Any, path: str, check: Check) -> None:
    def comes_back(some: Any) -> bool:
        back = _polars_sample(some)
        return back is not None and back.schema == some.schema and back.height == min(some.height, SAMPLE_ROWS)

    if not comes_back(frame):
        odd = next((each for each in frame.get_columns() if not comes_back(each.to_frame())), None)
        raise Unfit("it has no columns" if odd is None else f"the column {odd.name!r} is of the type {odd.dtype}")
    for column in frame.get_columns() if check else ():
        check.text(f"{column.name} {column.dtype}")
        if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
            step = max(1, min(50_000, _CHECKED_BYTES * len(column) // (column.estimated_size() or 1)))
            for start in range(0, len(column), step):
                check.text(repr(column.slice(start, step).to_list()))
    frame.write_parquet(path, compression="snappy", statistics=False)


def write(part_type: str, table: Any, path: str, check: Check, where: str) -> None:
    """Raises TaskError or OSError."""
    require(part_type, where)
    try:
        if part_type.startswith("polars"):
            _write_polars(table.to_frame() if part_type.endswith("Series") else table, path, check)
        else:
            (arrow_tables if part_type == "arrow" else pandas_tables).write(table, path, check)
    except Unfit as cause:
        raise Fail(f"{where} is {PART_TYPES[part_type]} that would not come back the same: {cause}") from None
    except (TaskError, OSError, MemoryError):
        raise
    except Exception as error:
        raise TaskError(f"{where} cannot be written as Parquet: {type(error).__name__}: {error}") from None


def read(part_type: str, path: str, what: str) -> Any:
    """Raises TaskError or OSError."""
    try:
        if part_type.startswith("polars"):
            frame = importlib.import_module("polars").read_parquet(path, glob=False)
            return frame.to_series() if part_type.endswith("Series") else frame
        return (arrow_tables if part_type == "arrow" else pandas_tables).read(path)
    except MemoryError:
        raise
    except Exception as error:
        raise TaskError(
            f"{what} cannot be read as {PART_TYPES[part_type]}; use the same versions of the libraries as the task "
            f"that made it: {type(error).__name__}: {error}"
        ) from None
