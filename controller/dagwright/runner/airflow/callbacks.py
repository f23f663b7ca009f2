"""Runs the callbacks of a task or a DAG, and sends a task's mail."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

from dagwright.runner.airflow.instance import TaskInstance
from dagwright.runner.airflow.setup import find, is_airflow_2

_STATES = {"success": "success", "skipped": "skipped", "retry": "up_for_retry", "failure": "failed"}


def _succeeds(step: Callable[..., Any], *arguments: Any) -> bool:
    """As in Airflow, a callback's error is logged, and changes nothing else."""
    try:
        step(*arguments)
    except Exception:
        traceback.print_exc()
        return False
    return True


def call_back(owner: Any, event: str, context: Any) -> bool:
    """Returns whether all of them succeeded."""
    given = getattr(owner, f"on_{event}_callback", None) or []
    results = [_succeeds(callback, context) for callback in (given if isinstance(given, (list, tuple)) else [given])]
    return all(results)


def _mail(ti: TaskInstance, error: BaseException) -> None:
    if send := not is_airflow_2() and find("airflow.sdk.execution_time.task_runner:_send_error_email_notification"):
        send(ti.task, ti, ti.context, error, ti.log)
        return
    import html

    text = f"Try {ti.try_number} out of {ti.max_tries + 1}<br>Exception:<br>{html.escape(str(error))}<br>{ti.log_url}"
    subject = f"Airflow alert: {ti}"
    if compose := find("airflow.models.taskinstance:_get_email_subject_content"):
        subject, text, _ = compose(task_instance=ti, exception=error, task=ti.task)
    find("airflow.utils.email:send_email")(ti.task.email, subject, text)


def end(ti: TaskInstance, event: str, error: BaseException | None = None) -> bool:
    """Does what Airflow does when a try has ended in this way. Returns whether all of that succeeded."""
    import pendulum

    ti.state, ti.end_date = find("airflow.utils.state:TaskInstanceState")(_STATES[event]), pendulum.now("UTC")
    ti.duration = (ti.end_date - ti.start_date).total_seconds()
    is_mailed = True
    if error:
        ti.context["exception"] = error
        is_mailed = not (ti.task.email and getattr(ti.task, f"email_on_{event}")) or _succeeds(_mail, ti, error)
    return call_back(ti.task, event, ti.context) and is_mailed
