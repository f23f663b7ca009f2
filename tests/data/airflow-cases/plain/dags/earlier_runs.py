"""A run knows the one before it, and all its tasks see the same start."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


with DAG("earlier_runs", start_date=datetime(2025, 1, 1), schedule="@monthly", catchup=False):

    @task
    def first(**context):
        note(context["ds"], "after a success:", bool(context["prev_start_date_success"]))
        if context["prev_start_date_success"]:
            note("its interval began", context["prev_data_interval_start_success"].isoformat())
        if "prev_ds" in context:
            note(context["ds"], "follows", context["prev_ds"], context["prev_execution_date"])
        with open(os.environ["EFFECTS"] + ".start", "w") as file:
            file.write(str(context["dag_run"].start_date))

    @task
    def second(ds=None, dag_run=None):
        with open(os.environ["EFFECTS"] + ".start") as file:
            note(ds, "has one start:", file.read() == str(dag_run.start_date))

    first() >> second()
