"""Lets a process that a task starts, such as the Python of a virtualenv, find variables and connections too."""

from __future__ import annotations

import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from dagwright.runner import masking
from dagwright.runner.airflow import lookups
from dagwright.runner.airflow.classes import airflow_class
from dagwright.runner.airflow.setup import find

_BACKEND, _USERS_BACKEND = "AIRFLOW__SECRETS__BACKEND", "DAGWRIGHT_USERS_BACKEND"
_TASKS_PROCESS, _NOTED_SECRETS = "DAGWRIGHT_TASKS_PROCESS", "DAGWRIGHT_NOTED_SECRETS"


def pass_on_lookups() -> None:
    """Has any Airflow that starts after this call `backend`, as that is the only code that it would run of ours."""
    users = find("airflow.configuration:conf").get("secrets", "backend", fallback="")
    own = {_BACKEND: f"{__name__}.backend", _TASKS_PROCESS: str(os.getpid()), _NOTED_SECRETS: masking.learnt_file()}
    os.environ.update({_USERS_BACKEND: users or ""} | own)


@cache
def _set_up() -> None:
    masking.Secrets([], []).learn_from(os.environ[_NOTED_SECRETS])
    lookups.leave_out_the_database()
    lookups.read_from_the_namespace()


def backend(**options: Any) -> Any:
    """Returns the user's own secrets backend, or one that adds nothing."""
    if os.environ[_TASKS_PROCESS] != str(os.getpid()):
        _set_up()
    if users := os.environ[_USERS_BACKEND]:
        return find(":".join(users.rsplit(".", 1)))(**options)
    return find("airflow.secrets.environment_variables:EnvironmentVariablesBackend")()


def adapt(task: Any, _: Any) -> None:
    """Lets the script of a virtualenv's or an external Python's operator run with no supervisor of Airflow's."""
    if not (base := airflow_class(task, "_BasePythonVirtualenvOperator")):
        return
    if not getattr(task, "inherit_env", True):
        needed = (name for name in os.environ if name.startswith(("DAGWRIGHT_", "KUBERNETES_", "PYTHONPATH", _BACKEND)))
        task.env_vars = {name: os.environ[name] for name in needed} | (task.env_vars or {})
    module = sys.modules[base.__module__]
    write = module.write_python_script

    def without_supervisor(*args: Any, filename: str, **kwargs: Any) -> None:
        write(*args, filename=filename, **kwargs)
        script = Path(filename)
        script.write_text(script.read_text().replace(" reinit_supervisor_comms()", " pass", 1))

    vars(module)["write_python_script"] = without_supervisor
