"""Runs Airflow on PostgreSQL with the LocalExecutor, and otherwise with its default settings."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import psycopg

from hack.airflow import python_of

_SCHEDULER = "scheduler", "--skip-serve-logs"
_PARTS: dict[int, list[tuple[str, ...]]] = {2: [_SCHEDULER], 3: [("api-server",), _SCHEDULER, ("dag-processor",)]}


@dataclass(frozen=True)
class Airflow:
    database: psycopg.Connection[Any]
    process_options: dict[str, Any]

    def awaited(self, query: str, *values: object) -> Any:
        for _ in range(600):
            if (row := self.database.execute(query, values).fetchone()) and row[0]:
                return row[0]
            time.sleep(0.5)
        raise TimeoutError(f"Airflow never got there: {query}")

    def trigger(self, dag: str) -> datetime:
        """Returns the database's time from before the run was made."""
        since: datetime = self.awaited("SELECT now()")
        subprocess.run(["airflow", "dags", "trigger", dag], check=True, **self.process_options)
        return since

    def time_run(self, dag: str) -> float:
        """Returns the seconds from a run's being queued to its end, which leaves out the start of the command."""
        query = "SELECT end_date - queued_at FROM dag_run WHERE dag_id = %s AND queued_at > %s AND state = 'success'"
        return float(self.awaited(query, dag, self.trigger(dag)).total_seconds())


def _settings(home: Path, url: str) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    return {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url,
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": port,
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        "AIRFLOW__API_AUTH__JWT_SECRET": uuid.uuid4().hex * 2,
    }


@contextlib.contextmanager
def running_airflow(
    source: str, count: int, major: int = 3, settings: Mapping[str, str] = {}, parts: Sequence[Sequence[str]] = ()
) -> Iterator[Airflow]:
    """Yields once Airflow has loaded that many DAGs from the source, and has settled. `parts` are further servers."""
    python, name = python_of(major), f"airflow_{uuid.uuid4().hex[:8]}"
    drivers = "psycopg2-binary", "asyncpg"
    subprocess.run([sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", python, *drivers], check=True)
    server = f"postgresql://tester:test-password@{os.environ['STACK_POSTGRES']}"
    with contextlib.ExitStack() as held:
        home = Path(held.enter_context(tempfile.TemporaryDirectory()))
        admin = held.enter_context(psycopg.connect(f"{server}/postgres", autocommit=True))
        admin.execute(f"CREATE DATABASE {name}")
        held.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
        (home / "dags").mkdir()
        (home / "dags/bench.py").write_text(source)
        variables = os.environ | _settings(home, f"{server}/{name}") | {"PATH": f"{python.parent}:{os.environ['PATH']}"}
        variables |= settings
        quiet: Any = {"env": variables, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(["airflow", "db", "migrate"], check=True, **quiet)
        for part in (*_PARTS[major], *parts):
            process = held.enter_context(subprocess.Popen(["airflow", *part], start_new_session=True, **quiet))
            held.callback(os.killpg, process.pid, signal.SIGKILL)
        airflow = Airflow(held.enter_context(psycopg.connect(f"{server}/{name}", autocommit=True)), quiet)
        airflow.awaited("SELECT count(*) = %s FROM serialized_dag", count)
        time.sleep(20)
        yield airflow
