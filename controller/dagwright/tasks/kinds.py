"""From a rendered task of each kind to its process."""

from collections.abc import Mapping
from datetime import timedelta

from dagwright.api.fields import Json
from dagwright.api.names import connection_prefix
from dagwright.api.services import Elasticsearch, Http, Notify, Sql
from dagwright.api.task import Task
from dagwright.engine.definition.validate import exec_problems
from dagwright.runner.protocol import TaskError
from dagwright.tasks.process import Process

# Larger values travel in the job, which keeps the pod object small.
_POD_VARIABLE_CHARACTERS = 4096


def _connections(task: Task, *more: str) -> dict[str, str]:
    return {secret: connection_prefix(secret) for secret in (*task.connections, *more)}


def _with_runner(task: Task, work: Json, files: Mapping[str, str], *secrets: str) -> Process:
    large = {v.name: v.value for v in task.env if len(v.value or "") > _POD_VARIABLE_CHARACTERS}
    connections = _connections(task, *secrets)
    job = work | {
        "files": files,
        "variables": large,
        "outputFormat": task.output_format if task.bash else "JSON",
        "secretPrefixes": list(connections.values()),
        "secretVariables": [v.name for v in task.env if "secretKeyRef" in (v.value_from or {})],
    }
    return Process([variable for variable in task.env if variable.name not in large], connections, job=job)


def _built_in(task: Task, module: str, body: Elasticsearch | Sql | Http | Notify) -> Process:
    """A kind that is a module of the runner's, which is told where to find its connection."""
    fields = {
        name: value.total_seconds() if isinstance(value, timedelta) else value
        for name, value in body.model_dump(exclude={"connection"}).items()
    }
    secret = body.connection or ""
    work = {"module": module, "connection": secret, "prefix": connection_prefix(secret), "fields": fields}
    return _with_runner(task, work, {}, *filter(None, [secret]))


def process_for(task: Task, files: Mapping[str, str]) -> Process:
    """Raises TaskError."""
    if problem := next(exec_problems(task), None):
        raise TaskError(f"{problem.field} {problem.message}")
    if task.bash:
        return _with_runner(task, {"bash": task.bash.model_dump()}, files)
    if task.python:
        return _with_runner(task, {"python": task.python.model_dump()}, files)
    for module, body in (
        ("elastic", task.elasticsearch),
        ("sql", task.sql),
        ("http", task.http),
        ("notify", task.notify),
    ):
        if body:
            return _built_in(task, module, body)
    assert task.container
    return Process(task.env, _connections(task), task.container.command, task.container.args)
