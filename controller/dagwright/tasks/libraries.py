"""Lists the libraries that a runner may load while it waits for its job. None of them is the pipeline's own code."""

import re

from dagwright.api.fields import Json
from dagwright.api.task import Task
from dagwright.engine.ahead.fitness import loads_airflow
from dagwright.engine.definition.compile import Definition
from dagwright.kinds.base import ServiceKind
from dagwright.runner.airflow.names import SETTINGS_FOLDER

_KINDS = "dagwright.runner.kinds"
# A kind loads these only once it knows that it needs them.
_ON_DEMAND = {
    "sql": (f"{_KINDS}.sql.postgres", f"{_KINDS}.sql.mysql"),
    "notify": (f"{_KINDS}.http", "smtplib", "apprise"),
}
_OF_AIRFLOW = (
    "airflow",
    "airflow.secrets.metastore",
    "airflow.secrets.environment_variables",
    "airflow.serialization.serde",
    "airflow.sdk.serde",
    "http.client",
    "airflow.dag_processing.dagbag",
    "airflow.models.dagbag",
    "airflow.sdk.execution_time.context",
    "airflow.sdk.execution_time.task_runner",
    "airflow.utils.operator_helpers",
    "airflow.macros",
    "dagwright.runner.airflow_task",
)
# Airflow would have found these among the pipeline's files.
_READ_BY_AIRFLOW = re.compile(r"(^|/)(airflow_local_settings|airflow)(\.py$|/)")


def _for_airflow(task: Task, definition: Definition) -> Json:
    """Loads nothing if the pipeline brings packages or settings that Airflow would have started with."""
    assert task.python
    spec, arguments = definition.spec, task.python.kwargs
    paths, imported = arguments.get("paths", ["."]), arguments.get("imports", [])
    if not (isinstance(paths, list) and paths and isinstance(imported, list)) or "{{" in str([paths, imported]):
        return {"modules": []}
    has_packages = (spec.code and spec.code.lock_file != "") or task.python.requirements
    if has_packages or SETTINGS_FOLDER in paths or any(map(_READ_BY_AIRFLOW.search, spec.files)):
        return {"modules": []}
    return {
        "airflow": paths,
        "modules": [*_OF_AIRFLOW, *(each for each in imported if str(each).startswith("airflow."))],
    }


def libraries_for(task: Task, definition: Definition) -> Json:
    if isinstance(body := task.body, ServiceKind):
        modules = f"{_KINDS}.{body.module}", *_ON_DEMAND.get(body.module, ()), "dagwright.runner.outputs.sending"
        return {"modules": modules}
    return _for_airflow(task, definition) if loads_airflow(task) else {"modules": []}
