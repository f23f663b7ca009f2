"""DAGs that wait for, trigger and feed each other."""

import os
from datetime import UTC, datetime, timedelta

from airflow import DAG

try:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
    from airflow.sdk import Asset, CronDataIntervalTimetable
except ImportError:
    from airflow.datasets import Dataset as Asset
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.external_task import ExternalTaskSensor
    from airflow.timetables.interval import CronDataIntervalTimetable

DAILY = {"schedule": CronDataIntervalTimetable("0 0 * * *", "UTC"), "start_date": datetime(2025, 1, 1, tzinfo=UTC)}
BUCKET, UNSET = os.environ["TEAM_BUCKET"], os.getenv("TEAM_UNSET")

for name in ("sales", "busy", "resting", "awaited", "tried", "unimported", "synced", "child"):
    with DAG(name, **DAILY):
        EmptyOperator(task_id="load") >> EmptyOperator(task_id="report")
with DAG("waiter", **DAILY):
    ExternalTaskSensor(task_id="wait", external_dag_id="awaited")
with DAG("parent", **DAILY):
    TriggerDagRunOperator(task_id="start", trigger_dag_id="child")
with DAG("producer", **DAILY):
    EmptyOperator(task_id="write", outlets=[Asset("orders")])
for name, assets in {"consumer": ["orders"], "joiner": ["orders", "rates"]}.items():
    with DAG(name, schedule=[*map(Asset, assets)], start_date=DAILY["start_date"]):
        EmptyOperator(task_id="read")
for name, schedule in {"edited": "@daily", "weekly": "@weekly", "often": timedelta(hours=2), "by-hand": None}.items():
    with DAG(name, **DAILY | {"schedule": schedule}):
        EmptyOperator(task_id="load")
