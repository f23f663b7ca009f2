"""`import-airflow` on 200 DAG files, beside the same Airflow only loading them."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dagwright.kube.client import Client
from hack.airflow import VERSIONS, python_of
from hack.bench.support import spread

_DAG = """
from datetime import datetime
from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator

with DAG("dag_NUMBER", schedule="@daily", start_date=datetime(2025, 1, 1), default_args={"retries": 2}):
    @task
    def count():
        return NUMBER

    @task
    def tell(rows, ti):
        print(rows, ti.task_id)

    steps = [BashOperator(task_id=f"step_{n}", bash_command=f"echo {n} {{{{ ds }}}}") for n in range(8)]
    steps >> (rows := count())
    tell(rows)
"""
_LOAD = "from airflow.models.dagbag import DagBag; assert len(DagBag().dags) == 200"


def _seconds(command: list[object], settings: dict[str, str]) -> float:
    start = time.monotonic()
    subprocess.run([*map(str, command)], env=os.environ | settings, check=True, capture_output=True)
    return time.monotonic() - start


def _compare(home: Path) -> None:
    (dags := home / "dags").mkdir()
    for number in range(200):
        (dags / f"dag_{number}.py").write_text(_DAG.replace("NUMBER", str(number)))
    for major, version in VERSIONS.items():
        settings = {"AIRFLOW_HOME": str(home / version), "AIRFLOW__CORE__DAGS_FOLDER": str(dags)}
        settings["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
        python = python_of(major)
        commands: list[list[object]] = [
            [sys.executable, "-m", "dagwright", "import-airflow", dags, "--python", python],
            [python, "-c", _LOAD],
        ]
        _, *rounds = ([_seconds(command, settings) for command in commands] for _ in range(4))
        ours, theirs = map(list, zip(*rounds, strict=True))
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"  Airflow {version}: import {spread(ours)}, loading alone {spread(theirs)}, ratio {ratio:.2f}")


async def measure(_: Client) -> None:
    with tempfile.TemporaryDirectory() as home:
        _compare(Path(home))
