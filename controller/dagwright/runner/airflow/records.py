"""Writes and reads the XComs that are kept for later runs and for other DAGs.

Each instance of a task has one key in its DAG's Secret, so tasks that end together do not overwrite each other.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from dagwright.runner.naming import digest

# A Secret holds 1 MiB. The rest is room for tasks that end at the same time.
_ALL_BYTES = 700_000
_RECORD_BYTES = 64_000


class Record(NamedTuple):
    task: str
    map_index: int
    run: str
    # This is the run's logical date, as `isoformat()` gives it in UTC.
    date: str
    # These are the XComs by key, as Airflow serialises them. None stands for XComs that were too large or too old.
    xcoms: dict[str, Any] | None

    @property
    def key(self) -> str:
        return digest(self.task, self.map_index, self.date, length=20)

    @property
    def text(self) -> str:
        text = json.dumps(self)
        return text if len(text) <= _RECORD_BYTES else json.dumps(self._replace(xcoms=None))


def records_in(keys: Mapping[str, str]) -> list[Record]:
    """Returns the records of a Secret, newest first."""
    return sorted((Record(*json.loads(text)) for text in keys.values()), key=lambda each: each.date, reverse=True)


def changes_for(keys: Mapping[str, str], new: list[Record]) -> dict[str, str | None]:
    """Returns the keys to set so that the Secret has these records too. None removes a key.

    If room is short the oldest go, but the latest value of each XCom stays.
    """
    wanted = {**keys, **{each.key: each.text for each in new}}
    room, spare = _ALL_BYTES - sum(len(k) + len(v) for k, v in wanted.items()), list[Record]()
    seen: set[tuple[str, int, str]] = set()
    for record in records_in(wanted):
        held = {(record.task, record.map_index, key) for key in record.xcoms or [""]}
        spare += [record] * (held <= seen)
        seen |= held
    while room < 0 and spare:
        room += len(key := spare.pop().key) + len(wanted.pop(key))
    return {key: wanted.get(key) for key in {*keys, *wanted} if wanted.get(key) != keys.get(key)}
