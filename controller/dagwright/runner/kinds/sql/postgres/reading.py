"""Turns PostgreSQL's values into JSON data that binds as the same value again."""

import json
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.array import ArrayLoader
from psycopg.types.string import ByteaLoader, TextLoader

from dagwright.runner.kinds.sql.database import iso_time
from dagwright.runner.protocol import TaskError, encode_output

JSON_TYPES = ("json", "jsonb")
_READ_BY_THE_DRIVER = ("bool", "int2", "int4", "int8", "oid")


def _exact_float(text: str) -> float:
    if Decimal(repr(number := float(text))) != Decimal(text):
        raise ValueError("a float would round it")
    return number


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a map would lose a member")
    return members


def _document(text: str) -> Any:
    """Returns a JSON document as data, or as its text where the data would be written back as something else."""
    try:
        value = json.loads(text, parse_float=_exact_float, object_pairs_hook=_distinct_keys)
        # It has to fit in an output, within a list of rows, a row and an array.
        encode_output([[[value]]], any_size=True)
    except (ValueError, ArithmeticError, RecursionError, TaskError):
        return text
    return text if value is None or isinstance(value, str) else value


def _float(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else str(number)


def _from_text(convert: Callable[[str], Any]) -> type[Loader]:
    class Converting(TextLoader):
        def load(self, data: Buffer) -> Any:
            return convert(str(super().load(data)))

    return Converting


class _Bytes(ByteaLoader):
    def load(self, data: Buffer) -> Any:
        return "\\x" + super().load(bytes(data)).hex()


def _array(element: int, separator: str, *, of_documents: bool) -> type[Loader]:
    class Array(ArrayLoader):
        base_oid, delimiter = element, separator.encode()

        def load(self, data: Buffer) -> Any:
            # A list cannot say where an array's index starts, nor tell a dimension from a document that is a list.
            if bytes(data[:2]).startswith((b"[", b"{{") if of_documents else b"["):
                return TextLoader(0, self.connection).load(data)
            return super().load(data)

    return Array


def register_loaders(connection: psycopg.Connection[Any]) -> None:
    """Makes every value the server's own text, apart from those that JSON has a type for."""
    loaders: dict[str, type[Loader]] = {"bytea": _Bytes}
    loaders |= dict.fromkeys(JSON_TYPES, _from_text(_document))
    loaders |= dict.fromkeys(("float4", "float8"), _from_text(_float))
    loaders |= dict.fromkeys(("time", "timetz", "timestamp", "timestamptz"), _from_text(iso_time))
    for info in connection.adapters.types:
        if info.name not in _READ_BY_THE_DRIVER:
            connection.adapters.register_loader(info.oid, loaders.get(info.name, TextLoader))
        if info.array_oid:
            array = _array(info.oid, info.delimiter, of_documents=info.name in JSON_TYPES)
            connection.adapters.register_loader(info.array_oid, array)
