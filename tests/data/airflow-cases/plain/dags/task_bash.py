"""The command that a function returns is a template."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task

with DAG("task_bash", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):

    @task.bash
    def export():
        return "echo export_{{ ds_nodash }}.csv >> $EFFECTS"

    export()
