"""Requests have the headers of the connection's extra, and values are spelt as Python spells them."""

from datetime import datetime

from airflow import DAG
from airflow.providers.http.operators.http import HttpOperator

with DAG("http_extra", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):
    query = {"day": "{{ ds }}", "id": [1, 2], "ok": True}
    HttpOperator(task_id="get", http_conn_id="api", method="GET", endpoint="v1/items", data=query)
    as_json = {"Content-Type": "application/json"}
    HttpOperator(task_id="post", http_conn_id="api", endpoint="/v1/post", data='{"day": "{{ ds }}"}', headers=as_json)
    HttpOperator(task_id="form", http_conn_id="api", endpoint="v1/form?x=1", data={"a": "b c"})
