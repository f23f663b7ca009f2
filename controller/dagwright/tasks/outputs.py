"""Tells the runner what to fetch from the store, and where its own output may go."""

from pydantic.alias_generators import to_snake

from dagwright.api.fields import Json
from dagwright.api.problems import FieldPath
from dagwright.api.store import outputs_key
from dagwright.api.task import Task
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.parts import split
from dagwright.engine.templating.rendering import Rendered
from dagwright.kinds.base import RunnerKind


def may_store_output(instance: Instance, task: Task) -> bool:
    """Nothing reads the output of a callback, and that of a preparation is small."""
    if instance.is_outside_graph or not isinstance(body := task.body, RunnerKind):
        return False
    return task.outputs_a_file or body.may_give_much


def _in_the_job(task: Task, path: FieldPath) -> FieldPath:
    if path[0] == "env":
        return "variables", task.env[int(path[1])].name
    return "python" if task.python else "fields", to_snake(str(path[1])), *path[2:]


def store_orders(rendered: Rendered, run_uid: str, instance: Instance, pod: str) -> Json:
    """Returns what to add to the job of a pod that has a way into the store."""
    orders: Json = {"outputKey": outputs_key(run_uid, pod)} if may_store_output(instance, rendered.task) else {}
    if rendered.later or rendered.files:
        orders["inputs"] = {
            "key": outputs_key(run_uid),
            "folder": rendered.folder,
            "files": [part.to_json() for part in rendered.files],
            "fields": [{"at": _in_the_job(rendered.task, at), **split(value)} for at, value in rendered.later.items()],
        }
    return orders
