"""The edges between a pipeline's tasks."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from dagwright.api.problems import Invalid, Named, Problem, suggestion
from dagwright.api.task import Task

# Each costs a search for a close name.
_MOST_UNKNOWN_REPORTED = 20


class Graph:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self.parents = {task.name: tuple(dict.fromkeys(task.depends_on)) for task in tasks}
        unknown = (
            Problem(
                ("spec", "tasks", Named(task.name), "dependsOn", index),
                f"there is no task named {parent!r}{suggestion(parent, self.parents)}",
            )
            for task in tasks
            for index, parent in enumerate(task.depends_on)
            if parent not in self.parents
        )
        if problems := list(islice(unknown, _MOST_UNKNOWN_REPORTED)):
            raise Invalid(problems)
        try:
            self.order = tuple(TopologicalSorter(self.parents).static_order())
        except CycleError as error:
            cycle = error.args[1]
            shown = " -> ".join(cycle if len(cycle) < 12 else [*cycle[:5], "...", *cycle[-5:]])
            path = ("spec", "tasks", Named(cycle[0]), "dependsOn")
            raise Invalid([Problem(path, f"the tasks form a cycle: {shown}")]) from None

        self.children: dict[str, list[str]] = {name: [] for name in self.parents}
        # Sets of tasks as bits, which keeps the ancestors of thousands of tasks small.
        self.position = {name: index for index, name in enumerate(self.order)}
        self.bit = {name: 1 << index for name, index in self.position.items()}
        self._lineage: dict[str, int] = {}
        for name in self.order:
            self._lineage[name] = self.bit[name]
            for parent in self.parents[name]:
                self.children[parent].append(name)
                self._lineage[name] |= self._lineage[parent]

    def is_upstream(self, ancestor: str, name: str) -> bool:
        return ancestor != name and bool(self._lineage[name] & self.bit[ancestor])

    def follows_any(self, name: str, roots: Iterable[str]) -> bool:
        """Whether the task is one of the roots or downstream of one."""
        return any(self._lineage[name] & self.bit[root] for root in roots)

    def first_upstream(self, name: str, among: int) -> str | None:
        found = among and among & self._lineage[name] & ~self.bit[name]
        return self.order[(found & -found).bit_length() - 1] if found else None
