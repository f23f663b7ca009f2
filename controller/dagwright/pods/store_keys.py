"""Works out what the pod of an attempt reads and writes in the store. A pod with neither gets no way in."""

from dataclasses import dataclass, field

from dagwright.api.task import Task
from dagwright.engine.run.view import RunView
from dagwright.engine.task.instance import Instance
from dagwright.tasks.prepared import code_of


@dataclass
class StoreKeys:
    # Each key also opens all keys below it.
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    # If the task cannot do without the store, this says why, as in "outputFormat is File".
    needed_as: str | None = None


def _with_prepared(keys: StoreKeys, view: RunView, instance: Instance) -> StoreKeys:
    """Only a preparation writes code or an environment, and only below the key that its own recipe hashes to."""
    if instance.is_preparation:
        recipe = view.recipe(instance)
        lock = [f"{code}/lock"] if (code := recipe.work.get("code")) else []
        return StoreKeys(lock, [recipe.key], "spec.code is kept in the store")
    if pinned := code_of(view, instance):
        keys.reads.append(f"{pinned.key}/files")
        keys.needed_as = "spec.code is kept in the store"
    if environment := view[instance].environment:
        keys.reads.append(environment)
        keys.needed_as = keys.needed_as or "its environment is in the store"
    return keys


def keys_of(view: RunView, instance: Instance, task: Task) -> StoreKeys:
    """Takes the rendered task."""
    return _with_prepared(StoreKeys(), view, instance)
