"""Three DAGs on a short schedule. Each run writes one row, which says where it ran and what it knew of the past."""

import os
from datetime import datetime, timedelta

from airflow import DAG
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.postgres.hooks.postgres import PostgresHook

try:
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import DeltaDataIntervalTimetable, Variable
except ImportError:
    from airflow.models import Variable
    from airflow.operators.python import PythonOperator
    from airflow.sensors.external_task import ExternalTaskSensor
    from airflow.timetables.interval import DeltaDataIntervalTimetable

TICKS = {"schedule": DeltaDataIntervalTimetable(timedelta(seconds=40)), "start_date": datetime.fromisoformat("START")}


def write(dag, date, mark=None, previous=None):
    place = "cluster" if os.getenv("KUBERNETES_SERVICE_HOST") else "airflow"
    row = dag, date.isoformat(), place, mark, previous and previous.isoformat()
    PostgresHook("warehouse").run("INSERT INTO ran VALUES (%s, %s, %s, %s, %s)", parameters=row)


def extract(data_interval_start, data_interval_end, prev_start_date_success):
    write("extract", data_interval_start, Variable.get("watermark"), prev_start_date_success or None)
    Variable.set("watermark", data_interval_end.isoformat())


def report(data_interval_start):
    write("report", data_interval_start)


with DAG("extract", catchup=True, **TICKS):
    PythonOperator(task_id="rows", python_callable=extract, depends_on_past=True)

with DAG("report", catchup=True, **TICKS):
    wait = ExternalTaskSensor(task_id="wait", external_dag_id="extract", external_task_id="rows", poke_interval=3)
    wait >> PythonOperator(task_id="rows", python_callable=report)

with DAG("audit", catchup=False, **TICKS):
    SQLExecuteQueryOperator(task_id="rows", conn_id="warehouse", sql="INSERT INTO ran VALUES ('audit', '{{ ts }}')")
