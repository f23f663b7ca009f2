"""Tells the runner of the code and the environment that were prepared for an attempt."""

from dataclasses import replace

from dagwright.api.code import PinnedCode
from dagwright.api.task import EnvVar, Task
from dagwright.engine.ahead.fitness import loads_airflow
from dagwright.engine.code.recipes import gets_code
from dagwright.engine.run.view import RunView
from dagwright.engine.task.attempts import overdue
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.sensors import waits_in_one_pod
from dagwright.kinds.base import PodKind
from dagwright.runner.code import COMMIT_VARIABLE
from dagwright.runner.protocol import TaskError
from dagwright.tasks.airflow_facts import facts_for
from dagwright.tasks.kinds import process_for
from dagwright.tasks.process import Process
from dagwright.tasks.results import final_codes


def code_of(view: RunView, instance: Instance) -> PinnedCode | None:
    """Raises TaskError."""
    if instance.is_preparation or not (view.definition.checkout and gets_code(instance.task)):
        return None
    if view.status.code is None:
        raise TaskError("the run moved to another definition while this was starting")
    return view.status.code


def prepared_process(view: RunView, instance: Instance, task: Task) -> Process:
    """Takes the rendered task. Raises TaskError."""
    process = process_for(task, {} if instance.is_preparation else view.definition.spec.files)
    if (entry := view[instance]).checks_for and task.sensor and process.job and isinstance(task.body, PodKind):
        process.job["sensor"] = {
            "seconds": entry.checks_for,
            "waits": waits_in_one_pod(task.sensor, entry),
            "reads": task.body.sensor_reads,
            "finalCodes": final_codes(task),
            "timeout": task.timeout and [task.timeout.total_seconds(), overdue(task)],
        }
    if process.job and loads_airflow(task):
        arguments = process.job["python"]["kwargs"]
        # Only the loading of libraries needs to know these.
        arguments.pop("imports", None)
        asked = {name: arguments.pop(name) for name in ("beside", "upstream") if name in arguments}
        arguments["facts"] = facts_for(view, instance, with_states=bool(arguments.pop("states", False)), **asked)
    if (environment := view[instance].environment) and process.job:
        process.job["environment"] = {"key": environment, "hasImage": task.image is not None}
    if (code := code_of(view, instance)) is None:
        return process
    if process.job:
        # The Pipeline's own files are written after the checkout, and over it.
        process.job.update(code={"key": code.key, "files": process.job["files"]}, files={})
    return replace(process, env=[EnvVar(name=COMMIT_VARIABLE, value=code.commit), *process.env])
