"""Loads each DAG from just what a pod has, and has the runner render its tasks."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from dagwright.airflow.check.inside.common import begin_with_job, in_words, restored
from dagwright.airflow.forking import Json, in_children
from dagwright.airflow.recording import is_library
from dagwright.runner.airflow.task import dag_in, fields_of, load_file, set_up


def _hide(folder: str) -> None:
    """Makes the original project unreadable, as no pod has it. Libraries and this check's own files stay."""
    shown = (os.path.dirname(os.getcwd()), os.environ["TMPDIR"], f"{folder}/airflow.cfg")

    def is_hidden(given: Any) -> bool:
        path = os.path.abspath(os.fsdecode(given)) + "/" if isinstance(given, (str, bytes, os.PathLike)) else ""
        return path.startswith(folder + "/") and not path.startswith(shown) and not is_library(path + "_")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "os.listdir", "os.scandir") and is_hidden(arguments[0]):
            raise FileNotFoundError(errno.ENOENT, "A pod has no such file", str(arguments[0]))

    sys.path[:] = [each for each in sys.path if each != os.getcwd() and not is_hidden(each)]
    sys.addaudithook(audit)


def _answer(dag: Any, task: str, arguments: Json) -> Json:
    try:
        with restored(dag.task_dict[task]):
            return {"fields": fields_of(dag, **arguments)}
    except Exception as error:
        return {"error": in_words(error)}


def _file(job: Json, file: str) -> Iterator[Json]:
    bag = load_file(file)
    for dag_id, asked in job[file].items():
        try:
            dag = dag_in(bag, file, asked["dag"], asked["shape"])
        except Exception as error:
            yield {"dag": dag_id, "error": in_words(error)}
        else:
            yield {"dag": dag_id, "answers": [_answer(dag, *call) for call in asked["calls"]]}


def main() -> int:
    request, job = begin_with_job()
    for name in job["unset"]:
        os.environ.pop(name, None)
    os.environ.update(job["environment"])
    _hide(job["original"])
    try:
        set_up(job["paths"], job["project"])
    except Exception as error:
        for file in job["files"]:
            request.write({"file": file, "error": in_words(error)})
        return 0
    shipped = [file for file in job["files"] if os.path.isfile(file)]
    for file in job["files"].keys() - set(shipped):
        request.write({"file": file, "error": f"the project has no file {file}"})
    for record in in_children(shipped, partial(_file, job["files"])):
        request.write(record)
    return 0
