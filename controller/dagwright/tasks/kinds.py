"""Turns a rendered task into the process that does its work."""

from collections.abc import Mapping

from dagwright.api.fields import Json
from dagwright.api.names import connection_prefix
from dagwright.api.task import Task
from dagwright.engine.definition.validate import exec_problems
from dagwright.kinds.base import RunnerKind, ServiceKind
from dagwright.runner.protocol import TaskError
from dagwright.tasks.process import Process, secret_variables

# Larger values travel in the job, which keeps the pod object small.
_POD_VARIABLE_CHARACTERS = 4096


def _connections(task: Task, *more: str) -> list[tuple[str, str]]:
    listed = [(each.name, each.prefix or connection_prefix(each.name)) for each in task.connections]
    return list(dict.fromkeys([*listed, *((secret, connection_prefix(secret)) for secret in more)]))


def own_secrets(task: Task, connections: list[tuple[str, str]]) -> Json:
    """Tells the runner which variables the task's own fields take from Secrets."""
    return secret_variables([prefix for _, prefix in connections], {each.name: each.value_from for each in task.env})


def _with_runner(task: Task, body: RunnerKind, files: Mapping[str, str], *secrets: str) -> Process:
    large = {v.name: v.value for v in task.env if len(v.value or "") > _POD_VARIABLE_CHARACTERS}
    connections = _connections(task, *secrets)
    job = body.job() | {
        "files": files,
        "variables": large,
        "skipCodes": task.exit_codes.skipping,
        "outputFormat": task.output_format if body.has_output_format or task.outputs_a_file else "JSON",
        "trustOutput": task.trust_output,
        "secrets": own_secrets(task, connections),
    }
    return Process([variable for variable in task.env if variable.name not in large], connections, job=job)


def process_for(task: Task, files: Mapping[str, str]) -> Process:
    """Raises TaskError."""
    if problem := next(exec_problems(task), None):
        raise TaskError(f"{problem.field} {problem.message}")
    if isinstance(body := task.body, ServiceKind):
        return _with_runner(task, body, {}, *filter(None, [body.secret]))
    if isinstance(body, RunnerKind):
        return _with_runner(task, body, files)
    assert task.container
    return Process(task.env, _connections(task), task.container.command, task.container.args)
