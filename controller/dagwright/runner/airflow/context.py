"""Builds an operator's context from what Dagwright knows of the run."""

from __future__ import annotations

import copy
import importlib
import warnings
from collections.abc import Mapping
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

from dagwright.runner.airflow.dag_run import DagRun
from dagwright.runner.airflow.instance import TaskInstance
from dagwright.runner.airflow.setup import find, is_airflow_2

_OF_2, _OF_3 = "airflow.utils.context", "airflow.sdk.execution_time.context"


def _days(**dates: Any) -> dict[str, Any]:
    forms = ("", "%Y-%m-%d"), ("_nodash", "%Y%m%d")
    return {name + ending: date and date.strftime(form) for name, date in dates.items() for ending, form in forms}


def _dates_of_2(run: DagRun) -> dict[str, Any]:
    date, dag = run.logical_date, run.dag
    before = after = date
    if not run.external_trigger:
        interval = find("airflow.timetables.base:DataInterval")(run.data_interval_start, run.data_interval_end)
        following = dag.next_dagrun_info(interval, restricted=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            before, after = dag.previous_schedule(date), following and following.logical_date
    days = _days(next_ds=after, prev_ds=before, yesterday_ds=date - timedelta(1), tomorrow_ds=date + timedelta(1))
    success = run.get_previous_dagrun("success")
    return days | {
        "execution_date": date,
        "next_execution_date": after,
        "prev_execution_date": before,
        "prev_execution_date_success": success and success.logical_date,
    }


def _dates(run: DagRun) -> dict[str, Any]:
    date, success = run.logical_date, run.get_previous_dagrun("success")
    dates = {name: getattr(run, name) for name in ("logical_date", "data_interval_start", "data_interval_end")}
    for name in ("data_interval_start", "data_interval_end", "start_date", "end_date"):
        dates[f"prev_{name}_success"] = success and getattr(success, name)
    dates |= {"ts": date.isoformat(), "ts_nodash": date.strftime("%Y%m%dT%H%M%S")}
    dates["ts_nodash_with_tz"] = dates["ts"].replace("-", "").replace(":", "")
    return dates | _days(ds=date) | (_dates_of_2(run) if is_airflow_2() else {})


def _copied(params: Any) -> Any:
    """Copies the declarations and not their values, which can be anything."""
    if not hasattr(params, "get_param"):
        return dict(params or {})
    return type(params)({name: copy.copy(params.get_param(name)) for name in params})


def _params(ti: TaskInstance, of_pipeline: Mapping[str, Any]) -> Any:
    """The Pipeline's defaults count where someone has changed them from the DAG's."""
    dag, task = ti.task.dag, ti.task
    defaults = dag.params.dump()
    conf = {name: v for name, v in of_pipeline.items() if name in defaults and v != defaults[name]} | ti.dag_run.conf
    # Airflow writes the values into the declarations.
    dag, task = (SimpleNamespace(params=_copied(each.params)) for each in (dag, task))
    process = find(
        "airflow.models.param:process_params" if is_airflow_2() else "airflow.sdk.definitions.param:process_params"
    )
    return process(dag, task, SimpleNamespace(conf=conf) if is_airflow_2() else conf, suppress_exception=False)


def _macros() -> Any:
    find("airflow.sdk.plugins_manager:integrate_macros_plugins", "airflow.plugins_manager:integrate_macros_plugins")()
    return importlib.import_module("airflow.macros") if is_airflow_2() else find(f"{_OF_3}:MacrosAccessor")()


def context_of(ti: TaskInstance, params: Mapping[str, Any]) -> Any:
    task, run, home = ti.task, ti.dag_run, _OF_2 if is_airflow_2() else _OF_3
    variables, events = find(f"{home}:VariableAccessor"), find(f"{home}:OutletEventAccessors")
    values = _dates(run) | {
        "dag": task.dag,
        "dag_run": run,
        "task": task,
        "ti": ti,
        "task_instance": ti,
        "run_id": run.run_id,
        "params": _params(ti, params),
        "macros": _macros(),
        "var": {"value": variables(deserialize_json=False), "json": variables(deserialize_json=True)},
        "conn": find(f"{home}:ConnectionAccessor")(),
        "task_instance_key_str": f"{task.dag_id}__{task.task_id}__{run.logical_date:%Y%m%d}",
        "inlets": task.inlets,
        "outlets": task.outlets,
        "outlet_events": events and events(),
        "map_index_template": getattr(task, "map_index_template", None),
    }
    if not is_airflow_2():
        return values | {"task_reschedule_count": run.facts["checks"], "partition_key": None, "partition_date": None}
    type(task.dag).get_last_dagrun = staticmethod(run.last_run)
    only_in_2 = {"conf": find("airflow.configuration:conf"), "test_mode": False, "expanded_ti_count": None}
    return find(f"{_OF_2}:Context")(values | only_in_2)
