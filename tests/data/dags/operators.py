"""Many operators, and one thing that cannot be kept."""

from datetime import datetime, time, timedelta

import pendulum
from airflow import DAG, Dataset
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.operators.latest_only import LatestOnlyOperator
from airflow.operators.python import ShortCircuitOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.docker.operators.docker import DockerOperator
from airflow.providers.http.operators.http import HttpOperator
from airflow.providers.http.sensors.http import HttpSensor
from airflow.providers.smtp.operators.smtp import EmailOperator
from airflow.sensors.external_task import ExternalTaskSensor
from airflow.sensors.filesystem import FileSensor
from airflow.sensors.python import PythonSensor
from airflow.sensors.time_delta import TimeDeltaSensor
from airflow.sensors.time_sensor import TimeSensor
from airflow.utils.task_group import TaskGroup

start = pendulum.datetime(2025, 1, 1, tz="Europe/Berlin")

with DAG("Kinds", schedule="0 0 * * *", start_date=start, doc_md="# Kinds", dagrun_timeout=timedelta(hours=1)):
    LatestOnlyOperator(task_id="latest")
    with TaskGroup("outer"), TaskGroup("inner"):
        BashOperator(
            task_id="day", bash_command="echo {{ ds }}", pool="DB_pool", execution_timeout=timedelta(minutes=5)
        )
    ShortCircuitOperator(task_id="short", python_callable=lambda: False)
    SQLExecuteQueryOperator(task_id="sql", conn_id="postgres_main", sql=["SELECT 1", "SELECT '{{ ds }}'"])
    SqlSensor(task_id="row", conn_id="mysql_main", sql="SELECT 1", poke_interval=5, soft_fail=True)
    HttpOperator(task_id="http", http_conn_id="api", endpoint="v1/{{ ds }}", data={"a": "b"})
    HttpSensor(task_id="up", http_conn_id="api", endpoint="health")
    EmailOperator(task_id="mail", to="a@example.com; b@example.com", subject="Done", html_content="For {{ ds }}")
    DockerOperator(
        task_id="docker", image="job:1", command="run --day '{{ ds }}'", environment={"DB_PASSWORD": "x1y2z3"}
    )
    KubernetesPodOperator(task_id="pod", image="job:1", cmds=["run"], env_vars={"A": "b"}, node_selector={"k": "v"})
    TriggerDagRunOperator(task_id="trigger", trigger_dag_id="kinds", conf={"n": 2, "other": 3})
    FileSensor(task_id="file", filepath="/data/{{ ds }}*.csv")
    PythonSensor(task_id="function", python_callable=lambda: True)
    TimeSensor(task_id="time", target_time=time(6, 30))
    TimeDeltaSensor(task_id="delta", delta=timedelta(hours=1))
    ExternalTaskSensor(task_id="external", external_dag_id="kinds", external_task_id="total")
    ExternalTaskSensor(task_id="computed", external_dag_id="kinds", execution_date_fn=lambda date: date)

with DAG("kinds", schedule=timedelta(hours=6), start_date=datetime(2025, 1, 1), params={"n": 3}) as flow:

    @task
    def numbers(n):
        return list(range(n))

    @task
    def square(x):
        return x * x

    @task(multiple_outputs=True)
    def total(squares):
        return {"sum": sum(squares), "odd": None}

    @task
    def tell(value, text):
        return [value, text]

    tell(total(square.expand(x=numbers(flow.param("n", 3))))["sum"], "{{ ti.xcom_pull('total') }}")

with DAG("by_asset", schedule=[Dataset("s3://bucket/key")], start_date=start):
    BashOperator(task_id="a", bash_command="true", pool_slots=2, outlets=[Dataset("s3://bucket/other")])
