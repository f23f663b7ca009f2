"""Loads DAG files with the Airflow that is installed, 2 or 3, and lets it do without its database."""

from __future__ import annotations

import importlib
import inspect
import json
import os
import re
import sys
import warnings
from typing import Any

from dagwright.runner.airflow.names import PLUGINS_FOLDER, SETTINGS_FOLDER
from dagwright.runner.naming import digest

_USUAL_HOME = "DAGWRIGHT_AIRFLOW_HOME"


def find(*places: str) -> Any:
    """Returns the first `module:name` that this version of Airflow has, or None."""
    for place in places:
        module, _, name = place.partition(":")
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            continue
    return None


def is_airflow_2() -> bool:
    return str(find("airflow:__version__")).startswith("2.")


def bag_class() -> Any:
    return find("airflow.dag_processing.dagbag:DagBag", "airflow.models.dagbag:DagBag")


def load_bag(path: str, **options: Any) -> Any:
    kind = bag_class()
    return kind(
        path,
        **options,
        **({"include_examples": False} if "include_examples" in inspect.signature(kind).parameters else {}),
    )


def cause_in(traceback: str) -> str:
    lines = re.findall(r"(?m)^[\w.]*(?:Error|Exception|Timeout|NotFound|Failed)\w*: .*", traceback)
    return str(lines[-1] if lines else traceback.strip().rpartition("\n")[2])


def configure(paths: list[str]) -> None:
    """Sets what Airflow reads when it is imported. Call it in the folder of the pipeline's files."""
    environment, scratch = os.environ, os.path.abspath("../airflow")
    usual = environment.setdefault(_USUAL_HOME, environment.get("AIRFLOW_HOME") or os.path.expanduser("~/airflow"))
    # The project's own plugins and policies take the place of the image's.
    if PLUGINS_FOLDER in paths:
        environment["AIRFLOW__CORE__PLUGINS_FOLDER"] = os.path.abspath(PLUGINS_FOLDER)
    environment.setdefault("AIRFLOW__CORE__PLUGINS_FOLDER", f"{usual}/{PLUGINS_FOLDER}")
    if os.path.isfile(f"{usual}/airflow.cfg"):
        environment.setdefault("AIRFLOW_CONFIG", f"{usual}/airflow.cfg")
    environment.update(
        AIRFLOW_HOME=os.getcwd() if paths[0] == "dags" else scratch,
        AIRFLOW__CORE__DAGS_FOLDER=os.path.abspath(paths[0]),
        AIRFLOW__CORE__LOAD_EXAMPLES="False",
        AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="0",
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{scratch}/no-database-in-dagwright/none.db",
        AIRFLOW__LOGGING__BASE_LOG_FOLDER=f"{scratch}/logs",
        AIRFLOW__LOGGING__REMOTE_LOGGING="False",
        _AIRFLOW__SKIP_DATABASE_EXECUTOR_COMPATIBILITY_CHECK="1",
    )
    # The pod's user has no name in the image.
    environment.setdefault("USER", "airflow")
    sys.path += [path for path in map(os.path.abspath, (*paths, f"{usual}/{SETTINGS_FOLDER}")) if path not in sys.path]
    # A runner that has waited has looked into these folders before they had any file.
    importlib.invalidate_caches()


def shape_of(dag: Any) -> str:
    """Returns a digest of what a Pipeline fixes of a DAG: its tasks, its edges and its schedule."""
    edges = sorted((task.task_id, sorted(task.upstream_task_ids)) for task in dag.tasks)
    timetable = [str(getattr(dag.timetable, name, "")) for name in ("_expression", "expression", "_delta", "delta")]
    return digest(json.dumps([edges, sorted({*timetable} - {""})]))


def skip_queries_while_loading() -> None:
    """In Airflow 2, a SubDagOperator looks up its pool while its file loads, and a schedule an alias's datasets."""
    if is_airflow_2():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            find("airflow.operators.subdag:SubDagOperator")._validate_pool = lambda *_, **__: None
        vars(importlib.import_module("airflow.datasets"))["expand_alias_to_datasets"] = lambda *_, **__: []
