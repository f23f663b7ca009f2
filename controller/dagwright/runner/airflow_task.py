"""Exposes `run` under the name that imported Pipelines store. This module must therefore never move."""

from dagwright.runner.airflow.task import run

__all__ = ["run"]
