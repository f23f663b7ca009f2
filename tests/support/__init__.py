import json
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent


def recorded(name):
    return [json.loads(line) for line in (ROOT / "tests/data/airflow" / name).read_text().splitlines()]


def bash(name, script="true", after=(), **fields):
    return {"name": name, "dependsOn": list(after), "bash": {"script": script}, **fields}


def python(name, target, *args, after=(), **fields):
    return {"name": name, "dependsOn": list(after), "python": {"callable": target, "args": list(args)}, **fields}


def container(name, *command, after=(), **fields):
    return {"name": name, "dependsOn": list(after), "container": {"command": list(command)}, **fields}


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def manifest(kind, name, **spec):
    return {"apiVersion": "dagwright.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def secret(name, **keys):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys}


def config_map(name, **keys):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": keys}


def phases(status):
    return {name: task["phase"] for name, task in status["tasks"].items()}


def output(status, task):
    return json.loads(status["tasks"][task].get("output", "null"))


def kind(name, of, after=(), with_=None, **body):
    """A task of any other kind. `with_` has the task's own fields."""
    return {"name": name, "dependsOn": list(after), of: body, **(with_ or {})}


def messages(status):
    return {name: task.get("message") for name, task in status["tasks"].items()}


def group(name, *tasks, after=(), **fields):
    return {"name": name, "dependsOn": list(after), "group": {"tasks": list(tasks)}, **fields}


def teardown(task, *of):
    return task | {"teardown": {"of": list(of)}}
