"""Says which values count as true. The runner and the controller must agree on that for a sensor."""

from __future__ import annotations

import re
from typing import Any

_FALSE = r"(?i)|false|null|\[\]|\{\}|[+-]?(0+(\.0*)?|\.0+)(e[+-]\d+)?"


def is_true(value: Any) -> bool:
    """Returns whether a value counts as true.

    Text such as "false" or "0.00" does not, because a ConfigMap, a script's `echo` and a SQL decimal give only text.
    """
    return not re.fullmatch(_FALSE, value.strip()) if isinstance(value, str) else bool(value)


def first_column(output: Any) -> list[Any]:
    # A mock can give an output that is not a list of rows.
    rows = output if isinstance(output, list) else [output]
    return [next(iter(row.values()), None) if isinstance(row, dict) else row for row in rows]


def first_cell(output: Any) -> Any:
    return next(iter(first_column(output)), None)


def check_passes(reads: str, output: Any) -> bool:
    """Judges a sensor's check that has succeeded, by its whole "output" or by its "first cell"."""
    return is_true(first_cell(output) if reads == "first cell" else output)
