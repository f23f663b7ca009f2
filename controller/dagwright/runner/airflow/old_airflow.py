"""Asks the Airflow that DAGs are moving from how its runs went, through its REST API."""

from __future__ import annotations

import base64
import json
import ssl
from collections.abc import Callable
from datetime import datetime, timezone
from functools import cached_property
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

from dagwright.runner.airflow.classes import exception
from dagwright.runner.airflow.lookups import LookupFailed
from dagwright.runner.airflow.names import OLD_AIRFLOW
from dagwright.runner.airflow.namespace import Refused
from dagwright.runner.airflow.other_runs import Run
from dagwright.runner.airflow.setup import find, is_airflow_2
from dagwright.runner.protocol import TaskError


class Unreachable(TaskError):
    """Reports trouble that may pass, such as a restart of Airflow's web server."""


class OldAirflow:
    def __init__(self, connection: Any) -> None:
        self._connection, self._extra, host = connection, connection.extra_dejson, connection.host or ""
        address = host if "://" in host else f"{connection.schema or 'http'}://{host}"
        self.address = address.rstrip("/") + (f":{connection.port}" if connection.port else "")

    def _call(self, path: str, authorization: str = "", body: Any = None) -> Any:
        """Returns the answer, or None if there is no such thing."""
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        request, verify = (
            Request(self.address + path, body and json.dumps(body).encode(), headers),
            self._extra.get("verify"),
        )
        if authorization:
            request.add_unredirected_header("Authorization", authorization)
        tls = ssl.create_default_context(cafile=verify) if isinstance(verify, str) else None
        try:
            with urlopen(request, timeout=30, context=tls) as reply:
                return json.load(reply)
        except HTTPError as error:
            if error.code == 404:
                return None
            if error.code >= 500 or error.code == 429:
                raise Unreachable(f"Airflow at {self.address} answers {error.code}") from None
            trouble = f"answers {error.code} to {path.partition('?')[0]}"
        except (OSError, HTTPException) as error:
            if not isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
                raise Unreachable(f"Airflow at {self.address} does not answer: {error}") from None
            trouble = "has a certificate that is not trusted"
        except ValueError:
            trouble = "does not answer in JSON"
        raise TaskError(f"Airflow at {self.address} {trouble}; check the connection {OLD_AIRFLOW}")

    @cached_property
    def _token(self) -> str | None:
        token = self._extra.get("token") or self._extra.get("Authorization", "").removeprefix("Bearer ")
        return f"Bearer {token}" if token else None

    @cached_property
    def _version(self) -> int:
        return 2 if self._call("/api/v2/version", self._token or "") else 1

    @cached_property
    def _authorization(self) -> str:
        login = {"username": self._connection.login or "", "password": self._connection.password or ""}
        if self._token or not login["username"]:
            return self._token or ""
        if self._version == 1:
            return "Basic " + base64.b64encode(":".join(login.values()).encode()).decode()
        if (given := self._call("/auth/token", body=login)) is None:
            raise TaskError(f"Airflow at {self.address} gives no tokens; put one in the extra of {OLD_AIRFLOW}")
        return f"Bearer {given['access_token']}"

    def _get(self, *parts: str, **query: Any) -> Any:
        path = "/".join(quote(part, safe="") for part in parts)
        return self._call(f"/api/v{self._version}/dags/{path}?{urlencode(query)}", self._authorization)

    def task_ids(self, dag_id: str) -> list[str] | None:
        """Returns None if Airflow has no such DAG."""
        found = self._get(dag_id, "tasks")
        return None if found is None else [task["task_id"] for task in found["tasks"]]

    def _instances(self, *path: str) -> dict[int, str | None]:
        if one := self._get(*path):
            return {-1: one["state"]}
        states: dict[int, str | None] = {}
        while page := (self._get(*path, "listMapped", offset=len(states)) or {}).get("task_instances"):
            states.update((each["map_index"], each["state"]) for each in page)
            if len(states) != page[-1]["map_index"] + 1:
                raise Unreachable(f"Airflow at {self.address} lists only some instances of {path[-1]}")
        return states

    def run(self, dag_id: str, date: datetime, wanted: Callable[[list[str]], list[str]]) -> Run | None:
        """Returns the run for a date, with those of the DAG's tasks that `wanted` picks."""
        field = "execution_date" if self._version == 1 else "logical_date"
        bounds = dict.fromkeys((f"{field}_gte", f"{field}_lte"), date.astimezone(timezone.utc).isoformat())
        if not (runs := (self._get(dag_id, "dagRuns", **bounds) or {}).get("dag_runs")):
            return None
        run_id, names = runs[0]["dag_run_id"], wanted(self.task_ids(dag_id) or [])
        tasks = {name: self._instances(dag_id, "dagRuns", run_id, "taskInstances", name) for name in names}
        return Run(run_id, runs[0]["state"], tasks, f"Airflow at {self.address}")


def old_airflow() -> OldAirflow | None:
    """Returns None if there is no connection to it."""
    hook = find("airflow.hooks.base:BaseHook" if is_airflow_2() else "airflow.sdk:BaseHook")
    try:
        return OldAirflow(hook.get_connection(OLD_AIRFLOW))
    except exception("AirflowNotFoundException"):
        return None
    except LookupFailed as failure:
        if not isinstance(failure.__cause__, Refused):
            raise
        print(failure, flush=True)
        return None
