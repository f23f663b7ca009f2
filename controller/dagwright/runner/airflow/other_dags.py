"""Adapts the operators that wait for another DAG or trigger one. Other tasks import none of that code."""

from __future__ import annotations

from typing import Any

from dagwright.runner.airflow.classes import airflow_class


def adapt(task: Any, ti: Any) -> None:
    if base := airflow_class(task, "ExternalTaskSensor"):
        from dagwright.runner.airflow import external_tasks

        external_tasks.adapt(task, ti, base)
    elif base := airflow_class(task, "TriggerDagRunOperator"):
        from dagwright.runner.airflow import triggering

        triggering.adapt(task, ti, base)
