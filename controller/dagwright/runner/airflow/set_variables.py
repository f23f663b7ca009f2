"""Writes and reads the record of a variable that a task has set. `cut-over` carries values over in the same form."""

from __future__ import annotations

import json

from dagwright.runner.naming import digest


def record_of(value: str | None, given: str | None) -> str:
    """`given` is the value that people have given the variable. A value of None deletes it."""
    return json.dumps({"value": value, "replaces": digest(given)})


def still_counts(record: str, given: str | None) -> bool:
    """What a task has set counts until someone changes the value that it replaced."""
    return bool(json.loads(record)["replaces"] == digest(given))


def value_in(record: str) -> str | None:
    value: str | None = json.loads(record)["value"]
    return value
