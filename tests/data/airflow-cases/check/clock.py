from datetime import datetime

from airflow import DAG
from airflow.operators.bash import BashOperator

for name in ("clock", "frozen"):
    with DAG(name, start_date=datetime(2020, 1, 1), schedule=None):
        BashOperator(task_id="stamp", bash_command=f"echo {datetime.now():%s%f}")
        BashOperator(task_id="chance", bash_command="echo {{ macros.uuid.uuid4() }} {{ ds }}")
