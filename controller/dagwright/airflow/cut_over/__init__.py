"""Moves settings, schedules and history from a running Airflow to a namespace, for `cut-over`."""
