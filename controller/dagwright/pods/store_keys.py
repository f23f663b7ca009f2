"""Works out what the pod of an attempt reads and writes in the store. A pod with neither gets no way in."""

from dataclasses import dataclass, field

from dagwright.api.store import outputs_key
from dagwright.engine.run.view import RunView
from dagwright.engine.task.instance import Instance
from dagwright.engine.templating.rendering import Rendered
from dagwright.tasks.outputs import may_store_output
from dagwright.tasks.prepared import code_of

# A pass must fit in a header. A pod that reads from more attempts may read all outputs of its run.
_MOST_NAMED = 24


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


def keys_of(view: RunView, instance: Instance, rendered: Rendered) -> StoreKeys:
    keys, task, uid = StoreKeys(), rendered.task, view.run.uid
    if may_store_output(instance, task):
        keys.writes.append(outputs_key(uid, str(view[instance].pod)))
        keys.needed_as = "outputFormat is File" if task.outputs_a_file else None
    if parts := rendered.parts:
        pods = dict.fromkeys(part.pod for part in parts)
        keys.reads += [outputs_key(uid, pod) for pod in pods] if len(pods) <= _MOST_NAMED else [outputs_key(uid)]
        keys.needed_as = f"the output of {parts[0].task} is in the store"
    return _with_prepared(keys, view, instance)
