"""Runs in Airflow's Python: `dag.test()` of each DAG in the job, with a line of JSON for each run."""

import contextlib
import importlib
import json
import multiprocessing
import os
import sys
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any

from dagwright.airflow.check.inside.reference import TEXTS, scheduled, timetable_of
from dagwright.runner.airflow.fields import rendered_fields
from dagwright.runner.airflow.setup import find, is_airflow_2, load_bag

_PATIENCE = 90


def _record_renderings() -> defaultdict[str, dict[int, Any]]:
    fields = defaultdict[str, dict[int, Any]](dict)
    kind = find("airflow.sdk.execution_time.task_runner:RuntimeTaskInstance", "airflow.models:TaskInstance")
    usual = kind.render_templates

    def render(instance: Any, context: Any = None, *args: Any, **kwargs: Any) -> Any:
        result = usual(instance, context, *args, **kwargs)
        texts = {name: (context or instance.get_template_context())[name] for name in TEXTS}
        found = {"fields": rendered_fields(instance.task), "texts": texts}
        fields[instance.task_id].setdefault(instance.map_index, found)
        return result

    kind.render_templates = render
    return fields


def _run(dag: Any, earliest: str, conf: Any) -> Any:
    date = find("pendulum:instance")(datetime.fromisoformat(earliest))
    if (timetable := timetable_of(dag)).periodic:
        # A run for a date of the schedule has that date's interval in Dagwright, and so it gets that here.
        date, interval = scheduled(dag, date)
        kind: Any = type(timetable)
        kind.infer_manual_data_interval = lambda *_, **__: interval
    dates = {"execution_date": date} if is_airflow_2() else {"logical_date": date, "run_after": date}
    return dag.test(**dates, run_conf=conf)


def _test(dag: Any, earliest: str, conf: Any, out: int) -> None:
    os.setsid()
    fields, run = _record_renderings(), _run(dag, earliest, conf)
    states, xcoms = defaultdict[str, dict[int, str]](dict), defaultdict[str, dict[int, Any]](dict)
    for each in run.get_task_instances():
        states[each.task_id][each.map_index], xcoms[each.task_id][each.map_index] = str(each.state), {}
    query = "select task_id, map_index, key, value from xcom where dag_id = :dag and run_id = :run"
    session = find("airflow.settings:Session")()
    for task, index, key, text in session.execute(
        find("sqlalchemy:text")(query), {"dag": dag.dag_id, "run": run.run_id}
    ):
        xcoms[task][index][key] = json.loads(text) if isinstance(text, str | bytes) else text
    date = run.execution_date if is_airflow_2() else run.logical_date
    parts = {"states": states, "xcoms": xcoms, "fields": fields}
    result = {name: {task: sorted(each.items()) for task, each in part.items()} for name, part in parts.items()}
    whole = {
        "dag": dag.dag_id,
        "dates": [each.isoformat() for each in (date, run.data_interval_start or date, run.data_interval_end or date)],
        "classes": {task.task_id: task.task_type for task in dag.tasks},
        "effects": sorted(Path(os.environ["EFFECTS"]).read_text().splitlines()),
    }
    with open(out, "w") as file:
        print(json.dumps(result | whole), file=file)


def _make_database(variables: dict[str, str], connections: dict[str, Any]) -> None:
    initialise = find("airflow.utils.db:initdb")
    initialise(load_connections=False) if is_airflow_2() else initialise()
    with find("airflow.utils.session:create_session")() as session:
        session.add_all(find("airflow.models.variable:Variable")(key, value) for key, value in variables.items())
        session.add_all(find("airflow.models.connection:Connection")(key, **each) for key, each in connections.items())


def main() -> None:
    job, out = json.load(sys.stdin), os.dup(1)
    os.dup2(2, 1)
    _make_database(job["variables"], job["connections"])
    with contextlib.suppress(ImportError):  # Otherwise each test in Airflow 3 would load it again.
        importlib.import_module("airflow.api_fastapi.execution_api.routes")
    sys.path.append(job["folder"])
    dags = load_bag(job["folder"]).dags
    for name, date, conf in job["runs"]:
        Path(os.environ["EFFECTS"]).write_text("")
        process = multiprocessing.get_context("fork").Process(target=_test, args=(dags.get(name), date, conf, out))
        process.start()
        process.join(_PATIENCE)
        if process.is_alive() and process.pid:
            os.killpg(process.pid, 9)


main()
