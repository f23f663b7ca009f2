"""Finds Airflow's own classes, wherever this version keeps them."""

from __future__ import annotations

from typing import Any

from dagwright.runner.airflow.setup import find


def airflow_class(task: Any, name: str) -> Any:
    """Returns the class of this name that the task has from Airflow or a provider, or None. It imports nothing."""
    own = (kind for kind in type(task).__mro__ if kind.__name__ == name and kind.__module__.startswith("airflow."))
    return next(own, None)


def exception(name: str) -> Any:
    return find(f"airflow.sdk.exceptions:{name}", f"airflow.exceptions:{name}")
