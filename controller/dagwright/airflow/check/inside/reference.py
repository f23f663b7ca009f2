"""Has the user's Airflow render each task from the original files, as it does before it executes one.

The user's database is read once, for its variables and connections, and is never written.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Collection, Iterator
from datetime import datetime
from functools import partial
from typing import Any
from unittest import mock

from dagwright.airflow.check.inside.airflow2 import Airflow2
from dagwright.airflow.check.inside.airflow3 import Airflow3
from dagwright.airflow.check.inside.common import begin_with_job, in_words, restored
from dagwright.airflow.check.inside.samples import Samples
from dagwright.airflow.forking import Json, in_children
from dagwright.runner.airflow.expansion import expansion_of
from dagwright.runner.airflow.fields import rendered_fields
from dagwright.runner.airflow.setup import cause_in, find, is_airflow_2, load_bag

_OF_A_CONNECTION = ("conn_type", "host", "port", "login", "password", "schema", "extra")
TEXTS = ("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz")


def _stored() -> tuple[dict[str, str], dict[str, Json]]:
    """Returns the variables and connections of the user's database, and then cuts Airflow off from it."""
    settings: Any = importlib.import_module("airflow.settings")
    variable, connection = find("airflow.models.variable:Variable"), find("airflow.models.connection:Connection")
    try:
        session = settings.Session()
        variables = {each.key: each.val for each in session.query(variable) if each.val is not None}
        connections = {
            each.conn_id: {name: getattr(each, name) for name in _OF_A_CONNECTION} for each in session.query(connection)
        }
    except Exception:
        # An Airflow that is only installed has no tables.
        variables, connections = {}, {}
    settings.dispose_orm()
    scratch = f"sqlite:///{os.environ['TMPDIR']}/scratch.db"
    os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = settings.SQL_ALCHEMY_CONN = scratch
    settings.configure_orm()
    return variables, connections


def timetable_of(dag: Any) -> Any:
    """In newer versions a DAG only names its timetable, and the scheduler has the one that knows dates."""
    as_core = find("airflow.serialization.encoders:coerce_to_core_timetable")
    return as_core(dag.timetable) if as_core else dag.timetable


def scheduled(dag: Any, earliest: Any) -> tuple[Any, Any]:
    """Returns the logical date and the interval of Airflow's first run from that moment on."""
    restriction = find("airflow.timetables.base:TimeRestriction")(earliest, None, True)
    info = timetable_of(dag).next_dagrun_info(last_automated_data_interval=None, restriction=restriction)
    return info.logical_date, info.data_interval


class _Task:
    """Renders one task, with the same XComs in each run."""

    def __init__(self, airflow: Airflow2 | Airflow3, task: Any, general: Collection[str]) -> None:
        self._airflow, self._task, self._samples = airflow, task, Samples(task, general)
        self._is_tried, self.is_fixed = False, False

    def _count(self) -> int | None:
        if (expansion := expansion_of(self._task)) is None:
            return None
        context, count = self._airflow.instance(self._task, 0, 0)[1], 1
        for each in expansion.value.values() if isinstance(expansion.value, dict) else [expansion.value]:
            count *= len(each.resolve(context) if hasattr(each, "resolve") else each)
        return count

    def _instance(self, index: int, count: int) -> Json:
        with restored(self._task):
            instance, context = self._airflow.instance(self._task.prepare_for_execution(), index, count)
            current = "airflow.models.taskinstance" if is_airflow_2() else "airflow.sdk.execution_time.context"
            with find(f"{current}:set_current_context")(context):
                instance.render_templates(context)
                return {"fields": rendered_fields(instance.task), "texts": {name: context[name] for name in TEXTS}}

    def _attempt(self) -> Json:
        try:
            count = self._count()
            indexes = [-1] if count is None else sorted({0, count - 1}) if count else []
            return {"count": count, "instances": [[each, self._instance(each, count or 0)] for each in indexes]}
        except Exception as error:
            return {"error": in_words(error)}

    def _with_xcoms(self) -> Json:
        # The trial cannot see every use of a number, such as one in the filter `max`.
        for as_numbers in (False, True):
            self._airflow.keep(xcoms := self._samples.xcoms(as_numbers=as_numbers))
            if "error" not in (answer := self._attempt()):
                break
        self._airflow.keep({})
        return answer | {"xcoms": {name: list(each.items()) for name, each in xcoms.items()}}

    def _trial(self) -> Json:
        """Renders the task to find out which XComs its templates read."""
        known, real = set(self._samples.uses), self._airflow.instance_class.xcom_pull

        def pull(instance: Any, *args: Any, **kwargs: Any) -> Any:
            is_known = not args and (str(kwargs.get("task_ids")), kwargs.get("key")) in known
            return real(instance, **kwargs) if is_known else self._samples.pull(*args, **kwargs)

        with mock.patch.object(self._airflow.instance_class, "xcom_pull", pull):
            return self._with_xcoms() if known else self._attempt()

    def rendered(self) -> Json:
        if not self._is_tried:
            self._is_tried, answer = True, self._trial()
            if not self._samples.uses:
                fields = [each["fields"] for index, each in answer.get("instances", ()) if index < 0]
                self.is_fixed = bool(fields) and fields == [rendered_fields(self._task)]
                return answer
        return self._with_xcoms() if self._samples.uses else self._attempt()


def _rendered(airflow: Airflow2 | Airflow3, dag: Any, asked: Json) -> Json:
    def moment(text: str) -> Any:
        return find("pendulum:instance")(datetime.fromisoformat(text)).in_timezone("UTC")

    tasks = {task.task_id: _Task(airflow, task, set(asked["general"])) for task in dag.tasks}
    runs = []
    for run in asked["runs"]:
        date, interval = moment(run["date"]), (moment(run["start"]), moment(run["end"]))
        if run["kind"] == "scheduled":
            date, interval = scheduled(dag, date)
        airflow.start(dag, run["kind"], date, interval, (moment(run["startedAt"]), moment(run["finishedAt"])))
        dates = [each.in_timezone("UTC").isoformat() for each in (date, *interval)]
        runs.append({"dates": dates, "tasks": {name: t.rendered() for name, t in tasks.items() if not t.is_fixed}})
    return {"runs": runs, "classes": {task.task_id: task.task_type for task in dag.tasks}}


def _file(airflow: Airflow2 | Airflow3, job: Json, file: str) -> Iterator[Json]:
    bag = load_bag(file, safe_mode=False)
    for dag_id, asked in job[file].items():
        if dag_id not in bag.dags:
            yield {"dag": dag_id, "error": cause_in("".join(bag.import_errors.values())) or "its file did not make it"}
            continue
        try:
            yield {"dag": dag_id, **_rendered(airflow, bag.dags[dag_id], asked)}
        except Exception as error:
            yield {"dag": dag_id, "error": in_words(error)}


def main() -> int:
    request, job = begin_with_job()
    variables, connections = _stored()
    airflow = (Airflow2 if is_airflow_2() else Airflow3)(variables, connections)
    request.write({"variables": variables, "connections": connections})
    for record in in_children(list(job), partial(_file, airflow, job)):
        request.write(record)
    return 0
