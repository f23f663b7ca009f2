"""The policy in Airflow's home applies to every task."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


with DAG("policy", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):

    @task
    def retries(task=None):
        note("retries", task.retries)

    retries()
    BashOperator(task_id="plain", bash_command="echo plain $TEAM >> $EFFECTS")
    BashOperator(task_id="statement", bash_command="echo statement {% if true %}$TEAM{% endif %} >> $EFFECTS")
