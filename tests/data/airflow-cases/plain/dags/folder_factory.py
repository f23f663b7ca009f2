"""Files that are found by listing a folder, or that a template includes, reach the task."""

import json
import os
from datetime import datetime
from pathlib import Path

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


with DAG("folder_factory", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):

    @task
    def load(table, ti=None):
        note("load", table, ti.task_id)

    for folder in (Path(__file__).parent / "sources").glob("*"):
        load.override(task_id=folder.name)(json.loads((folder / "table.json").read_text())["table"])
    BashOperator(task_id="included", bash_command="echo {% include 'parts/day.txt' %} >> $EFFECTS")
