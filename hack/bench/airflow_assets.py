"""Runs Airflow 3 with its default settings on PostgreSQL, with one DAG whose asset starts another."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psycopg

from hack.airflow import python_of

_DAGS = """
import time

from airflow.sdk import DAG, Asset, task

with DAG("producer", schedule=None, is_paused_upon_creation=False):
    task(task_id="a", outlets=[Asset("data")])(lambda: time.time())()
with DAG("consumer", schedule=[Asset("data")], is_paused_upon_creation=False):
    task(task_id="a")(lambda: None)()
"""
_PARTS = ("api-server",), ("scheduler", "--skip-serve-logs"), ("dag-processor",)


def _awaited(database: psycopg.Connection[Any], query: str, *values: object) -> Any:
    for _ in range(600):
        if (row := database.execute(query, values).fetchone()) and row[0]:
            return row[0]
        time.sleep(0.5)
    raise TimeoutError(f"Airflow never got there: {query}")


def _settings(home: Path, url: str) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    return {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url,
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": port,
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        "AIRFLOW__API_AUTH__JWT_SECRET": uuid.uuid4().hex * 2,
    }


@contextlib.contextmanager
def running_airflow() -> Iterator[Callable[[], float]]:
    """Yields a function that runs the producer, and returns the seconds from its last line to the consumer's start."""
    python, name = python_of(3), f"airflow_{uuid.uuid4().hex[:8]}"
    drivers = "psycopg2-binary", "asyncpg"
    subprocess.run([sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", python, *drivers], check=True)
    server = f"postgresql://tester:test-password@{os.environ['STACK_POSTGRES']}"
    with contextlib.ExitStack() as held:
        home = Path(held.enter_context(tempfile.TemporaryDirectory()))
        admin = held.enter_context(psycopg.connect(f"{server}/postgres", autocommit=True))
        admin.execute(f"CREATE DATABASE {name}")
        held.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
        (home / "dags").mkdir()
        (home / "dags/assets.py").write_text(_DAGS)
        variables = os.environ | _settings(home, f"{server}/{name}") | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
        quiet: Any = {"env": variables, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(["airflow", "db", "migrate"], check=True, **quiet)
        for part in _PARTS:
            process = held.enter_context(subprocess.Popen(["airflow", *part], start_new_session=True, **quiet))
            held.callback(os.killpg, process.pid, signal.SIGKILL)
        database = held.enter_context(psycopg.connect(f"{server}/{name}", autocommit=True))
        _awaited(database, "SELECT count(*) = 2 FROM serialized_dag")
        time.sleep(20)

        def handover() -> float:
            since = _awaited(database, "SELECT now()")
            subprocess.run(["airflow", "dags", "trigger", "producer"], check=True, **quiet)
            ended = _awaited(database, "SELECT value FROM xcom WHERE dag_id = 'producer' AND timestamp > %s", since)
            run = "SELECT start_date FROM dag_run WHERE dag_id = 'consumer' AND start_date > %s AND state = 'success'"
            return float(_awaited(database, run, since).timestamp() - ended)

        yield handover
