"""Compares the tasks of imported Pipelines with what Airflow itself renders for them."""
