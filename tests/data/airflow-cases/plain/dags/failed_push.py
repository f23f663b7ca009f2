"""What a task pushes before it fails reaches later tasks and callbacks, and so does its exception."""

import os
from datetime import datetime

import airflow
from airflow import DAG
from airflow.decorators import task


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


def alert(context):
    ti = context["ti"]
    pulled = ti.xcom_pull(task_ids="start"), ti.xcom_pull(task_ids="work", key="cluster")
    note("alert", ti.task_id, *pulled, type(context["exception"]).__name__)


def name_the_failures(context):
    note("failed", [each.task_id for each in context["dag_run"].get_task_instances(state="failed")])


def tell(context):
    note("the run", context["reason"])


# In Airflow 3 a run cannot list its tasks, and dag.test() gives its callbacks no run.
CALLBACKS = [tell, name_the_failures] if airflow.__version__.startswith("2.") else None

with DAG(
    "failed_push", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False, on_failure_callback=CALLBACKS
):

    @task
    def start():
        return "batch-7"

    @task(on_failure_callback=alert)
    def work(ti=None):
        ti.xcom_push("cluster", "c-123")
        raise ValueError("bad row")

    @task(trigger_rule="all_done")
    def clean_up(ti=None):
        note("delete", ti.xcom_pull(task_ids="work", key="cluster"))

    @task
    def publish():
        note("published")

    start() >> work() >> [clean_up(), publish()]
