"""Each instance of a mapped group has states of its own, on a skip and on a failure."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.exceptions import AirflowSkipException


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


with DAG("mapped_group", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):

    @task
    def files():
        return ["a", "empty", "c", "broken"]

    @task_group
    def each(name):
        @task
        def check(name):
            if name == "empty":
                raise AirflowSkipException("it has no rows")
            if name == "broken":
                raise ValueError("it cannot be read")
            return name.upper()

        @task
        def load(name):
            note("load", name)
            return name

        return load(check(name))

    @task(trigger_rule="all_done")
    def total(names):
        note("total", list(names))

    total(each.expand(name=files()))
