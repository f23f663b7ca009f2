import ast
import random
from datetime import datetime, timedelta

from airflow import DAG
from airflow.hooks.base import BaseHook
from airflow.operators.python import BranchPythonOperator, PythonOperator
from airflow.providers.elasticsearch.hooks.elasticsearch import ElasticsearchPythonHook

default_args = {"owner": "data", "retries": 1, "retry_delay": timedelta(seconds=10)}


def get_movie_ratings(ds, **kwargs):
    dice = random.Random(ds)
    return [{"id": film, "rating": round(dice.uniform(1, 10), 1), "new": True, "note": None} for film in range(1, 4)]


def validate_result(result):
    return "index_movie_ratings" if ast.literal_eval(result) else "no_ratings"


def index_movie_ratings(result, params):
    client = ElasticsearchPythonHook(hosts=[BaseHook.get_connection("elastic").host]).get_conn
    for movie in ast.literal_eval(result):
        client.update(index=params["index"], id=movie["id"], doc={"rating": movie["rating"]})


with DAG(
    "update_ratings_movies",
    default_args=default_args,
    schedule="@daily",
    start_date=datetime(2024, 12, 29),
    catchup=False,
    params={"index": "movies"},
) as dag:
    pulled = ["{{ task_instance.xcom_pull(task_ids='get_movie_ratings') }}"]
    get = PythonOperator(task_id="get_movie_ratings", python_callable=get_movie_ratings)
    validate = BranchPythonOperator(task_id="validate_result", python_callable=validate_result, op_args=pulled)
    index = PythonOperator(task_id="index_movie_ratings", python_callable=index_movie_ratings, op_args=pulled)
    nothing = PythonOperator(task_id="no_ratings", python_callable=lambda: print("no ratings"))
    get >> validate >> [index, nothing]
