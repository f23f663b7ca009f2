"""Runs a Python file, and gives the Pipelines that it made as documents whose lines are the file's."""

import contextlib
import re
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path as FilePath

from dagwright.api.problems import FieldPath
from dagwright.authoring.documents import Document, Unreadable
from dagwright.authoring.python.functions import TaskFunction
from dagwright.authoring.python.graph import READING, BaseGroup, Graph, Misuse, Reading, Task
from dagwright.authoring.python.manifests import manifest_of

# This maps the attributes of Airflow's tasks to what replaces them here.
_FOR_AIRFLOWS = {
    "expand": ".each(items), or for_each= in a class",
    "partial": ".each(items, other=arguments)",
    "override": ".options(...)",
    "output": "the task itself",
    "set_downstream": ">>",
    "set_upstream": "<<",
}


class _Lines(dict[FieldPath, int]):
    def __missing__(self, path: FieldPath) -> int:
        return self[path[:-1]]


@contextlib.contextmanager
def _as_a_script(folder: FilePath) -> Iterator[None]:
    """Lets a file import the modules beside it, and sends what it prints to standard error.

    Those modules are forgotten afterwards, because the next file may have others by the same names.
    """
    path, known, sys.dont_write_bytecode = list(sys.path), set(sys.modules), True
    sys.path.insert(0, str(folder))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.path[:] = path
        for name in set(sys.modules) - known:
            origin = getattr(sys.modules[name], "__file__", None) or ""
            if origin.startswith(str(folder / name.partition(".")[0])):
                del sys.modules[name]


def _failure(file: FilePath, whole: FilePath, error: BaseException) -> Unreadable:
    if isinstance(error, SyntaxError | ValueError) and "null bytes" in str(error) and b"\0" in whole.read_bytes():
        return Unreadable(file, 1, "not UTF-8 text; save the file as UTF-8")
    if isinstance(error, SyntaxError) and error.filename == str(whole):
        return Unreadable(file, error.lineno or 1, f"not valid Python: {error.msg}")
    frames = traceback.extract_tb(error.__traceback__)
    line = next((frame.lineno for frame in reversed(frames) if frame.filename == str(whole)), None)
    told = re.sub(r"(Base)?\w+\.__init__\(\) ", "", f"{type(error).__name__}: {error}")
    if isinstance(error, ModuleNotFoundError):
        told += "; if only a task needs it, import it inside the task's function"
    elif isinstance(error, AttributeError) and isinstance(error.obj, TaskFunction | Task):
        told += f"; use {_FOR_AIRFLOWS[error.name]}" if error.name in _FOR_AIRFLOWS else ""
    return Unreadable(file, line or 1, told)


def _task_lines(graph: Graph, at: FieldPath) -> Iterator[tuple[FieldPath, int]]:
    for index, task in enumerate(graph.tasks):
        yield (path := (*at, "tasks", index)), task.line
        if isinstance(task, BaseGroup):
            yield from _task_lines(task.members, (*path, "group"))


def read_python(file: FilePath) -> Iterator[Document]:
    """Runs the file and yields a document for each of its Pipelines. Raises Unreadable."""
    token = READING.set(reading := Reading(file.resolve()))
    try:
        with _as_a_script(reading.file.parent):
            runpy.run_path(str(reading.file), run_name=file.stem)
        manifests = [manifest_of(pipeline, reading.file.parent) for pipeline in reading.pipelines]
    except Misuse as misuse:
        raise Unreadable(file, misuse.line, str(misuse)) from None
    except (Exception, SystemExit) as error:
        raise _failure(file, reading.file, error) from None
    finally:
        READING.reset(token)
    for pipeline, manifest in zip(reading.pipelines, manifests, strict=True):
        yield Document(file, manifest, _Lines([((), pipeline.line), *_task_lines(pipeline.graph, ("spec",))]))
