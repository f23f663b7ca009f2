"""What a file takes from the clock is from the time of the run, not from that of the import."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


STAMP = datetime.now().strftime("%s%f")

with DAG("clock", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False, params={"since": STAMP}):
    BashOperator(task_id="command", bash_command=f"echo command is new: $(({STAMP} >= STARTED)) >> $EFFECTS")

    @task
    def param(params=None):
        note("param is new:", params["since"] >= os.environ["STARTED"])

    param()
