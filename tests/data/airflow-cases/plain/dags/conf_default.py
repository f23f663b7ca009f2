"""A value that a run is given is in its conf, even if it equals the default. Such a run is manual."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


with DAG("conf_default", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False, params={"mode": "full"}):

    @task
    def show(dag_run=None):
        note(dag_run.conf.get("mode", "incremental"), getattr(dag_run.run_type, "value", dag_run.run_type))

    show()
