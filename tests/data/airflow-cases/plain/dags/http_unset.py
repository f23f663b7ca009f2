"""A DAG that does not load, here for want of a variable, does not end the import of the others."""

from datetime import datetime

from airflow import DAG
from airflow.models import Variable
from airflow.providers.http.operators.http import HttpOperator

with DAG("http_unset", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):
    HttpOperator(task_id="hook", http_conn_id="api", endpoint=Variable.get("not_set_anywhere"))
