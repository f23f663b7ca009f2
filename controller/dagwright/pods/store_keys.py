"""Works out what the pod of an attempt reads and writes in the store. A pod with neither gets no way in."""

from dataclasses import dataclass, field

from dagwright.api.store import outputs_key
from dagwright.engine.run.view import RunView
from dagwright.engine.task.instance import Instance
from dagwright.engine.templating.rendering import Rendered
from dagwright.tasks.outputs import may_store_output

# A pass must fit in a header. A pod that reads from more attempts may read all outputs of its run.
_MOST_NAMED = 24


@dataclass
class StoreKeys:
    # Each key also opens all keys below it.
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    # If the task cannot do without the store, this says why, as in "outputFormat is File".
    needed_as: str | None = None


def keys_of(view: RunView, instance: Instance, rendered: Rendered) -> StoreKeys:
    keys, task, uid = StoreKeys(), rendered.task, view.run.uid
    if may_store_output(instance, task):
        keys.writes.append(outputs_key(uid, str(view[instance].pod)))
        keys.needed_as = "outputFormat is File" if task.outputs_a_file else None
    if parts := rendered.parts:
        pods = dict.fromkeys(part.pod for part in parts)
        keys.reads += [outputs_key(uid, pod) for pod in pods] if len(pods) <= _MOST_NAMED else [outputs_key(uid)]
        keys.needed_as = f"the output of {parts[0].task} is in the store"
    return keys
