"""Works out what a mapped task is mapped over."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dagwright.runner.protocol import Skip, TaskError


def expansion_of(task: Any) -> Any:
    """Returns what a task is mapped over, itself or through its group, or None."""
    if hasattr(task, "partial_kwargs"):
        return task._get_specified_expand_input()
    return group._expand_input if (group := task.get_closest_mapped_task_group()) else None


class Expansion:
    """Works out the arguments of a mapped task's instances, in Airflow's order."""

    def __init__(self, expand_input: Any, context: Any) -> None:
        self._context, self._given = context, expand_input.value
        # What came from an XCom is data, and must not be rendered.
        self.data_ids: set[int] = set()

    def _values(self, given: Any) -> Sequence[Any]:
        values = given.resolve(self._context) if hasattr(given, "resolve") else given
        if values is None:
            raise Skip("the task that it is mapped over has not run")
        if isinstance(values, (str, int, float)):
            raise TaskError(f"a task can be mapped over a list or a dict, not {values!r:.60}")
        return list(values.items()) if isinstance(values, Mapping) else values

    def __len__(self) -> int:
        count = 1
        for given in self._given.values() if isinstance(self._given, dict) else [self._given]:
            count *= len(self._values(given))
        return count

    def at(self, index: int) -> dict[str, Any]:
        if not isinstance(self._given, dict):
            chosen = self._values(self._given)[index]
            chosen = dict(chosen.resolve(self._context) if hasattr(chosen, "resolve") else chosen)
            self.data_ids |= set(map(id, chosen.values())) if hasattr(self._given, "resolve") else set()
            return chosen
        chosen = {}
        for name, given in reversed(self._given.items()):
            index, position = divmod(index, len(values := self._values(given)))
            chosen[name] = values[position]
            self.data_ids |= {id(chosen[name])} if hasattr(given, "resolve") else set()
        return chosen
