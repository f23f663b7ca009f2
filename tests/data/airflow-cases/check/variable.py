from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG("variable", start_date=datetime(2020, 1, 1), schedule=None):
    BashOperator(task_id="region", bash_command="echo {{ var.value.region }}")
