"""Gives the templated fields of an operator as JSON, so that two processes can compare them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence, Set
from datetime import date, time
from enum import Enum
from typing import Any

_DEEPEST = 20


def as_json(value: Any, depth: int = 0) -> Any:
    """Returns the value as JSON data, without what differs between processes, such as an object's address."""
    if isinstance(value, Enum):
        return as_json(value.value, depth)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (date, time)):
        return value.isoformat()
    if depth > _DEEPEST:
        return type(value).__name__
    if isinstance(value, Mapping):
        return {str(key): as_json(each, depth + 1) for key, each in value.items()}
    if isinstance(value, Set):
        return sorted((as_json(each, depth + 1) for each in value), key=str)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [as_json(each, depth + 1) for each in value]
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if spellings := getattr(type(value), "attribute_map", None):
        # This is an object of Kubernetes' client.
        parts = {spelt: getattr(value, name) for name, spelt in spellings.items()}
        return as_json({key: each for key, each in parts.items() if each is not None}, depth)
    if hasattr(type(value), "template_fields"):
        return as_json({name: getattr(value, name, None) for name in value.template_fields}, depth)
    return re.sub(r"unusual_prefix_\w+\.| at 0x[0-9a-f]+", "", str(value))


def rendered_fields(task: Any) -> dict[str, Any]:
    return {name: as_json(getattr(task, name, None)) for name in task.template_fields}
