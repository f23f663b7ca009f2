"""A template can use the macro of a plugin in Airflow's home."""

from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator

with DAG("plugin_macro", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):
    BashOperator(task_id="year", bash_command="echo {{ macros.company.fiscal_year(ds) }} >> $EFFECTS")
