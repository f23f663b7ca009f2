"""A DAG that triggers another, in each way that needs Airflow's own class."""

from datetime import UTC, datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sensors.external_task import ExternalTaskSensor

DAY = datetime(2025, 1, 1, tzinfo=UTC)


class Trigger(TriggerDagRunOperator):
    def __init__(self, **kwargs):
        super().__init__(trigger_dag_id="{{ 'child' }}", poke_interval=5, **kwargs)


with DAG("child", start_date=DAY, schedule=None, params={"region": "south"}):

    @task
    def work(params=None, dag_run=None, run_id=None):
        return [params["region"], 6 // dag_run.conf["size"], run_id]

    work()

with DAG("parent", start_date=DAY, schedule=None):
    first = {"trigger_run_id": "first", "logical_date": "{{ ds }}", "conf": {"region": "north", "size": 2}}
    (
        Trigger(task_id="starts", wait_for_completion=True, **first)
        >> Trigger(task_id="resets", reset_dag_run=True, wait_for_completion=True, deferrable=True, **first)
        >> ExternalTaskSensor(task_id="sees", external_dag_id="child", external_task_id="work")
        >> Trigger(task_id="exists", trigger_run_id="first", skip_when_already_exists=True)
    )
    Trigger(task_id="fails", conf={"size": 0}, wait_for_completion=True)
