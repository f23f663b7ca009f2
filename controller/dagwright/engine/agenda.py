"""A run's tasks with what a plan needs to know about them as a whole, so that it looks only at those that can move.

All of it follows from the tasks. It is kept from one plan to the next only so that a plan's cost does not grow with
the size of the run.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from dagwright.api.run import FINAL, PipelineRunStatus, TaskStatus
from dagwright.engine.definition.compile import Definition
from dagwright.engine.status.diff import changed_keys
from dagwright.engine.task.path import Instance, has_pod, open_in

WAITING_FOR_UPSTREAM = "WaitingForUpstream"
WAITING_FOR_SLOT = "WaitingForSlot"
ENTRY_BYTES = 10


def _inline_bytes(entry: TaskStatus) -> int:
    texts = (entry.output, *entry.for_each.outputs.values()) if entry.for_each else (entry.output,)
    return sum(len(text.encode()) + ENTRY_BYTES for text in texts if text)


class Agenda(dict[str, TaskStatus]):
    """To be changed only by setting one item."""

    def __init__(self, definition: Definition, tasks: dict[str, TaskStatus]) -> None:
        super().__init__(tasks)
        self._definition = definition
        # A status's own map with the same content, until something is set.
        self._source: dict[str, TaskStatus] | None = tasks
        self.ended = self.inline_bytes = self.stored_bytes = 0
        # Short circuits that have tripped and that still could, as the graph's bits.
        self.tripped = self.armed = 0
        self._open: set[str] = set()
        self._stored: set[str] = set()
        self._readers: Counter[str] = Counter()
        # Unfinished tasks are awake, or in line for one of the run's slots, or asleep until an upstream task ends.
        self._awake: set[str] = set()
        self._line: list[tuple[int, int, str]] = []
        self._walk: list[int] = []
        for name, entry in tasks.items():
            self._count(name, entry, 1)
            self._enter(name)

    @classmethod
    def of(cls, definition: Definition, tasks: dict[str, TaskStatus], memo: dict[Any, Any]) -> "Agenda":
        kept: Agenda | None = memo.get(cls)
        if kept is None or kept._definition is not definition or len(kept) != len(tasks):
            kept = memo[cls] = cls(definition, tasks)
        elif kept._source is not tasks:
            for name in changed_keys(kept, tasks):
                kept[name] = tasks[name]
            kept._source = tasks
        return kept

    def snapshot(self) -> dict[str, TaskStatus]:
        if self._source is None:
            self._source = self.copy()
        return self._source

    def __setitem__(self, name: str, new: TaskStatus) -> None:
        old, definition = self[name], self._definition
        self._count(name, old, -1)
        self._count(name, new, 1)
        super().__setitem__(name, new)
        self._source = None
        self._awake.discard(name)
        if self._is_in_line(name, old):
            del self._line[bisect_left(self._line, self._rank(name))]
        self._enter(name)
        if old.phase in FINAL or new.phase in FINAL:
            self._wake(definition.dependents[name])
            if definition.tasks[name].short_circuit:
                self._wake(each for each in self if definition.graph.is_upstream(name, each))

    def _count(self, name: str, entry: TaskStatus, sign: int) -> None:
        """Adds the entry to the totals, or takes it out."""
        definition, unfinished = self._definition, entry.phase not in FINAL
        self.ended += 0 if unfinished else sign
        self.inline_bytes += sign * _inline_bytes(entry)
        self.stored_bytes += sign * entry.output_bytes
        if has_pod(entry):
            self._open ^= {name}
        if entry.output_config_map or (entry.for_each and entry.for_each.stored):
            self._stored ^= {name}
        if entry.short_circuited:
            self.tripped ^= definition.graph.bit[name]
        if unfinished and definition.tasks[name].short_circuit:
            self.armed ^= definition.graph.bit[name]
        for source in definition.reads[name] if unfinished else ():
            self._readers[source] += sign
            if not self._readers[source]:
                del self._readers[source]

    def _rank(self, name: str) -> tuple[int, int, str]:
        return -self._definition.tasks[name].priority, self._definition.places[name], name

    def _is_in_line(self, name: str, entry: TaskStatus) -> bool:
        task = self._definition.tasks[name]
        return entry.reason == WAITING_FOR_SLOT and not (entry.attempt or task.pool or task.for_each)

    def _enter(self, name: str) -> None:
        if self._is_in_line(name, self[name]):
            insort(self._line, self._rank(name))
        else:
            self._wake([name])

    def _wake(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._awake and self[name].phase not in FINAL and not self._is_in_line(name, self[name]):
                self._awake.add(name)
                heapq.heappush(self._walk, self._definition.graph.position[name])

    def _first_in_line(self) -> list[str]:
        return [name for *_, name in self._line[: self._definition.spec.max_active_tasks]]

    def walk(self, *, everything: bool) -> Iterator[str]:
        """The tasks that can move, parents first, with those that the caller wakes on the way."""
        graph, last = self._definition.graph, -1
        self._walk = sorted(graph.position[name] for name in (self if everything else self.astir()))
        while self._walk:
            if (position := heapq.heappop(self._walk)) > last:
                last, name = position, graph.order[position]
                if self[name].phase not in FINAL:
                    yield name
                if self[name].reason == WAITING_FOR_UPSTREAM:
                    self._awake.discard(name)

    def astir(self) -> list[str]:
        """The unfinished tasks in the order written, less those that only wait their turn."""
        return sorted({*self._awake, *self._first_in_line()}, key=self._definition.places.__getitem__)

    def stored_and_awaited(self) -> set[str]:
        """The tasks whose outputs are in ConfigMaps and may yet be read."""
        return (self._readers.keys() & self._stored) | (self._definition.read_by_callbacks & self._stored)

    def open_attempts(self) -> list[tuple[Instance, TaskStatus]]:
        names = sorted(self._open, key=self._definition.places.__getitem__)
        return [(Instance.of_task(name), self[name]) for name in names]


def open_attempts(
    definition: Definition, status: PipelineRunStatus, memo: dict[Any, Any]
) -> list[tuple[Instance, TaskStatus]]:
    tasks = Agenda.of(definition, status.tasks, memo).open_attempts()
    return [*tasks, *open_in("items", status.items), *open_in("callbacks", status.callbacks)]
