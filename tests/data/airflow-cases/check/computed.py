"""The import cannot tell which task this pulls from."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG("computed", start_date=datetime(2020, 1, 1), schedule=None):
    pull = "echo {{ ti.xcom_pull(task_ids=task.upstream_task_ids | first) }}"
    BashOperator(task_id="push", bash_command="echo 1") >> BashOperator(task_id="pull", bash_command=pull)
