"""What only the general path can run."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task, task_group
from airflow.exceptions import AirflowSkipException
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from inhouse.operators import LoginOperator

with DAG("general", schedule=None, params={"size": 2, "note": None}):
    login = LoginOperator(task_id="login", conn_id="crm_api", query="query.sql", api_key="hunter2-literal")

    @task.branch
    def choose(ti, params):
        ti.xcom_push("day", datetime(2025, 1, 5).date())
        return "sizes" if params["size"] else "never"

    @task
    def sizes(params):
        return list(range(params["size"] + 1))

    @task_group
    def each(size):
        @task
        def double(size):
            if not size:
                raise AirflowSkipException
            return 2 * size

        return double(size)

    @task(trigger_rule="none_failed")
    def total(doubles, ti, dag_run):
        day = ti.xcom_pull("choose", key="day")
        return [sum(doubles), day.day, ti.xcom_pull("login"), Variable.get("region"), dag_run.conf.get("note")]

    login >> choose() >> [listed := sizes(), EmptyOperator(task_id="never")]
    total(each.expand(size=listed))
    check = """echo 'is {{ ti.xcom_pull(task_ids="sizes") }} {{ var.value.region }}' """ + os.getenv("TEAM_LOGIN", "")
    listed >> BashOperator(task_id="quoted", bash_command=check)
