"""Runs in Airflow's Python: `dag.test()` of each DAG named, and the states that its tasks end in, as lines of JSON."""

import contextlib
import importlib
import json
import multiprocessing
import os
import sys
from datetime import UTC, datetime
from typing import Any

_PATIENCE = 90


def _test(dag: Any, out: int) -> None:
    os.setsid()
    states: dict[str, list[str]] = {}
    for instance in _run(dag).get_task_instances():
        states.setdefault(instance.task_id, []).append(str(instance.state))
    os.write(out, json.dumps({"dag": dag.dag_id, "states": states}).encode() + b"\n")


def _run(dag: Any) -> Any:
    import airflow

    date = "execution_date" if airflow.__version__.startswith("2") else "logical_date"
    return dag.test(**{date: datetime(2025, 1, 5, tzinfo=UTC)})


def main() -> None:
    folder, *wanted = sys.argv[1:]
    out = os.dup(1)
    os.dup2(2, 1)
    from airflow.models.dagbag import DagBag  # only now, as it logs to standard output

    with contextlib.suppress(ImportError):  # or each test in Airflow 3 would load it again
        importlib.import_module("airflow.api_fastapi.execution_api.routes")
    dags = DagBag(folder).dags
    for name in wanted:
        process = multiprocessing.get_context("fork").Process(target=_test, args=(dags[name], out))
        process.start()
        process.join(_PATIENCE)
        if process.is_alive() and process.pid:
            os.killpg(process.pid, 9)


main()
