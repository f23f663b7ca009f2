"""The test puts this folder's absolute path in the place of the word in capitals."""

from datetime import datetime
from pathlib import Path

from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG("outside", start_date=datetime(2020, 1, 1), schedule=None):
    lines = len(Path("FOLDER/clock.py").read_text().splitlines())
    BashOperator(task_id="count", bash_command=f"{{% if true %}}echo {lines}{{% endif %}}")
