"""dags/update-ratings-movies.yaml, in Python."""

import random
from datetime import timedelta

from dagwright import Bash, Elasticsearch, Pipeline, task

Ratings = list[dict[str, float]]


@task
def get_movie_ratings(day: str, empty: bool) -> Ratings:
    if empty:
        return []
    dice = random.Random(day)
    return [{"id": film, "rating": round(dice.uniform(1, 10), 1)} for film in range(1, 100)]


@task(branch=True)
def validate_result(ratings: Ratings) -> str:
    print(f"{len(ratings)} ratings")
    return "index_movie_ratings" if ratings else "no_ratings"


with Pipeline(
    "update-ratings-movies",
    schedule={"cron": "@daily", "start_date": "2024-12-29"},
    max_active_runs=1,
    params={"index": {"default": "movies", "pattern": "[a-z0-9][a-z0-9_.-]*"}, "empty": False},
    defaults={"retries": 1, "retry_delay": timedelta(seconds=10)},
):
    ratings = get_movie_ratings("{{ ds }}", "{{ params.empty }}")
    validate_result(ratings) >> [
        Elasticsearch("index_movie_ratings", connection="elastic", index="{{ params.index }}", documents=ratings),
        Bash("no_ratings", script='echo "no ratings for {{ ds }}"'),
    ]
