"""Writes Arrow columns to Parquet a few rows at a time, and gives them back with the types that they had.

Parquet alone would change some, such as a time in seconds or the order of a dictionary. So the file's metadata keeps
those. Any other program can still read it as a plain table.
"""

from __future__ import annotations

import base64
import importlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dagwright.runner.outputs.checking import Check

SAMPLE_ROWS = 8
_KEY = b"dagwright"
_GROUP_BYTES = 32 << 20
_GROUP_ROWS = 1 << 20
_FEWEST_GROUP_ROWS = 64
_CHECKED_BYTES = 1 << 20


class Unfit(Exception):
    """Says what about a table would not come back the same."""


class Column(NamedTuple):
    name: str
    # This returns the rows from one position up to another as an array. All have the same type and dictionary.
    rows: Callable[[int, int], Any]


def arrow(within: str = "") -> Any:
    return importlib.import_module(f"pyarrow{within}")


def whole(array: Any) -> Any:
    if not hasattr(array, "chunks"):
        return array
    return (
        array.chunk(0)
        if array.num_chunks == 1
        else arrow().concat_arrays(array.chunks or [arrow().nulls(0, array.type)])
    )


def packed(array: Any) -> str:
    """Returns a small array as text for the file's metadata."""
    batch, sink = arrow().record_batch([whole(array)], ["values"]), arrow().BufferOutputStream()
    with arrow().ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return base64.b64encode(sink.getvalue()).decode()


def unpacked(text: str) -> Any:
    return arrow().ipc.open_stream(base64.b64decode(text)).read_next_batch().column(0)


def column_of(name: str, values: Any) -> Column:
    """Takes a ChunkedArray."""
    if arrow().types.is_dictionary(values.type) and values.num_chunks > 1:
        values = values.unify_dictionaries()
    if arrow().types.is_date64(values.type) and not values.equals(values.cast("date32", safe=False).cast("date64")):
        raise Unfit(f"{f'the column {name!r} has ' * bool(name)}a date64 with a time of day; make it a timestamp")
    values = arrow().chunked_array([each for each in values.chunks if len(each)] or values.chunks[:1], values.type)
    return Column(name, lambda start, stop: values.slice(start, stop - start))


def _is_dictionary(array: Any) -> bool:
    return bool(arrow().types.is_dictionary(array.type))


def _decoded(array: Any) -> Any:
    return array.dictionary.take(array.indices) if _is_dictionary(array) else array


def _stored(values: Any) -> Any:
    return arrow().chunked_array([*map(_decoded, getattr(values, "chunks", None) or [whole(values)])])


def _restored(values: Any, empty: Any) -> Any:
    """Takes a column as Parquet gave it, and an array with no rows that has its type and its dictionary."""
    if not _is_dictionary(empty):
        return values if values.type == empty.type else values.cast(empty.type)
    values = values.cast(empty.type.value_type)
    codes = arrow(".compute").index_in(values, value_set=empty.dictionary, skip_nulls=True).cast(empty.type.index_type)
    encode = arrow().DictionaryArray.from_arrays
    chunks = [encode(each, empty.dictionary, ordered=empty.type.ordered) for each in codes.chunks]
    return arrow().chunked_array(chunks, empty.type)


def _check_type(name: str, sample: Any) -> None:
    """Tries a column's type on a few rows."""
    try:
        arrow(".parquet").write_table(arrow().table([_stored(sample)], ["x"]), sink := arrow().BufferOutputStream())
        back = _restored(arrow(".parquet").ParquetFile(sink.getvalue()).read().column(0), sample)
        is_fit = len(back) == len(sample) and "dictionary<" not in str(_stored(sample).type)
    except arrow().ArrowException:
        is_fit = False
    if not is_fit:
        raise Unfit(f"the column {name!r} is of the type {sample.type}")


def _check_text(values: Any, check: Check) -> None:
    types = arrow().types
    if check and not (types.is_primitive(values.type) or types.is_decimal(values.type) or _is_dictionary(values)):
        step = max(1, min(50_000, _CHECKED_BYTES * len(values) // (values.nbytes or 1)))
        for start in range(0, len(values), step):
            check.text(repr(values.slice(start, step).to_pylist()))


def distinct(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for position, name in enumerate(names):
        while name in found:
            name += f"_{position}"
        found[name] = None
    return list(found)


def write_columns(columns: list[Column], length: int, about: Any, path: str, check: Check, **for_others: Any) -> None:
    """`about` is any JSON to keep with them. So is each of `for_others`, which another program reads by its name."""
    samples, tried = [whole(each.rows(0, min(length, SAMPLE_ROWS))) for each in columns], set()
    for column, sample in zip(columns, samples):
        if sample.type not in tried:
            _check_type(column.name, sample)
            tried.add(sample.type)
    dictionaries = [each.dictionary for each in samples if _is_dictionary(each)]
    for dictionary in dictionaries:
        _check_text(dictionary, check)
    check.text(repr(names := distinct(each.name for each in columns)))
    ours = {"about": about, "length": length, "columns": [packed(each.slice(0, 0)) for each in samples]}
    metadata = {_KEY: json.dumps(ours)} | {key.encode(): json.dumps(each) for key, each in for_others.items()}
    schema = arrow().schema(zip(names, (_stored(each).type for each in samples)), metadata)
    repetitive = [each.name for each in schema if not arrow().types.is_primitive(each.type)]
    options = {"compression": "snappy", "write_statistics": False, "use_dictionary": repetitive}
    with arrow(".parquet").ParquetWriter(path, schema, **options) as writer:
        # Each group's rows are looked up in the whole of a dictionary when they are read.
        start, fewest = 0, max([_FEWEST_GROUP_ROWS, *map(len, dictionaries)])
        step = max(fewest, 4096)
        while columns and start < length:
            arrays = [each.rows(start, min(start + step, length)) for each in columns]
            for array in arrays:
                _check_text(array, check)
            writer.write_table(group := arrow().Table.from_arrays([*map(_stored, arrays)], schema=schema), step)
            start, step = start + step, max(fewest, min(_GROUP_ROWS, _GROUP_BYTES * step // (group.nbytes or 1)))


class File:
    """Reads what `write_columns` wrote. `about` is None for a Parquet file from elsewhere, as `--mock` can give."""

    def __init__(self, path: str) -> None:
        self.parquet = arrow(".parquet").ParquetFile(path, thrift_string_size_limit=2**31 - 1)
        ours = json.loads((self.parquet.schema_arrow.metadata or {}).get(_KEY, "{}"))
        self.about, self.length = ours.get("about"), ours.get("length", 0)
        # Each has no rows, and the type and the dictionary of its column.
        self.empties = [*map(unpacked, ours.get("columns", ()))]

    def groups(self) -> Iterator[list[Any]]:
        """Yields a ChunkedArray of each column, for some rows at a time."""
        for number in range(self.parquet.num_row_groups):
            yield [*map(_restored, self.parquet.read_row_group(number).columns, self.empties)]


def write(table: Any, path: str, check: Check) -> None:
    check.text(repr([table.schema.metadata, *(each.metadata for each in table.schema)]))
    about = {"schema": base64.b64encode(table.schema.serialize()).decode()}
    write_columns([*map(column_of, table.column_names, table.columns)], table.num_rows, about, path, check)


def read(path: str) -> Any:
    if "schema" not in ((file := File(path)).about or {}):
        return file.parquet.read()
    schema = arrow().ipc.read_schema(arrow().py_buffer(base64.b64decode(file.about["schema"])))
    if not file.empties:
        return arrow().table([arrow().nulls(file.length)], ["x"], metadata=schema.metadata).select([])
    chunks: list[list[Any]] = [[] for _ in file.empties]
    for group in file.groups():
        for found, values in zip(chunks, group):
            found += values.chunks
    columns = [arrow().chunked_array(found or [empty]) for found, empty in zip(chunks, file.empties)]
    return arrow().Table.from_arrays(columns, schema=schema)
