"""Data that a template pastes into a command is split and run by bash. An XCom from bash is text."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


PARAMS = {"step": "echo one && echo two"}

with DAG("bash_data", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False, params=PARAMS):

    @task
    def show(name, value):
        note(name, repr(value))

    for name, text in {"number": "42", "version": "1.10", "object": '{"a": 1}', "empty": "", "null": "null"}.items():
        show.override(task_id=f"show_{name}")(name, BashOperator(task_id=name, bash_command=f"echo '{text}'").output)
    BashOperator(task_id="words", bash_command='echo "$(printf [%s] {{ var.value.flags }})" >> $EFFECTS')
    BashOperator(task_id="commands", bash_command="({{ params.step }}) >> $EFFECTS")
    BashOperator(task_id="pipe", bash_command="grep nothing /dev/null | wc -l >> $EFFECTS")
    BashOperator(
        task_id="json", bash_command='echo "{{ var.json.sizes.names }} {{ var.json.sizes.n + 1 }}" >> $EFFECTS'
    )
    BashOperator(task_id="skip", bash_command="exit 99")
