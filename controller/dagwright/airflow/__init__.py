"""Turns the DAGs that the user's own Airflow loads into Pipelines, for `import-airflow`.

Airflow is never imported in Dagwright's own process.
"""
