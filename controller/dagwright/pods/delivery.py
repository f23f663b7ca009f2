"""Gets a task's work into its pod: in the command, in a variable, or if it is large in a ConfigMap."""

import base64
import math
import zlib
from dataclasses import dataclass

from dagwright.api import limits, names
from dagwright.api.fields import Json, compact_json
from dagwright.api.task import Task
from dagwright.engine.ahead.fitness import loads_airflow
from dagwright.engine.definition.revision import file_keys
from dagwright.engine.run.view import RunView
from dagwright.pods.secrets import PodSecrets
from dagwright.runner import protocol
from dagwright.tasks.launchers import RUNNER_ARGS, SOURCE_VARIABLE, carried_runner, shell_runner
from dagwright.tasks.libraries import libraries_for
from dagwright.tasks.process import Process

INPUT_VOLUME = "dagwright-input"
FILES_VOLUME, FILES_FOLDER = "dagwright-files", "/dagwright/files"
_INLINE_JOB_BYTES = 24 * limits.KIB


@dataclass(frozen=True)
class Delivery:
    # These are to be merged into the pod's spec.
    parts: list[Json]
    # This is the binaryData of a ConfigMap named POD-input.
    input: Json | None = None
    # This tells whether the log passes through the runner, which masks the secrets that it is told of.
    masked: bool = False
    # This is the job, if it is to be handed over and so is in none of the above.
    job: Json | None = None


def literal(text: str) -> str:
    """Escapes text, in which Kubernetes would expand `$(NAME)` and halve `$$`."""
    return text.replace("$", "$$")


def with_main(**fields: object) -> Json:
    return {"containers": [{"name": names.MAIN, **fields}]}


def _variable(name: str, value: str) -> Json:
    return with_main(env=[{"name": name, "value": literal(value)}])


def mounted(volume: str, path: str, source: Json, variable: str, file: str = "") -> list[Json]:
    mount = with_main(volumeMounts=[{"name": volume, "mountPath": path}]) | {"volumes": [{"name": volume, **source}]}
    return [mount, _variable(variable, path + file)]


def _files(view: RunView) -> list[Json]:
    items = [{"key": key, "path": path} for path, key in file_keys(view.definition.spec.files).items()]
    source = {"configMap": {"name": view.status.revision, "items": items, "defaultMode": 0o555}}
    return mounted(FILES_VOLUME, FILES_FOLDER, source, protocol.FILES_VARIABLE) if items else []


def _job(text: str, pod: str, *, compress: bool) -> tuple[list[Json], Json | None]:
    if len(content := text.encode()) <= _INLINE_JOB_BYTES:
        return [_variable(protocol.JOB_VARIABLE, text)], None
    if len(content := zlib.compress(content, 3) if compress else content) > limits.INPUT_BYTES:
        raise protocol.TaskError(
            f"the task's arguments, variables and files come to {len(content) // 1024:,} KiB, and the limit "
            f"is {limits.INPUT_BYTES // 1024:,} KiB; return data as a table, as bytes or as a file"
        )
    parts = mounted(
        INPUT_VOLUME, "/dagwright/input", {"configMap": {"name": f"{pod}-input"}}, protocol.JOB_FILE_VARIABLE, "/job"
    )
    return parts, {"job": base64.b64encode(content).decode()}


def _sensor_in_shell(job: Json) -> list[Json]:
    if (sensor := job.get("sensor")) is None:
        return []
    lists = [sensor["seconds"]], map(math.ceil, sensor["waits"]), [*sensor["finalCodes"], *job["skipCodes"]]
    return [_variable(protocol.SENSOR_VARIABLE, "/".join(" ".join(map(str, each)) for each in lists))]


def delivery(task: Task, process: Process, view: RunView, pod: str, secrets: PodSecrets, *, by_hand: bool) -> Delivery:
    """Raises TaskError."""
    if process.job is None:
        command = with_main(command=[*map(literal, process.command)], args=[*map(literal, process.args)])
        return Delivery([command, _variable(protocol.OUTPUT_VARIABLE, protocol.TERMINATION_LOG), *_files(view)])
    if task.bash and task.image:
        parts, stored = _job(
            protocol.shell_assignments(process.job["variables"]) + task.bash.script, pod, compress=False
        )
        parts += _sensor_in_shell(process.job)
        return Delivery([with_main(command=[*map(literal, shell_runner())]), *parts, *_files(view)], stored)
    job = process.job | {"secrets": secrets.known, "unknownSecrets": secrets.has_unknown}
    if loads_airflow(task) and not by_hand:
        # Loading Airflow counts as a part of the pod's start, whether or not that is ahead of time.
        job["libraries"] = libraries_for(task, view.definition) | {"prefixes": secrets.known["prefixes"]}
    parts, stored = _job(compact_json(job), pod, compress=True)
    if by_hand:
        parts, stored = [], None
    parts += [with_main(envFrom=secrets.copies)] if secrets.copies else []
    if task.python and task.image:
        boot, source = carried_runner(task)
        parts = [with_main(command=["python3", *boot]), _variable(SOURCE_VARIABLE, source), *parts]
    else:
        parts = [with_main(command=["python3", *RUNNER_ARGS]), *parts]
    return Delivery(parts, stored, masked=True, job=job if by_hand else None)
