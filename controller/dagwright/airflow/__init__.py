"""`import-airflow`: from the DAGs that the user's own Airflow loads to Pipelines. Airflow is never imported here."""
