"""A variable that a task sets, and an XCom that it pushes, are there for the next run."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


with DAG("kept_values", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):

    @task
    def advance(ds=None):
        note("watermark", ds, Variable.get("watermark"))
        Variable.set("watermark", ds)
        note("now", Variable.get("watermark"))

    @task
    def remember(ti=None, ds=None):
        note("before", ds, ti.xcom_pull(task_ids="remember", key="day", include_prior_dates=True))
        ti.xcom_push("day", ds)

    advance()
    remember()
