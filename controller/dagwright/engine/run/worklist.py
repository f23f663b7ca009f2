"""Tracks which instances may be able to move, so that a decision's cost does not grow with its run."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Any

from dagwright.engine import effort
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.path import Path


class Worklist:
    """An instance that is not listed sleeps, until an entry near it changes, its time comes, or a fact changes."""

    def __init__(self) -> None:
        self._awake: dict[Path, Instance] = {}
        self._heap: list[tuple[int, tuple[int, ...], Path]] = []
        self._next_round: dict[Path, Instance] = {}
        self._times: dict[Path, datetime] = {}
        self._timed: dict[Path, Instance] = {}
        # For each fact, these are its value when it was read, and who read it.
        self._values: dict[Hashable, Any] = {}
        self._readers: defaultdict[Hashable, dict[Path, Instance]] = defaultdict(dict)
        self._read_by: defaultdict[Path, list[Hashable]] = defaultdict(list)
        # This is true while a round of work has been begun and not finished.
        self.is_mid_round = False

    def add(self, instance: Instance, *, ending: bool) -> None:
        """Lists it upstream first. A group or a `forEach` that is `ending` comes after all that is within it."""
        if instance.path not in self._awake:
            self._awake[instance.path] = instance
            step = instance.node.steps[3 - instance.is_item if ending else instance.is_item]
            heapq.heappush(self._heap, (step, instance.indexes, instance.path))

    def pop(self) -> Instance | None:
        """Takes the next one off the list. It has to ask again for whatever should wake it."""
        while self._heap:
            if instance := self._awake.get(heapq.heappop(self._heap)[2]):
                self.forget(instance.path)
                return instance
        return None

    def forget(self, path: Path) -> None:
        for listed in (self._awake, self._next_round, self._times, self._timed):
            listed.pop(path, None)
        for key in self._read_by.pop(path, ()):
            if (readers := self._readers.get(key)) and readers.pop(path, None) and not readers:
                del self._readers[key], self._values[key]

    def add_next_round(self, instance: Instance) -> None:
        self._next_round[instance.path] = instance

    def add_at(self, instance: Instance, moment: datetime) -> None:
        self._times[instance.path] = min(moment, self._times.get(instance.path, moment))
        self._timed[instance.path] = instance

    def add_on_change(self, instance: Instance, key: Hashable, value: Any) -> None:
        if key in self._values and self._values[key] is not value and self._values[key] != value:
            self._next_round |= self._readers.pop(key)
        self._values[key], self._readers[key][instance.path] = value, instance
        self._read_by[instance.path].append(key)

    @property
    def next_time(self) -> datetime | None:
        return min(self._times.values(), default=None)

    @property
    def facts_read(self) -> list[Any]:
        return list(self._values)

    def due(self, now: datetime, look_up: Callable[[Any], Any]) -> list[Instance]:
        """Returns those that are to be woken at the start of a round."""
        effort.spend(len(self._values))
        found = dict(self._next_round)
        if (soonest := self.next_time) and soonest <= now:
            found |= {path: self._timed[path] for path, moment in self._times.items() if moment <= now}
        for key, value in self._values.items():
            if (current := look_up(key)) is not value and current != value:
                found |= self._readers[key]
        return list(found.values())
