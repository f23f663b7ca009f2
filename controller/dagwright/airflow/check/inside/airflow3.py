"""Gives Airflow 3 real task instances. They ask a supervisor for all that they need, and this stands in for it."""

from __future__ import annotations

import importlib
import uuid
from datetime import datetime, timezone
from typing import Any

from dagwright.airflow.forking import Json
from dagwright.runner.airflow.setup import find


class Airflow3:
    def __init__(self, variables: dict[str, str], connections: dict[str, Json]) -> None:
        self._variables, self._connections = variables, connections
        self._messages = importlib.import_module("airflow.sdk.execution_time.comms")
        self._models = importlib.import_module("airflow.sdk.api.datamodels._generated")
        runner: Any = importlib.import_module("airflow.sdk.execution_time.task_runner")
        runner.SUPERVISOR_COMMS, self.instance_class = self, runner.RuntimeTaskInstance
        self._xcoms: dict[str, dict[int, Json]] = {}
        self._previous: Json = {}
        self._times: Json = {}
        self._run: Any = None
        self._count = 0

    def _error(self, kind: str) -> Any:
        return self._messages.ErrorResponse(error=getattr(find("airflow.sdk.exceptions:ErrorType"), kind))

    def _of_xcoms(self, kind: str, msg: Any) -> Any:
        messages, instances = self._messages, self._xcoms.get(msg.task_id, {}) if msg.dag_id == self._run.dag_id else {}
        values = [each[msg.key] for each in instances.values() if msg.key in each]
        if kind == "GetXCom":
            index = -1 if msg.map_index is None else msg.map_index
            return messages.XComResult(key=msg.key, value=instances.get(index, {}).get(msg.key))
        if kind == "GetXComCount":
            return messages.XComCountResponse(len=len(values))
        if kind == "GetXComSequenceSlice":
            return messages.XComSequenceSliceResult(root=values[msg.start : msg.stop : msg.step])
        is_there = -len(values) <= msg.offset < len(values)
        return messages.XComSequenceIndexResult(root=values[msg.offset]) if is_there else self._error("XCOM_NOT_FOUND")

    def send(self, msg: Any) -> Any:
        kind, messages = type(msg).__name__, self._messages
        if kind.startswith("GetXCom"):
            return self._of_xcoms(kind, msg)
        if kind == "GetVariable":
            if msg.key not in self._variables:
                return self._error("VARIABLE_NOT_FOUND")
            return messages.VariableResult(key=msg.key, value=self._variables[msg.key])
        if kind == "GetConnection":
            if msg.conn_id not in self._connections:
                return self._error("CONNECTION_NOT_FOUND")
            return messages.ConnectionResult(conn_id=msg.conn_id, **self._connections[msg.conn_id])
        if kind == "GetPrevSuccessfulDagRun":
            return messages.PrevSuccessfulDagRunResult(**self._previous)
        if kind == "GetTICount":
            return messages.TICount(count=self._count)
        if kind == "PutVariable":
            self._variables[msg.key] = msg.value
        elif kind != "MaskSecret":
            raise RuntimeError(f"the check has no answer to {kind}")
        return None

    def start(self, dag: Any, kind: str, date: Any, interval: Any, times: tuple[Any, Any]) -> None:
        """Lets the run before succeed, and starts the next. `times` are when that starts and will end."""
        self._previous = self._times if self._run and self._run.dag_id == dag.dag_id else {}
        self._times = {"data_interval_start": interval[0], "data_interval_end": interval[1]}
        self._times |= {"start_date": times[0], "end_date": times[1]}
        run_id = find("airflow.models.dagrun:DagRun").generate_run_id(
            run_type=find("airflow.utils.types:DagRunType")(kind), logical_date=date, run_after=interval[1]
        )
        fields = dict.fromkeys(name for name, each in self._models.DagRun.model_fields.items() if each.is_required())
        fields |= {**self._times, "dag_id": dag.dag_id, "run_id": run_id, "logical_date": date, "end_date": None}
        fields |= {"run_after": interval[1], "run_type": kind, "state": "running", "conf": {}}
        self._run = self._models.DagRun(**{**fields, "consumed_asset_events": []})

    def keep(self, xcoms: dict[str, dict[int, Json]]) -> None:
        """Makes these the only XComs."""
        self._xcoms = xcoms

    def instance(self, task: Any, index: int, count: int) -> tuple[Any, Any]:
        """Returns a task instance and its context."""
        self._count, retries = count, task.retries or 0
        instance = self.instance_class.model_construct(
            id=uuid.uuid4(),
            task_id=task.task_id,
            dag_id=task.dag_id,
            run_id=self._run.run_id,
            try_number=1,
            map_index=index,
            task=task,
            max_tries=retries,
            start_date=datetime.now(timezone.utc),
            state=self._models.TaskInstanceState.RUNNING,
            _ti_context_from_server=self._models.TIRunContext(dag_run=self._run, max_tries=retries),
        )
        return instance, instance.get_template_context()
