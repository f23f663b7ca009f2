"""Builds an operator's context from what Dagwright knows of the run."""

from __future__ import annotations

import importlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

from dagwright.runner.airflow.setup import find, is_airflow_2
from dagwright.runner.protocol import TaskError, encode_output

RETURN_VALUE = "return_value"
# An output is the return value. If there are other XComs, or it is not plain JSON, they all go under this key.
XCOMS = "__xcoms__"


def _serde(name: str) -> Any:
    return find(f"airflow.sdk.serde:{name}", f"airflow.serialization.serde:{name}")


def as_output(pushed: Mapping[str, Any]) -> Any:
    if set(pushed) <= {RETURN_VALUE}:
        try:
            if json.loads(encode_output(value := pushed.get(RETURN_VALUE), any_size=True)) == value:
                return value
        except TaskError:
            pass
    return {XCOMS: json.loads(json.dumps({key: _serde("serialize")(value) for key, value in pushed.items()}))}


def _pushed(output: Any, task: Any) -> dict[str, Any]:
    if isinstance(output, dict) and XCOMS in output:
        pushed = {key: _serde("deserialize")(value) for key, value in output[XCOMS].items()}
    else:
        pushed = {} if output is None else {RETURN_VALUE: output}
    several = getattr(task, "multiple_outputs", False) and isinstance(pushed.get(RETURN_VALUE), dict)
    return {**pushed[RETURN_VALUE], **pushed} if several else pushed


def expansion_of(task: Any) -> Any:
    """Returns what a task is mapped over, itself or through its group, or None."""
    if hasattr(task, "partial_kwargs"):
        return task._get_specified_expand_input()
    return group._expand_input if (group := task.get_closest_mapped_task_group()) else None


class TaskInstance:
    """Stands in for Airflow's TaskInstance, which is a row in the database."""

    def __init__(self, task: Any, run: Mapping[str, Any], outputs: Mapping[str, Any], index: int) -> None:
        self.task, self.task_id, self.dag_id, self.map_index = task, task.task_id, task.dag_id, index
        self.run_id, self.try_number, self.max_tries, self.log_url = run["id"], run["attempt"], task.retries, run["url"]
        self.state, self.hostname, self.pool, self.operator = "running", "", task.pool, task.task_type
        self.id = self.end_date = self.duration = None
        self.log, self._outputs = logging.getLogger("airflow.task"), outputs
        self.pushed: dict[str, Any] = {}
        self.context: Any = {}

    def __getattr__(self, name: str) -> Any:
        if name in ("logical_date", "execution_date", "start_date", "dag_run"):
            return self.context["logical_date" if name == "execution_date" else name]
        raise AttributeError(f"a task instance has no {name} in Dagwright, which has no Airflow database")

    def __repr__(self) -> str:
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id} [{self.state}]>"

    def get_template_context(self, *_: Any, **__: Any) -> Any:
        return self.context

    def get_dagrun(self, *_: Any, **__: Any) -> Any:
        return self.context["dag_run"]

    def render_templates(self, *_: Any, **__: Any) -> None:
        self.task.render_template_fields(self.context)

    def xcom_push(self, key: str, value: Any, *_: Any, **__: Any) -> None:
        self.pushed[key] = value

    def _each_of(self, task_id: str) -> list[dict[str, Any]]:
        """Returns the XComs of each of a task's instances."""
        if task_id == self.task_id:
            return [self.pushed]
        if task_id not in self._outputs:
            return []
        task, output = self.task.dag.get_task(task_id), self._outputs[task_id]
        return [_pushed(each, task) for each in (output or () if expansion_of(task) is not None else [output])]

    def pull(self, task_id: str, key: str, default: Any = None, indexes: Any = None) -> Any:
        every, task = self._each_of(task_id), self.task.dag.task_dict.get(task_id)
        if task is None or expansion_of(task) is None or task_id == self.task_id:
            return every[0].get(key, default) if every else default
        if indexes is None and expansion_of(task) is expansion_of(self.task) and not hasattr(task, "partial_kwargs"):
            indexes = self.map_index
        if isinstance(indexes, int):
            return every[indexes].get(key, default) if 0 <= indexes < len(every) else default
        return [each[key] for n, each in enumerate(every) if key in each and (indexes is None or n in indexes)]

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = RETURN_VALUE,
        include_prior_dates: bool = False,
        *_: Any,
        map_indexes: Any = None,
        default: Any = None,
        **__: Any,
    ) -> Any:
        if dag_id not in (None, self.dag_id) or include_prior_dates:
            raise TaskError("xcom_pull can read only this run in Dagwright")
        key = key or RETURN_VALUE
        if task_ids is None:
            # Airflow 2 takes the latest XCom of any task, and Airflow 3 only the task's own.
            order = [each.task_id for each in self.task.dag.topological_sort()] if is_airflow_2() else []
            having = [name for name in (*order, self.task_id) if any(key in each for each in self._each_of(name))]
            return self.pull(having[-1], key, default) if having else default
        names = [task_ids] if isinstance(task_ids, str) else list(task_ids)
        unknown = {name for name in names if name not in self._outputs and self.state == "running"}
        if missed := unknown and unknown & self.task.get_flat_relative_ids(upstream=True):
            raise TaskError(f"the import did not see that this task pulls from {min(missed)}; add it to kwargs.xcoms")
        if isinstance(task_ids, str):
            return self.pull(task_ids, key, default, map_indexes)
        values = [self.pull(name, key, default, map_indexes) for name in names]
        return [value for value in values if value is not None] if is_airflow_2() else values


class _Lookup:
    """Implements `var.value`, `var.json` and `conn` for templates."""

    def __init__(self, fetch: Any) -> None:
        self._fetch = fetch

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__") or key == "_fetch":
            raise AttributeError(key)
        return self._fetch(key)

    def get(self, key: str, *default: Any) -> Any:
        try:
            return self._fetch(key)
        except Exception:
            if not default:
                raise
            return default[0]


def _dates(run: Mapping[str, Any]) -> dict[str, Any]:
    import pendulum

    names = ("logical_date", "data_interval_start", "data_interval_end")
    names += ("prev_data_interval_start_success", "prev_data_interval_end_success")  # type: ignore[assignment]
    dates: dict[str, Any] = {name: run[name] and pendulum.parser.parse(run[name]).in_tz("UTC") for name in names}  # type: ignore[union-attr]
    date, end = dates["logical_date"], dates["data_interval_end"]
    days = {"ds": date}
    if is_airflow_2():
        before = date - (end - dates["data_interval_start"])
        dates |= {"execution_date": date, "next_execution_date": end, "prev_execution_date": before}
        dates |= {"prev_execution_date_success": dates["prev_data_interval_start_success"]}
        days |= {
            "next_ds": end,
            "prev_ds": before,
            "yesterday_ds": date - timedelta(1),
            "tomorrow_ds": date + timedelta(1),
        }
    for name, day in days.items():
        dates |= {name: day.strftime("%Y-%m-%d"), f"{name}_nodash": day.strftime("%Y%m%d")}
    stamp = date.strftime("%Y%m%dT%H%M%S")
    dates |= {"ts": date.isoformat(), "ts_nodash": stamp, "ts_nodash_with_tz": f"{stamp}+0000"}
    return dates | {"start_date": pendulum.now("UTC"), "prev_start_date_success": None, "prev_end_date_success": None}


def context_of(ti: TaskInstance, run: Mapping[str, Any]) -> Any:
    task, dag, dates, given = ti.task, ti.task.dag, _dates(run), dict(run["params"])
    defaults = {**dag.params.dump(), **dict(task.params.dump() if hasattr(task.params, "dump") else task.params or {})}
    conf = given.pop("conf", {}) if "conf" not in dag.params else {}
    conf = {name: value for name, value in given.items() if value != dag.params.dump().get(name)} | conf
    variable = find("airflow.models:Variable" if is_airflow_2() else "airflow.sdk:Variable")
    hook = find("airflow.hooks.base:BaseHook" if is_airflow_2() else "airflow.sdk:BaseHook")
    dag_run = SimpleNamespace(dag_id=dag.dag_id, dag=dag, run_id=run["id"], conf=conf, state="running", **dates)
    dag_run.external_trigger = type(dag.timetable).__name__ == "NullTimetable"
    dag_run.run_type = "manual" if dag_run.external_trigger else "scheduled"
    dag_run.run_after, dag_run.get_dag = dates["data_interval_end"], lambda: dag
    values = dates | {
        "dag": dag,
        "dag_run": dag_run,
        "task": task,
        "ti": ti,
        "task_instance": ti,
        "run_id": run["id"],
        "params": defaults | conf,
        "macros": importlib.import_module("airflow.macros" if is_airflow_2() else "airflow.sdk.execution_time.macros"),
        "var": {"value": _Lookup(variable.get), "json": _Lookup(lambda key: json.loads(variable.get(key)))},
        "conn": _Lookup(hook.get_connection),
        "task_instance_key_str": f"{dag.dag_id}__{task.task_id}__{dates['ds_nodash']}",
        "inlets": task.inlets,
        "outlets": task.outlets,
        "test_mode": False,
        "task_reschedule_count": 0,
        "map_index_template": None,
    }
    if is_airflow_2():
        return find("airflow.utils.context:Context")(values | {"conf": find("airflow.configuration:conf")})
    return values | {"outlet_events": find("airflow.sdk.execution_time.context:OutletEventAccessors")()}


class Expansion:
    """Works out the arguments of a mapped task's instances, in Airflow's order."""

    def __init__(self, expand_input: Any, context: Any) -> None:
        self._context, self._given = context, expand_input.value
        # What came from an XCom is data, and must not be rendered.
        self.data_ids: set[int] = set()

    def _values(self, given: Any) -> Sequence[Any]:
        values = given.resolve(self._context) if hasattr(given, "resolve") else given
        if values is None or isinstance(values, (str, int, float)):
            raise TaskError(f"a task can be mapped over a list or a dict, not {values!r:.60}")
        return list(values.items()) if isinstance(values, Mapping) else values

    def __len__(self) -> int:
        count = 1
        for given in self._given.values() if isinstance(self._given, dict) else [self._given]:
            count *= len(self._values(given))
        return count

    def at(self, index: int) -> dict[str, Any]:
        if not isinstance(self._given, dict):
            chosen = self._values(self._given)[index]
            chosen = dict(chosen.resolve(self._context) if hasattr(chosen, "resolve") else chosen)
            self.data_ids |= set(map(id, chosen.values())) if hasattr(self._given, "resolve") else set()
            return chosen
        chosen = {}
        for name, given in reversed(self._given.items()):
            index, position = divmod(index, len(values := self._values(given)))
            chosen[name] = values[position]
            self.data_ids |= {id(chosen[name])} if hasattr(given, "resolve") else set()
        return chosen
