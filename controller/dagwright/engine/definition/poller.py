"""Builds the Pipeline that carries out a `poll`. Each check is an ordinary run of it, with logs, retries and alerts."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic.alias_generators import to_camel

from dagwright.api.fields import Json, map_at
from dagwright.api.names import shortened
from dagwright.api.problems import Named, Problem
from dagwright.api.task import POD_SETTINGS, Task
from dagwright.api.triggers import TriggerSpec
from dagwright.engine.definition.validate import FOR_ONE_POD

POLL_TASK = "poll"
_SHARED = ("templates", "files", "filesFrom", "varsFrom", "code")


def poller_name(pipeline: str, trigger: TriggerSpec) -> str:
    return f"{shortened(pipeline)}-poll" + f"-{trigger.name}" * (trigger.title != "poll")


def poller_spec(spec: Json, pipeline: str, trigger: TriggerSpec) -> Json:
    """Takes a spec that has its bases merged in. Like a callback, a check takes from the defaults what shapes a pod."""
    assert trigger.poll
    inherited = {key: value for key, value in map_at(spec, "defaults").items() if key in map(to_camel, POD_SETTINGS)}
    params = {name: each for name, each in map_at(spec, "params").items() if each.get("default") is not None}
    return {key: spec[key] for key in _SHARED if spec.get(key)} | {
        "description": f"Checks for the events that start runs of {pipeline}. The controller keeps this Pipeline.",
        "pollsFor": pipeline,
        "schedule": {"timeZone": map_at(spec, "schedule").get("timeZone") or "UTC"},
        "history": {"succeeded": 3, "failed": 3, "keep": "1d"},
        "params": params,
        "defaults": inherited | {"outputFormat": "JSON", "timeout": "10m"},
        "tasks": [trigger.poll.body | {"name": POLL_TASK}],
    }


def as_a_poll_problem(problem: Problem, index: int) -> Problem:
    """Puts a problem of the poller's task where its value was written."""
    is_of_the_task = problem.path[:3] == ("spec", "tasks", Named(POLL_TASK))
    return replace(problem, path=("spec", "triggers", index, "poll", *problem.path[3:])) if is_of_the_task else problem


def poll_body_problems(task: Task, index: int) -> Iterator[Problem]:
    at = "spec", "triggers", index, "poll"
    for field in sorted(task.model_fields_set - FOR_ONE_POD - {"output_format", "pool"}):
        yield Problem((*at, to_camel(field)), "has no meaning in a poll, which is one pod that lists events")
    if task.output_format != "JSON":
        yield Problem((*at, "outputFormat"), "must be JSON, as a poll lists events")
