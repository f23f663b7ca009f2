"""Holds what both sides of the check do alike."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from dagwright.airflow.forking import Json, Request, begin

_LONGEST_SECONDS = "900"


def begin_with_job() -> tuple[Request, Json]:
    """Call it before Airflow is imported."""
    request, sys.dont_write_bytecode = begin(), True
    os.environ.update(
        AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="0",
        AIRFLOW__CORE__DAG_FILE_PROCESSOR_TIMEOUT=_LONGEST_SECONDS,
        AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT=_LONGEST_SECONDS,
        # A backend of the user's would look for the sample XComs in a bucket.
        AIRFLOW__CORE__XCOM_BACKEND="",
    )
    with open(request.arguments[0]) as file:
        return request, json.load(file)


def in_words(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return first_line if type(error).__name__ == "TaskError" else f"{type(error).__name__}: {first_line}"


@contextlib.contextmanager
def restored(task: Any) -> Iterator[None]:
    """Undoes a rendering, which changes the task and also the objects that it shares with other tasks."""
    own = dict(vars(task))
    kept = {id(each): each for each in (task.dag, *task.dag.task_dict.values(), *task.dag.task_group_dict.values())}
    for name in own.keys() & {*task.template_fields, "partial_kwargs"}:
        # What cannot be copied, such as a lock, holds no template.
        with contextlib.suppress(Exception):
            vars(task)[name] = copy.deepcopy(own[name], kept)
    try:
        yield
    finally:
        vars(task).clear()
        vars(task).update(own)
