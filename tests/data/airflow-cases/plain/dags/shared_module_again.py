"""This file loads after the module has been imported once."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator
from team_settings import DSN, SCHEMA

with DAG("shared_module_again", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):
    BashOperator(task_id="show", bash_command=f"echo {SCHEMA} {DSN} >> $EFFECTS")
