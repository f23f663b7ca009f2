"""Turns the values in a DAG into JSON data."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from typing import Any


def plain(value: Any, depth: int = 0) -> Any:
    """Returns the value as JSON data. What JSON cannot hold becomes a map with the key `$`."""
    if isinstance(value, Enum):
        return plain(value.value)
    if value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, timedelta):
        return {"$": "duration", "seconds": value.total_seconds()}
    if isinstance(value, (date, time)):
        return {"$": "time", "text": value.isoformat()}
    if depth < 12 and isinstance(value, (list, tuple)):
        return [plain(each, depth + 1) for each in value]
    if depth < 12 and isinstance(value, Mapping) and all(isinstance(key, str) and key != "$" for key in value):
        return {key: plain(each, depth + 1) for key, each in value.items()}
    kind = type(value).__name__
    if kind == "PlainXComArg":
        return {"$": "xcom", "task": value.operator.task_id, "key": value.key}
    if kind == "DagParam":
        return {"$": "param", "name": value._name}
    if inspect.isfunction(value):
        code = value.__code__
        place = {"file": code.co_filename, "line": code.co_firstlineno, "name": code.co_name}
        return {"$": "function", **place, "is_closure": bool(code.co_freevars)}
    if kind.startswith("V1") and hasattr(value, "attribute_map"):
        parts = ((spelt, getattr(value, name)) for name, spelt in value.attribute_map.items())
        return {key: plain(each, depth + 1) for key, each in parts if each is not None}
    if kind == "Secret" and hasattr(value, "to_env_secret"):
        return {"$": "secret", **plain(vars(value))}
    return {"$": kind}


def references(value: Any, depth: int = 0) -> Iterator[str]:
    if hasattr(type(value), "iter_references"):
        yield from (operator.task_id for operator, _ in value.iter_references())
    elif isinstance(value, (list, tuple, set, dict)) and depth < 12:
        for each in value.values() if isinstance(value, dict) else value:
            yield from references(each, depth + 1)


def is_exact(value: Any, depth: int = 0) -> bool:
    """Returns whether `plain` keeps the type of all that lies in an argument. The argument itself may be a tuple."""
    if type(value) in (list, dict) or (type(value) is tuple and not depth):
        items = value.values() if isinstance(value, dict) else value
        return depth < 12 and all(is_exact(each, depth + 1) for each in items)
    return not isinstance(value, (Enum, list, tuple, Mapping))
