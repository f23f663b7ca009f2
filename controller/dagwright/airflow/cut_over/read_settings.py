"""Reads what Airflow gives its tasks: connections, variables, pools and settings. This runs in the user's Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

Json = dict[str, Any]
CONNECTION_PREFIX = "AIRFLOW_CONN_"


def _each(session: Any, model: Any, name: Any, read: Callable[[Any], Any]) -> Json:
    """Reads rows one at a time. One that cannot be decrypted gives None."""
    invalid_token, found = import_module("cryptography.fernet").InvalidToken, dict[str, Any]()
    for number, key in session.query(model.id, name).all():
        try:
            if (row := session.get(model, number)) is not None:
                found[key] = read(row)
        except (invalid_token, import_module("airflow.exceptions").AirflowException):
            found[key] = None
    return found


def _fields(connection: Any) -> Json:
    fields = {name: getattr(connection, name) for name in ("host", "port", "login", "password", "schema", "extra")}
    return {name: str(value) for name, value in {"type": connection.conn_type, **fields}.items() if value is not None}


def variables(session: Any) -> Json:
    model = import_module("airflow.models.variable").Variable
    return _each(session, model, model.key, lambda row: "" if row._val is None else row.val)


def _given_connections(environment: Mapping[str, str]) -> Json:
    backend = import_module("airflow.secrets.environment_variables").EnvironmentVariablesBackend()
    found = dict[str, Any]()
    for name in environment:
        if name.startswith(CONNECTION_PREFIX) and name.isupper():
            conn_id = name[len(CONNECTION_PREFIX) :].lower()
            try:
                found[conn_id] = _fields(backend.get_connection(conn_id))
            except Exception:
                found[conn_id] = None
    return found


def _options(conf: Any) -> list[Json]:
    """Lists the options that differ from Airflow's defaults, with those that come from a command resolved."""
    found, described = [], conf.configuration_description
    for section, options in conf.as_dict(display_sensitive=True, raw=True).items():
        for key in options:
            try:
                value = conf.get(section, key, suppress_warnings=True)
            except Exception:
                value = options[key]
            if str(value) != str(conf.get_default_value(section, key)) and (
                value or conf.get_default_value(section, key)
            ):
                known = {"is_known": section in described, "is_secret": (section, key) in conf.sensitive_config_values}
                found.append({"section": section, "key": key, "value": str(value), **known})
    return found


def folders() -> dict[str, str]:
    configuration = import_module("airflow.configuration")
    conf = configuration.conf
    return {
        "home": str(configuration.AIRFLOW_HOME),
        "dags": conf.get("core", "dags_folder"),
        "plugins": conf.get("core", "plugins_folder"),
        "logs": conf.get("logging", "base_log_folder"),
    }


def settings(session: Any, environment: Mapping[str, str]) -> Json:
    conf, model = import_module("airflow.configuration").conf, import_module("airflow.models.connection").Connection
    pool = import_module("airflow.models.pool").Pool
    own = [conf.get("database", "sql_alchemy_conn"), *conf.get("core", "fernet_key", fallback="").split(",")]
    return {
        "major": int(import_module("airflow").__version__.partition(".")[0]),
        "connections": _each(session, model, model.conn_id, _fields),
        "given_connections": _given_connections(environment),
        "variables": variables(session),
        "pools": dict(session.query(pool.pool, pool.slots).all()),
        "options": _options(conf),
        "environment": dict(environment),
        "own_secrets": list(filter(None, own)),
    }
