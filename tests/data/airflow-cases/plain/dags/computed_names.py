"""A variable is found by a name in a constant, and a connection by a hook's default."""

import os
from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.providers.http.hooks.http import HttpHook


def note(*what):
    with open(os.environ["EFFECTS"], "a") as file:
        print(*what, file=file)


NAME = "_".join(["target", "schema"])

with DAG("computed_names", start_date=datetime(2025, 1, 1), schedule="@daily", catchup=False):

    @task
    def variable():
        note("schema", Variable.get(NAME, default_var="dev"))

    @task
    def connection():
        note("login", HttpHook().get_conn().auth.username)

    variable()
    connection()
