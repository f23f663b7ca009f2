"""These DAGs are all alike, so that a test can spoil each Pipeline in another way."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator
from airflow.providers.docker.operators.docker import DockerOperator

NAMES = "intact date argument container schedule param xcom index missing approval shape file function"
PULL = "{% for n in ti.xcom_pull('push', key='rows')['ids'] %}echo {{ n + 1 }}; {% endfor %}"

for name in NAMES.split():
    with DAG(name, start_date=datetime(2020, 1, 1), schedule="0 3 * * *", params={"size": 3}):

        @task
        def add(number):
            return number + 1

        @task
        def push(ti=None):
            ti.xcom_push("rows", {"ids": [1, 2]})
            return ["echo a", "echo b"]

        add(41)
        (commands := push()) >> BashOperator(task_id="pull", bash_command=PULL)
        commands >> BashOperator(task_id="most", bash_command="echo {{ [ti.xcom_pull('push', key='n'), 1] | max }}")
        BashOperator.partial(task_id="each").expand(bash_command=commands)
        BashOperator(task_id="day", bash_command="echo {{ ds }} >> $EFFECTS")
        BashOperator(task_id="size", bash_command="{% if true %}echo {{ params.size }}{% endif %} >> $EFFECTS")
        BashOperator(task_id="since", bash_command="echo {{ prev_start_date_success }} {{ run_id }}")
        DockerOperator(task_id="box", image="busybox", command="echo {{ ds }}", environment={"REGION": "north"})
