"""Airflow with one DAG whose asset starts another."""

import contextlib
from collections.abc import Callable, Iterator

from hack.bench.airflow_server import running_airflow

_DAGS = """
import time

from airflow.sdk import DAG, Asset, task

with DAG("producer", schedule=None, is_paused_upon_creation=False):
    task(task_id="a", outlets=[Asset("data")])(lambda: time.time())()
with DAG("consumer", schedule=[Asset("data")], is_paused_upon_creation=False):
    task(task_id="a")(lambda: None)()
"""


@contextlib.contextmanager
def asset_handovers() -> Iterator[Callable[[], float]]:
    """Yields a function that runs the producer, and returns the seconds from its last line to the consumer's start."""
    with running_airflow(_DAGS, 2) as airflow:

        def handover() -> float:
            since = airflow.trigger("producer")
            ended = airflow.awaited("SELECT value FROM xcom WHERE dag_id = 'producer' AND timestamp > %s", since)
            run = "SELECT start_date FROM dag_run WHERE dag_id = 'consumer' AND start_date > %s AND state = 'success'"
            return float(airflow.awaited(run, since).timestamp() - ended)

        yield handover
