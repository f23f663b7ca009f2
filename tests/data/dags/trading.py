from datetime import datetime, timedelta

import requests
from airflow import DAG
from airflow.models import Variable
from airflow.operators.bash import BashOperator


def alert(context):
    text = f"{context['dag'].dag_id}: {context['task_instance'].task_id} failed for {context['ds']}: {context['exception']}"
    requests.post(Variable.get("slack_webhook"), json={"text": text}, timeout=10)


default_args = {
    "depends_on_past": True,
    "wait_for_downstream": True,
    "start_date": datetime(2018, 9, 27),
    "end_date": datetime(2018, 10, 3),
    "retries": 1,
    "retry_delay": timedelta(seconds=1),
    "on_failure_callback": alert,
}

for exchange, minute in {"London": 15, "Paris": 25}.items():
    dag = DAG(f"trading_{exchange}", default_args=default_args, schedule=f"{minute} 0 * * *", max_active_runs=1)
    extract = BashOperator(
        task_id="extract",
        bash_command='echo reading {{ params.exchange }}; false; echo "{{ ds_nodash }} O\'Neil "',
        params={"exchange": exchange},
        dag=dag,
    )
    transform = BashOperator(
        task_id="transform", bash_command='echo "{{ ti.xcom_pull(task_ids="extract") }}" | tr a-z A-Z', dag=dag
    )
    load = BashOperator(
        task_id="load", bash_command='test "{{ ti.xcom_pull("transform") }}" = "20180927 O\'NEIL"', dag=dag
    )
    extract.set_downstream(transform)
    transform.set_downstream(load)
    globals()[dag.dag_id] = dag
