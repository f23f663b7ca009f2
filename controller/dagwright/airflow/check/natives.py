"""Reads a rendered native task as the fields of the operator that it came from.

It shares no code with the translation, so that a fault there cannot cancel itself out here.
"""

import ast
import re
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from dagwright.api.fields import Json
from dagwright.api.task import Task

Pairs = Iterator[tuple[str, Any, Any]]


def _text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _text(each) for key, each in value.items()}
    return [*map(_text, value)] if isinstance(value, list) else str(value)


def _environment(task: Task, wanted: Json) -> Json:
    """A value that comes from a Secret is not in the Pipeline, and is taken to be right."""
    return {each.name: wanted.get(each.name) if each.value_from else each.value or "" for each in task.env}


def _bash(task: Task, fields: Json) -> Pairs:
    assert task.bash
    wanted = _text(fields.get("env") or {})
    given, script = _environment(task, wanted), task.bash.script
    if "filepath" in fields:
        yield "filepath", fields["filepath"], given.get("FILE")
        return
    if folder := re.search(r"(?m)^cd (.*) \|\| exit\n", script) if fields.get("cwd") else None:
        script = script.replace(folder[0], "", 1)
    script = script.removeprefix("set +e\n")
    if wrapped := re.fullmatch(r'(?s)\(\n(.*)\n\) 2>&1 \| tee "\$DAGWRIGHT_OUTPUT.*', script):
        script = wrapped[1]
    yield "bash_command", str(fields["bash_command"]).strip("\n"), script.strip("\n")
    yield "cwd", fields.get("cwd") or None, folder and shlex.split(folder[1])[0]
    yield "env", wanted, given


def _python(task: Task, fields: Json, texts: Json) -> Pairs:
    assert task.python
    given = fields.get("op_kwargs") or {}
    yield "op_args", fields.get("op_args") or [], task.python.args
    yield (
        "op_kwargs",
        {key: text for key, text in texts.items() if key in task.python.kwargs} | given,
        task.python.kwargs,
    )


def _words(given: Any) -> list[str]:
    if isinstance(given, str):
        given = ast.literal_eval(given.strip()) if given.strip().startswith("[") else shlex.split(given)
    return [*map(str, given or ())]


def _container(task: Task, fields: Json) -> Pairs:
    assert task.container
    is_a_pod = "cmds" in fields
    command, args, env = ("cmds", "arguments", "env_vars") if is_a_pod else ("entrypoint", "command", "environment")
    yield "image", fields["image"], task.image
    for name, ours in ((command, task.container.command), (args, task.container.args)):
        if name in fields:
            yield name, _words(fields[name]), ours
    given = fields.get(env) or {}
    wanted = _text({each["name"]: each.get("value", "") for each in given} if isinstance(given, list) else given)
    ours_by_name = _environment(task, wanted)
    yield env, wanted, {name: ours_by_name[name] for name in wanted if name in ours_by_name}
    metadata = task.pod_template.get("metadata") or {}
    for name in ("labels", "annotations"):
        if fields.get(name):
            yield name, _text(fields[name]), metadata.get(name)


def _moment(given: Any) -> str:
    try:
        moment = datetime.fromisoformat(str(given))
    except ValueError:
        return str(given)
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat()


def _pairs(task: Task, fields: Json, texts: Json) -> Pairs:
    if task.python:
        yield from _python(task, fields, texts)
    elif reader := {"bash": _bash, "container": _container}.get(task.kinds[0]):
        yield from reader(task, fields)
    elif task.wait_for and "T" in str(fields.get("target_time")).replace(" ", "T"):
        yield "target_time", _moment(fields["target_time"]), _moment(task.wait_for.time)
    elif task.run_pipeline:
        params = dict(task.run_pipeline.params)
        rest = params.pop("conf") if isinstance(params.get("conf"), dict) else {}
        yield "conf", fields.get("conf") or {}, params | rest


def side_by_side(task: Task, fields: Json, texts: Json) -> tuple[Json, Json]:
    """Returns Airflow's fields and the task's, in the same form. `texts` are dates that a callable can take."""
    try:
        pairs = list(_pairs(task, fields, texts))
    except (KeyError, ValueError, SyntaxError, TypeError, AttributeError):
        # The task is of another kind than its operator, or Airflow could not use such a value either.
        return {"kind": sorted(fields)}, {"kind": task.kinds[0]}
    return {name: theirs for name, theirs, _ in pairs}, {name: ours for name, _, ours in pairs}
