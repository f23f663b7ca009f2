"""Loads DAG files with the Airflow that is installed, 2 or 3, and lets it do without its database."""

from __future__ import annotations

import importlib.util
import inspect
import json
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from dagwright.runner.masking import connection
from dagwright.runner.naming import digest
from dagwright.runner.protocol import TaskError

# This Secret holds sensitive variables, and the secrets that were taken out of the source.
SECRETS = "airflow-secrets"
SECRETS_PREFIX = "AIRFLOW_SECRETS_"
PLACEHOLDER = "<<airflow-secrets/{}>>"
_CONNECTION_FIELDS = {"username": "login", "user": "login", "database": "schema", "type": "conn_type"}
_CONNECTION_FIELDS |= {name.replace("_", ""): name for name in ("conn_type", "host", "login", "password", "schema")}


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
    lines = re.findall(r"(?m)^[\w.]*(?:Error|Exception|Timeout|NotFound)\w*: .*", traceback)
    return str(lines[-1] if lines else traceback.strip().rpartition("\n")[2])


def _as_airflow_connection(keys: Mapping[str, str], kind: str | None) -> str:
    """Returns an Airflow connection, made from a Secret that has Dagwright's keys or Airflow's."""
    address = keys.get("url") or keys.get("uri") or ""
    if address and not address.startswith(("http://", "https://")):
        return address
    fields: dict[str, Any] = {"conn_type": kind or ("http" if address else "generic"), "host": address or None}
    fields |= {field: keys[key] for key, field in _CONNECTION_FIELDS.items() if key in keys}
    fields["conn_type"] = {"postgresql": "postgres", "mariadb": "mysql"}.get(fields["conn_type"], fields["conn_type"])
    fields |= {"port": int(keys["port"])} if "port" in keys else {}
    return json.dumps(fields | ({"extra": keys["extra"]} if "extra" in keys else {}))


def _restore_secrets(folder: str) -> None:
    def value(found: re.Match[str]) -> str:
        if SECRETS_PREFIX + found[1] not in os.environ:
            raise TaskError(f"the Secret {SECRETS} has no key {found[1]}")
        return os.environ[SECRETS_PREFIX + found[1]].rstrip("\r\n")

    for path in (os.path.join(above, name) for above, _, names in os.walk(folder) for name in names):
        with open(path, "r+", encoding="utf-8", newline="") as file:
            if (restored := re.sub(PLACEHOLDER.format(r"(\w+)"), value, text := file.read())) != text:
                file.seek(0)
                file.truncate(file.write(restored) and None)


def configure(paths: list[str]) -> None:
    """Sets what Airflow reads when it is imported. Call it in the folder of the pipeline's files."""
    environment, home = os.environ, os.path.abspath("../airflow")
    if usual := environment.get("AIRFLOW_HOME"):
        environment.setdefault("AIRFLOW__CORE__PLUGINS_FOLDER", f"{usual}/plugins")
        if os.path.isfile(f"{usual}/airflow.cfg"):
            environment.setdefault("AIRFLOW_CONFIG", f"{usual}/airflow.cfg")
    environment.update(
        AIRFLOW_HOME=home,
        AIRFLOW__CORE__DAGS_FOLDER=os.path.abspath(paths[0]),
        AIRFLOW__CORE__LOAD_EXAMPLES="False",
        AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="0",
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{home}/none.db",
        AIRFLOW__LOGGING__BASE_LOG_FOLDER=f"{home}/logs",
        AIRFLOW__LOGGING__REMOTE_LOGGING="False",
        _AIRFLOW__SKIP_DATABASE_EXECUTOR_COMPATIBILITY_CHECK="1",
    )
    # The pod's user has no name in the image.
    environment.setdefault("USER", "airflow")
    sys.path += [path for path in map(os.path.abspath, paths) if path not in sys.path]
    # A runner that has waited has looked into these folders before they had any file.
    importlib.invalidate_caches()


def prepare(paths: list[str], variables: Mapping[str, str], connections: Mapping[str, Mapping[str, str]]) -> None:
    """Sets up Airflow's environment and loads Airflow. Call it in the folder of the pipeline's files."""
    configure(paths)
    environment = os.environ
    environment.setdefault("AIRFLOW_CONN_FS_DEFAULT", '{"conn_type": "fs", "extra": {"path": "/"}}')
    secret = {key[len(SECRETS_PREFIX) :]: value for key, value in environment.items() if key.startswith(SECRETS_PREFIX)}
    environment.update({f"AIRFLOW_VAR_{key.upper()}": value for key, value in {**variables, **secret}.items()})
    for name, source in connections.items():
        if keys := connection(re.sub(r"\W", "_", source["secret"]).upper() + "_"):
            environment[f"AIRFLOW_CONN_{name.upper()}"] = _as_airflow_connection(keys, source.get("type"))
    _restore_secrets(".")
    if importlib.util.find_spec("airflow") is None:
        raise TaskError("Airflow is not installed here; give the task your Airflow image, or dagwright run --python")
    database = importlib.import_module("airflow.secrets.metastore").MetastoreBackend
    database.get_variable = database.get_connection = lambda *_, **__: None


def shape_of(dag: Any) -> str:
    """Returns a digest of what a Pipeline fixes of a DAG: its tasks, its edges and its schedule."""
    edges = sorted((task.task_id, sorted(task.upstream_task_ids)) for task in dag.tasks)
    timetable = [str(getattr(dag.timetable, name, "")) for name in ("_expression", "expression", "_delta", "delta")]
    return digest(json.dumps([edges, sorted({*timetable} - {""})]))
