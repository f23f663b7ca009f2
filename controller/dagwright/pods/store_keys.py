"""Works out what the pod of an attempt reads and writes in the store. A pod with neither gets no way in."""

from dataclasses import dataclass, field

from dagwright.api.task import Task
from dagwright.engine.run.view import RunView
from dagwright.engine.task.instance import Instance


@dataclass
class StoreKeys:
    # Each key also opens all keys below it.
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    # If the task cannot do without the store, this says why, as in "outputFormat is File".
    needed_as: str | None = None


def keys_of(view: RunView, instance: Instance, task: Task) -> StoreKeys:
    """Takes the rendered task."""
    return StoreKeys()
