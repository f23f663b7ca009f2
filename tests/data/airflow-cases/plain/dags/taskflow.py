"""XComs keep the types that Airflow keeps, and change where Airflow's do."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


with DAG("taskflow", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):

    @task(multiple_outputs=True)
    def several():
        return {"a": 1, "b": [1, 2], "c": None}

    @task
    def pair():
        return (1, 2)

    @task
    def squares():
        return {n: n * n for n in range(2)}

    @task
    def show(*values):
        note(*map(repr, values))

    @task
    def push(ti=None):
        ti.xcom_push("when", {"day": "Monday"})
        return 5

    @task
    def pull(ti=None):
        note(ti.xcom_pull(task_ids="push", key="when"), ti.xcom_pull(task_ids="push"), ti.xcom_pull(key="when"))

    parts = several()
    show(parts["a"], parts["b"], parts["c"], parts)
    show(pair())
    show(squares())
    push() >> pull()
