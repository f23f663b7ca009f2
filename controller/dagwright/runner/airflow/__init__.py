"""Runs the tasks of imported DAGs with the Airflow that is installed in the user's image."""
