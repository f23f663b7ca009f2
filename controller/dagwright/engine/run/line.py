"""Keeps the instances that are ready for a pod in the order in which they get one."""

from bisect import bisect_left, insort
from collections import Counter
from typing import NamedTuple

from dagwright.engine.task.instance import Instance
from dagwright.engine.task.path import Path, Section


class Limits(NamedTuple):
    """Names the limits that an instance is under. If the first with these must wait, so must the others."""

    # Callbacks and preparations each have slots of their own. This is "tasks" for all else.
    section: Section
    pool: str | None
    for_each: Path | None


Rank = tuple[int, tuple[int, ...], Path]


def _limits(instance: Instance) -> Limits:
    fan = instance.task.for_each
    section = instance.path.section if instance.is_outside_graph else "tasks"
    return Limits(section, instance.task.pool, instance.whole.path if fan and fan.max_active else None)


def _rank(instance: Instance) -> Rank:
    return -instance.task.priority, instance.order, instance.path


class Line:
    def __init__(self) -> None:
        self._instances: dict[Path, Instance] = {}
        self._queues: dict[Limits, list[Rank]] = {}
        # This counts those in line within each group and `forEach`.
        self.within: Counter[Path] = Counter()

    def __contains__(self, path: Path) -> bool:
        return path in self._instances

    def add(self, instance: Instance) -> None:
        self._instances[instance.path] = instance
        insort(self._queues.setdefault(_limits(instance), []), _rank(instance))
        for ancestor in instance.ancestors:
            self.within[ancestor.path] += 1

    def remove(self, instance: Instance) -> None:
        del self._instances[instance.path]
        queue = self._queues[limits := _limits(instance)]
        del queue[bisect_left(queue, _rank(instance))]
        if not queue:
            del self._queues[limits]
        for ancestor in instance.ancestors:
            self.within[ancestor.path] -= 1
            if not self.within[ancestor.path]:
                del self.within[ancestor.path]

    def queues(self) -> list[Limits]:
        """Lists the queues by the rank of the first in each."""
        return sorted(self._queues, key=lambda limits: self._queues[limits][0])

    def first(self, limits: Limits, count: int) -> list[Instance]:
        return [self._instances[path] for *_, path in self._queues[limits][:count]]
