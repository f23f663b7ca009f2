"""Loads the DAGs with the user's Python and Airflow, and writes what it finds as lines of JSON."""

from __future__ import annotations

import contextlib
import math
import re
import sys
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import cache
from typing import Any

from dagwright.airflow.arguments import airflow_class, argument_names, common_names, given_to, overrides_of
from dagwright.airflow.forking import begin, dag_files, in_children
from dagwright.airflow.recording import Recorder
from dagwright.airflow.values import is_exact, plain, references
from dagwright.runner.airflow.setup import cause_in, find, is_airflow_2, load_bag, shape_of, skip_queries_while_loading

Json = dict[str, Any]
_OF_A_TASK = (
    "is_setup is_teardown on_failure_fail_dagrun multiple_outputs _pre_execute_hook _post_execute_hook task_type "
    "external_task_ids target_datetime _conn_id"
)
_OF_A_DAG = (
    "description doc_md catchup start_date end_date max_active_runs max_active_tasks dagrun_timeout tags owner "
    "on_success_callback on_failure_callback sla_miss_callback deadline "
    "user_defined_macros user_defined_filters template_searchpath access_control fail_stop "
    "fail_fast max_consecutive_failed_dag_runs"
)


def _params(params: Any) -> Json:
    found = {name: params.get_param(name) for name in params} if hasattr(params, "get_param") else {}
    return {
        name: {"value": plain(each.value), "description": each.description, "schema": plain(each.schema)}
        for name, each in found.items()
    }


def _mapped_groups(task: Any) -> list[Any]:
    return list(task.iter_mapped_task_groups())[::-1]


def _expansions(task: Any) -> list[Any]:
    """Returns what the task's groups and then the task itself are mapped over."""
    own = [task._get_specified_expand_input()] if hasattr(task, "partial_kwargs") else []
    return [group._expand_input for group in _mapped_groups(task)] + own


def _length(expansion: Any) -> int | None:
    if isinstance(given := expansion.value, dict):
        is_known = all(isinstance(each, (list, tuple, dict, set, range)) for each in given.values())
        return math.prod(map(len, given.values())) if is_known else None
    return len(given) if isinstance(given, (list, tuple)) else None


def _asset(asset: Any) -> Json:
    """Describes an asset or dataset, an alias, or a condition over several."""
    kinds = {each.__name__.removeprefix("Serialized").replace("Dataset", "Asset") for each in type(asset).__mro__}
    if kinds & {"AssetAlias", "_AssetAliasCondition"}:
        return {"alias": asset.name}
    if kinds & {"AssetAny", "AssetAll"}:
        return {"any" if "AssetAny" in kinds else "all": [*map(_asset, asset.objects)]}
    if not kinds & {"Asset", "AssetRef"}:
        return {"other": type(asset).__name__}
    uri = getattr(asset, "uri", None)
    watched = {"is_watched": True} if getattr(asset, "watchers", None) else {}
    return {"uri": uri, "name": getattr(asset, "name", uri if is_airflow_2() else None)} | watched


def _task(task: Any) -> Json:
    mapped, expansions = hasattr(task, "partial_kwargs"), _expansions(task)
    kind: Any
    kind, own = task.operator_class if mapped else type(task), vars(task) if not mapped else {}
    names = {*_OF_A_TASK.split(), *argument_names(kind)}
    values = {name: own[name] if name in own else getattr(task, name, None) for name in sorted(names)}
    values |= {name: each for name, each in (task.partial_kwargs if mapped else {}).items() if name in names}
    templated = [getattr(task, name, None) for name in task.template_fields]
    with_the_rest = {name: values[name] for name in ("op_args", "op_kwargs", "conf") if name in values} | {
        "expand": [each.value for each in expansions],
        "params": [task.params.get_param(name).value for name in _params(task.params)],
    }
    lengths, given = [*map(_length, expansions)], given_to(task)
    return {
        "id": task.task_id,
        "class": kind.__name__ if kind is airflow_class(kind) else f"{kind.__module__[-40:]}.{kind.__name__}",
        "airflow_class": airflow_class(kind).__name__,
        "overrides": overrides_of(kind),
        "bases": [each.__name__ for each in kind.__mro__],
        "upstream": sorted(task.upstream_task_ids),
        "fields": {name: plain(value) for name, value in values.items() if value is not None},
        "templated": list(task.template_fields),
        "given": sorted(given),
        "common": sorted(given & common_names()),
        "inexact": sorted(name for name, value in with_the_rest.items() if not is_exact(value)),
        "template_ext": list(task.template_ext),
        "params": {name: each["value"] for name, each in _params(task.params).items()},
        "xcoms": sorted({*references([values, templated, [each.value for each in expansions]])}),
        "expand": plain(expansions[-1].value) if expansions else None,
        "expand_length": math.prod(each or 0 for each in lengths) if lengths and None not in lengths else None,
        "in_mapped_group": bool(expansions) and not mapped,
        "mapped_groups": [group.group_id for group in _mapped_groups(task)],
        "group": task.task_group.group_id if task.task_group else None,
        "outlets": [*map(_asset, task.outlets or ())],
    }


@cache
def _ticks(cron: str) -> list[int]:
    ticks = find("croniter:croniter")(cron, datetime(2025, 1, 1, tzinfo=timezone.utc))
    return [int(ticks.get_next(float)) for _ in range(60)]


def _probes(cron: Any) -> Json:
    """Returns the first ticks of 2025 for each part of a cron that is more than numbers, as Airflow reads it."""
    if not isinstance(cron, str) or len(fields := cron.split()) != 5:
        return {}
    parts = {"minute": f"{fields[0]} * * * *", "hour": f"0 {fields[1]} * * *", "day": " ".join(["0 0", *fields[2:]])}
    odd = {name: part for name, part in parts.items() if not re.fullmatch(r"[\d,* ]+", part)}
    return {name: {"cron": part, "ticks": _ticks(part)} for name, part in odd.items()}


def _timetable(timetable: Any) -> Json:
    kind = type(timetable)
    fields = {
        name.lstrip("_"): getattr(timetable, name, None) for name in ("_expression", "_delta", "_interval", "_timezone")
    }
    fields |= {name: getattr(timetable, name) for name in fields if hasattr(timetable, name)}
    zone = fields.pop("timezone")
    is_own = kind.__module__.startswith("airflow.") and ".example_dags" not in kind.__module__
    parts = getattr(timetable, "_timetables", None) or getattr(timetable, "timetables", None)
    parts = parts or [getattr(timetable, "timetable", None)]
    condition = getattr(timetable, "dataset_condition" if is_airflow_2() else "asset_condition", None)
    return {
        "class": kind.__name__,
        "is_own": is_own,
        "zone": zone and getattr(zone, "name", str(zone)),
        "probes": _probes(fields["expression"]) if is_own else {},
        "parts": [_timetable(each) for each in parts if each is not None],
        "assets": _asset(condition)
        if is_own and re.match("(Asset|Dataset)(Triggered|OrTime)", kind.__name__)
        else None,
        **plain(fields),
    }


def _subclasses(kind: Any) -> Iterator[Any]:
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)


def _default_connections() -> list[str]:
    hook = find("airflow.hooks.base:BaseHook" if is_airflow_2() else "airflow.sdk:BaseHook")
    names = (vars(each).get("default_conn_name") for each in _subclasses(hook))
    return sorted({name for name in names if isinstance(name, str) and name})


def _has_policy() -> bool:
    settings = sys.modules.get("airflow_local_settings")
    return settings is not None and any(not name.startswith("__") for name in vars(settings))


def _dag(dag: Any) -> Json:
    fields = {name: getattr(dag, name, None) for name in _OF_A_DAG.split()}
    return {
        "id": dag.dag_id,
        "fields": {name: plain(sorted(v) if isinstance(v, set) else v) for name, v in fields.items() if v is not None},
        "timetable": _timetable(dag.timetable),
        "zone": getattr(dag.timezone, "name", str(dag.timezone)),
        "params": _params(dag.params),
        "is_airflow_2": is_airflow_2(),
        "renders_as_usual": not (dag.render_template_as_native_obj or dag.jinja_environment_kwargs)
        and dag.template_undefined is find("jinja2:StrictUndefined"),
        "shows_dates_alike": " " in str(find("pendulum:datetime")(2025, 1, 1)),
        "loaded_at": datetime.now(timezone.utc).isoformat(),
        "shape": shape_of(dag),
        "default_connections": _default_connections(),
        "xcom_backend": find("airflow.configuration:conf").get("core", "xcom_backend", fallback=""),
        "has_policy": _has_policy(),
        "tasks": [_task(task) for task in dag.tasks],
    }


def _records(file: str, recorder: Recorder) -> Iterator[Json]:
    with recorder.watching_calls():
        bag = load_bag(file)
    read = recorder.read()
    for error in bag.import_errors.values():
        yield {"error": cause_in(error), "file": file}
    for name, dag in sorted(bag.dags.items()):
        try:
            yield {"dag": _dag(dag), "file": file, "read": read}
        except Exception as error:
            yield {"error": f"the DAG {name} could not be read: {error!r}", "file": file}


def _once_each(records: Iterator[Json]) -> Iterator[Json]:
    """Yields each DAG once. A second DAG of the same id is an error, unless one file imports it from the other."""
    seen: dict[str, Json] = {}
    for record in records:
        first = seen.setdefault(record["dag"]["id"], record) if "dag" in record else record
        if first is record:
            yield record
        elif first["file"] not in record["read"]["ran"] and record["file"] not in first["read"]["ran"]:
            yield {"error": f"the DAG {record['dag']['id']} is also in {first['file']}", "file": record["file"]}


def _warm_up() -> None:
    """Describes a small DAG, so that the caches which that fills are there for every file's process."""
    home = "airflow" if is_airflow_2() else "airflow.providers.standard"
    kind, task = find("airflow:DAG"), find("airflow.decorators:task" if is_airflow_2() else "airflow.sdk:task")
    with contextlib.suppress(Exception):
        with kind("warm_up", schedule="@daily", start_date=datetime.now(timezone.utc)) as dag:
            find(f"{home}.operators.bash:BashOperator")(task_id="a", bash_command="")
            task(_has_policy)()
        dag.validate()
        _dag(dag)


def main() -> int:
    request = begin()
    recorder = Recorder(request.folders)
    skip_queries_while_loading()
    request.write({"version": find("airflow:__version__"), "python": "{}.{}".format(*sys.version_info)})
    if len(files := dag_files(request.path)) > 1:
        _warm_up()
    for record in _once_each(in_children(files, lambda file: _records(file, recorder), recorder.start_afresh)):
        request.write(record)
    return 0
