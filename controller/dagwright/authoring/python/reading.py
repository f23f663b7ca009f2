"""Runs a Python file, and gives the Pipelines that it made as documents whose lines are the file's."""

import re
import traceback
from collections.abc import Iterator
from pathlib import Path as FilePath

from dagwright.api.problems import FieldPath, Problem
from dagwright.authoring.documents import Document, Unreadable
from dagwright.authoring.project.layout import Layout
from dagwright.authoring.project.loading import load
from dagwright.authoring.python.code import Code
from dagwright.authoring.python.functions import TaskFunction
from dagwright.authoring.python.graph import READING, BaseGroup, Graph, Misuse, Reading, Task
from dagwright.authoring.python.manifests import manifest_of, manifest_of_dataset
from dagwright.authoring.writing import BuildOptions
from dagwright.runner.functions import USES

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


def _remedy(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        return "; if only a task needs it, import it inside the task's function"
    if isinstance(error, AttributeError) and isinstance(error.obj, TaskFunction | Task):
        return f"; use {_FOR_AIRFLOWS[error.name]}" if error.name in _FOR_AIRFLOWS else ""
    if isinstance(error, TypeError) and re.search(r"(>>|<<)=?: '(list|tuple)' and '(list|tuple)'", str(error)):
        return '; Python cannot join two lists, so put a task between them, as in [a, b] >> Empty("join") >> [c, d]'
    if isinstance(error, TypeError) and re.match(r"(Pipeline|Group)\.__init__\(\) missing .*'name'", str(error)):
        return '; write the name first and with no keyword such as dag_id=, as in Pipeline("sales") or Group("load")'
    return ""


def _failure(file: FilePath, whole: FilePath, error: BaseException) -> Unreadable:
    if isinstance(error, SyntaxError | ValueError) and "null bytes" in str(error) and b"\0" in whole.read_bytes():
        return Unreadable(file, 1, "not UTF-8 text; save the file as UTF-8")
    if isinstance(error, SyntaxError) and error.filename == str(whole):
        return Unreadable(file, error.lineno or 1, f"not valid Python: {error.msg}")
    frames = traceback.extract_tb(error.__traceback__)
    line = next((frame.lineno for frame in reversed(frames) if frame.filename == str(whole)), None)
    told = re.sub(r"(Base)?\w+\.__init__\(\) ", "", f"{type(error).__name__}: {error}")
    return Unreadable(file, line or 1, told + _remedy(error))


def _task_lines(graph: Graph, at: FieldPath) -> Iterator[tuple[FieldPath, int]]:
    for index, task in enumerate(graph.tasks):
        yield (path := (*at, "tasks", index)), task.line
        if isinstance(task, BaseGroup):
            yield from _task_lines(task.members, (*path, "group"))


def read_python(file: FilePath, build: BuildOptions | None = None) -> Iterator[Document]:
    """Runs the file and yields a document for each of its Datasets and Pipelines. Raises Unreadable."""
    whole = file.resolve()
    token = READING.set(reading := Reading(str(whole)))
    try:
        code = Code(load(Layout.of(whole)), USES)
        manifests = [manifest_of(pipeline, code, build) for pipeline in reading.pipelines]
        datasets = [(manifest_of_dataset(dataset), _Lines([((), dataset.line)])) for dataset in reading.datasets]
    except Misuse as misuse:
        raise Unreadable(file, misuse.line, str(misuse)) from None
    except (Exception, SystemExit) as error:
        raise _failure(file, whole, error) from None
    finally:
        READING.reset(token)
        USES.clear()
    yield from (Document(file, manifest, lines.__getitem__, []) for manifest, lines in datasets)
    for pipeline, (manifest, warnings) in zip(reading.pipelines, manifests, strict=True):
        lines = _Lines([((), pipeline.line), *_task_lines(pipeline.graph, ("spec",))])
        yield Document(
            file, manifest, lines.__getitem__, [Problem(("spec", "files"), each, warning=True) for each in warnings]
        )
