"""Lists the libraries that a runner may load while it waits for its job. None of them is the pipeline's own code."""

import re

from dagwright.api.fields import Json
from dagwright.api.task import Task
from dagwright.engine.ahead.fitness import loads_airflow
from dagwright.engine.definition.compile import Definition
from dagwright.kinds.base import ServiceKind

_KINDS = "dagwright.runner.kinds"
# A kind loads these only once it knows that it needs them.
_ON_DEMAND = {
    "sql": (f"{_KINDS}.sql.postgres", f"{_KINDS}.sql.mysql"),
    "notify": (f"{_KINDS}.http", "smtplib", "apprise"),
}
_OF_AIRFLOW = (
    "airflow",
    "airflow.secrets.metastore",
    "airflow.dag_processing.dagbag",
    "airflow.models.dagbag",
    "airflow.sdk.execution_time.context",
    "airflow.sdk.execution_time.task_runner",
    "airflow.utils.operator_helpers",
    "airflow.macros",
    "dagwright.runner.airflow_task",
)
_IMPORT = re.compile(r"(?m)^(?:from|import) (airflow(?:\.\w+)+)")
# Airflow would have found these among the pipeline's files.
_READ_BY_AIRFLOW = re.compile(r"(^|/)(airflow_local_settings|airflow)(\.py$|/)")
_MOST_IMPORTS = 40


def _for_airflow(task: Task, definition: Definition) -> Json:
    """Loads nothing if the pipeline brings packages or settings that Airflow would have started with."""
    assert task.python
    files, arguments = definition.spec.files, task.python.kwargs
    paths = arguments.get("paths", ["."])
    brings_its_own = definition.spec.code or task.python.requirements or any(map(_READ_BY_AIRFLOW.search, files))
    if brings_its_own or not (isinstance(paths, list) and paths and "{{" not in str(paths)):
        return {"modules": []}
    imported = dict.fromkeys(_IMPORT.findall(files.get(str(arguments.get("file")), "")))
    return {"airflow": paths, "modules": [*_OF_AIRFLOW, *[*imported][:_MOST_IMPORTS]]}


def libraries_for(task: Task, definition: Definition) -> Json:
    if isinstance(body := task.body, ServiceKind):
        modules = f"{_KINDS}.{body.module}", *_ON_DEMAND.get(body.module, ()), "dagwright.runner.outputs.sending"
        return {"modules": modules}
    return _for_airflow(task, definition) if loads_airflow(task) else {"modules": []}
