"""Lets Airflow find variables and connections in the namespace, and set variables there."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from dagwright.runner.airflow.names import SECRETS, SET_VARIABLES, VARIABLES, object_name, unique_name, variable_key
from dagwright.runner.airflow.namespace import Refused, namespace
from dagwright.runner.airflow.set_variables import record_of, still_counts, value_in
from dagwright.runner.airflow.setup import find, is_airflow_2
from dagwright.runner.masking import connection, note_secrets, plain_key
from dagwright.runner.protocol import TaskError
from dagwright.runner.secret_looks import is_credential_key, is_public_key

_FIELDS = {"username": "login", "user": "login", "database": "schema", "type": "conn_type"}
_FIELDS |= {name.replace("_", ""): name for name in ("conn_type", "host", "login", "password", "schema", "extra")}
_BUILT_IN = {"fs_default": '{"conn_type": "fs", "extra": {"path": "/"}}'}
_LOOKS_SECRET = (
    r"(?i)^[^=]*(authorization|webhook)|://[^/\s]*:[^/\s]+@|[ ;?&]\w*(passw(or)?d|pwd|token|key|sig)=|PRIVATE KEY--"
)
_SECRETS_PREFIX = "AIRFLOW_SECRETS_"


class LookupFailed(BaseException):
    """Reports that it is not known whether a variable or a connection exists.

    Airflow takes any Exception for a missing value, and would go on with a default.
    """


def _keys(kind: str, name: str, what: str) -> dict[str, str]:
    try:
        return namespace().keys(kind, name) or {}
    except Refused as refusal:
        remedy = "add that name to a Role of the task's service account, as dagwright cut-over does"
        raise LookupFailed(f"{what} would be in {kind}/{name}, which this task may not read; {remedy}") from refusal
    except TaskError as error:
        raise LookupFailed(f"{what} could not be read: {error}") from None


def _note_credentials(key: str, value: Any) -> None:
    """Has the passwords and tokens within a value masked. As in Airflow, the rest of it is ordinary data."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, (dict, list)):
        for name, each in value.items() if isinstance(value, dict) else enumerate(value):
            _note_credentials(
                key if isinstance(name, int) or (is_credential_key(key) and not is_public_key(name)) else name, each
            )
    elif isinstance(value, str) and (is_credential_key(key) or re.search(_LOOKS_SECRET, f"{key}={value}")):
        note_secrets({key or "value": value})


def as_airflow_connection(keys: Mapping[str, str], kind: str | None = None) -> str:
    """Returns an Airflow connection, made from a Secret that has Dagwright's keys or Airflow's."""
    has_fields = "id" in keys or {"type", "host"} <= set(keys)
    address = "" if has_fields else keys.get("url") or keys.get("uri") or ""
    if address and not address.startswith(("http://", "https://")):
        return address
    fields: dict[str, Any] = {"conn_type": kind or ("http" if address else "generic"), "host": address or None}
    fields |= {field: keys[key] for key, field in _FIELDS.items() if key in keys}
    fields["conn_type"] = {"postgresql": "postgres", "mariadb": "mysql"}.get(fields["conn_type"], fields["conn_type"])
    return json.dumps(fields | ({"port": int(keys["port"])} if keys.get("port") else {}))


def find_connection(conn_id: str) -> str | None:
    keys = _keys("secrets", object_name(conn_id), what := f"the connection {conn_id}")
    if keys.get("id", conn_id).strip() != conn_id:
        keys = _keys("secrets", unique_name(conn_id), what)
    if not keys:
        return _BUILT_IN.get(conn_id)
    _note_credentials("", keys)
    return as_airflow_connection({plain_key(key): text.rstrip("\r\n") for key, text in keys.items()})


def _given(name: str) -> str | None:
    """Returns the value that people have given a variable."""
    key, what = variable_key(name), f"the variable {name}"
    if (value := _keys("secrets", SECRETS, what).get(key)) is None:
        return _keys("configmaps", VARIABLES, what).get(key)
    return value


def find_variable(name: str) -> str | None:
    value = _given(name)
    if text := _keys("secrets", SET_VARIABLES, f"the variable {name}").get(variable_key(name)):
        value = value_in(text) if still_counts(text, value) else value
    _note_credentials(name, value)
    return value


def _write(name: str, value: str | None) -> None:
    namespace().set_keys(SET_VARIABLES, {variable_key(name): record_of(value, _given(name))})


def _set(key: str, value: Any, description: Any = None, serialize_json: bool = False, *_: Any, **__: Any) -> None:
    _write(key, json.dumps(value, indent=2) if serialize_json else str(value))


def _update(key: str, value: Any, serialize_json: bool = False, *_: Any, **__: Any) -> None:
    if find_variable(key) is None:
        raise KeyError(f"Variable {key} does not exist")
    _set(key, value, None, serialize_json)


def _delete(key: str, *_: Any, **__: Any) -> int:
    existed = find_variable(key) is not None
    _write(key, None)
    return int(existed)


def _after(usual: Callable[..., Any], ours: Callable[[str], str | None]) -> Callable[..., Any]:
    def lookup(backend: Any, *args: Any, **kwargs: Any) -> Any:
        found = usual(backend, *args, **kwargs)
        return ours(args[0] if args else kwargs.get("key") or kwargs["conn_id"]) if found is None else found

    return lookup


def leave_out_the_database() -> None:
    database = find("airflow.secrets.metastore:MetastoreBackend")
    database.get_variable = database.get_connection = lambda *_, **__: None


def read_from_the_namespace() -> None:
    """The namespace comes after any secrets backend and the environment, as the database does."""
    backend = find("airflow.secrets.environment_variables:EnvironmentVariablesBackend")
    backend.get_variable = _after(backend.get_variable, find_variable)
    backend.get_conn_value = _after(backend.get_conn_value, find_connection)


def write_to_the_namespace() -> None:
    for variable in map(find, ("airflow.models.variable:Variable", "airflow.sdk:Variable")[: 2 - is_airflow_2()]):
        variable.set, variable.update, variable.delete = (
            staticmethod(_set),
            staticmethod(_update),
            staticmethod(_delete),
        )


def use_the_environment(variables: Mapping[str, str], connections: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """Serves a Pipeline that names its variables and Secrets itself. Returns the keys of the Secret of secrets."""
    environment = os.environ
    secrets = {
        key[len(_SECRETS_PREFIX) :]: text for key, text in environment.items() if key.startswith(_SECRETS_PREFIX)
    }
    environment.update({f"AIRFLOW_VAR_{key.upper()}": value for key, value in {**variables, **secrets}.items()})
    environment.setdefault("AIRFLOW_CONN_FS_DEFAULT", _BUILT_IN["fs_default"])
    for name, source in connections.items():
        if keys := connection(re.sub(r"\W", "_", source["secret"]).upper() + "_"):
            environment[f"AIRFLOW_CONN_{name.upper()}"] = as_airflow_connection(keys, source.get("type"))
    return secrets
