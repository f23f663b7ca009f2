"""Dates in templates are in UTC, whatever the zone of the DAG, and have all of Pendulum's attributes."""

import os

import airflow
import pendulum
from airflow import DAG
from airflow.decorators import task
from airflow.operators.bash import BashOperator


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


EXPRESSIONS = [
    "ds",
    "ds_nodash",
    "ts",
    "ts_nodash",
    "ts_nodash_with_tz",
    "logical_date",
    "macros.ds_add(ds, -1)",
    "macros.ds_format(ds, '%Y-%m-%d', '%d.%m.%y')",
    "logical_date | ds",
    "logical_date.in_timezone('Europe/Berlin') | ds",
    "logical_date.in_timezone('Asia/Tokyo') | ts",
    "(logical_date - macros.timedelta(days=1)).isoformat()",
    "logical_date.subtract(days=1).format('YYYY-MM-DD HH')",
    "logical_date.start_of('month')",
    "logical_date.int_timestamp",
    "logical_date.weekday()",
    "logical_date.day_of_week",
    "logical_date.date()",
    "data_interval_end",
    "task.owner",
]
if airflow.__version__.startswith("2."):
    EXPRESSIONS += ["yesterday_ds", "execution_date.strftime('%Y/%m/%d %H')"]

with DAG("berlin", start_date=pendulum.datetime(2025, 1, 1, tz="Europe/Berlin"), schedule="0 0 * * *", catchup=False):
    for number, text in enumerate(EXPRESSIONS):
        BashOperator(task_id=f"t{number}", bash_command=f'echo "{number} {{{{ {text} }}}}" >> $EFFECTS')

    @task
    def function(ds=None, ts=None):
        note("function", ds, ts)

    function()
