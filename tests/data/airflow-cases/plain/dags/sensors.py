"""A sensor that times out is not tried again, and with soft_fail it skips what follows."""

import os
from datetime import datetime, timedelta

from airflow import DAG
from airflow.operators.bash import BashOperator
from airflow.sensors.base import BaseSensorOperator
from airflow.sensors.python import PythonSensor
from airflow.sensors.time_delta import TimeDeltaSensorAsync


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


class Never(BaseSensorOperator):
    def execute(self, context):
        note("a try")
        return super().execute(context)

    def poke(self, context):
        return False


with DAG("sensors", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):
    retries = {"retries": 2, "retry_delay": timedelta(seconds=1)}
    Never(task_id="never", poke_interval=1, timeout=1, **retries)
    soft = PythonSensor(task_id="soft", python_callable=lambda: False, poke_interval=1, timeout=1, soft_fail=True)
    soft >> BashOperator(task_id="skipped", bash_command="echo skipped >> $EFFECTS")
    deferred = TimeDeltaSensorAsync(task_id="deferred", delta=timedelta(seconds=1))
    deferred >> BashOperator(task_id="waited", bash_command="echo waited >> $EFFECTS")
