"""A variable that a shared module reads is read when the task runs, by each DAG that imports it."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator
from team_settings import DSN, SCHEMA

with DAG("shared_module", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):
    BashOperator(task_id="show", bash_command=f"echo {SCHEMA} {DSN} >> $EFFECTS")
