"""Writes a Pipeline's manifest from the objects that a Python file built."""

import ast
import inspect
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dagwright.api import names
from dagwright.api import task as models
from dagwright.api.fields import Json
from dagwright.api.pipeline import PipelineSpec
from dagwright.authoring.python.edges import Parents, parents_of
from dagwright.authoring.python.graph import (
    PLACEHOLDER,
    BaseGroup,
    BasePipeline,
    Code,
    Edge,
    Graph,
    Misuse,
    Output,
    Task,
)
from dagwright.authoring.python.references import Reader, item_expression, output_expression, source_of_output
from dagwright.authoring.python.values import written
from dagwright.authoring.slicing import Entangled, Slice, imports_in, local_modules, source_of

_LEFT_OUT = ("__pycache__", "node_modules")


class _Writer:
    """Writes fields, and collects the outputs, functions and bodies that they use."""

    def __init__(self, pipeline: BasePipeline) -> None:
        self._pipeline = pipeline
        self.reads: list[Edge] = []
        self.slices: dict[Path, Slice] = {}
        self.bodies: set[Task] = set()

    def fields(self, fields: Json, model: type[BaseModel], line: int, reader: Reader) -> Json:
        body: Json = {}
        try:
            for key, value in fields.items():
                # The fields of a callback count as a part of the task's `callbacks`.
                body |= written({key: value}, model, partial(self._value, replace(reader, field=reader.field or key)))
        except (TypeError, ValueError, Entangled) as error:
            raise Misuse(line, str(error)) from None
        if PLACEHOLDER.search(json.dumps(body)):
            raise Misuse(line, "an output cannot be a key of a dict, because only values can hold templates")
        return body

    def _value(self, reader: Reader, value: Any) -> Any:
        if isinstance(value, Task) and value.name is None:
            self.bodies.add(value)
            return self.fields(value.fields, models.Task, value.line, reader)
        if isinstance(value, Output):
            return f"{{{{ {self._expression(value, reader)} }}}}"
        if isinstance(value, Path | str):
            return self._text(str(value), reader)
        if isinstance(value, Code):
            code = inspect.unwrap(value.function).__code__
            part = self.slices.setdefault(file := Path(code.co_filename), Slice(file, "dagwright"))
            return f"{part.module}:{part.take(code.co_firstlineno, code.co_name)}"
        raise TypeError(f"a {type(value).__name__} cannot be written in a manifest; pass text, numbers, lists or dicts")

    def _text(self, text: str, reader: Reader) -> str:
        # A template that stands alone would keep its type, and an f-string must give text.
        ending = " | string" if PLACEHOLDER.fullmatch(text) else ""

        def template(placeholder: str) -> str:
            if placeholder not in self._pipeline.placeholders:
                raise ValueError("this text holds the output of a task of another Pipeline")
            return f"{{{{ {self._expression(self._pipeline.placeholders[placeholder], reader)}{ending} }}}}"

        return PLACEHOLDER.sub(lambda found: template(found[0]), text)

    def _expression(self, output: Output, reader: Reader) -> str:
        if output.task.name is None:
            raise ValueError("a task with no name has no output")
        if output.task.graph.pipeline is not self._pipeline:
            raise ValueError(f"{output.task.name} is a task of another Pipeline")
        if output.is_item:
            return item_expression(output, reader)
        output = source_of_output(output)
        expression, task = output_expression(output, reader), reader.task
        # A callback makes no task wait, but it sees a task outside its group only if the group waits for that task.
        if task is not None and (reader.field != "callbacks" or task.graph not in _graphs_around(output.task)):
            self.reads.append(Edge(output.task, task, task.line))
        return expression


def _graphs_around(task: Task) -> list[Graph]:
    return [each.graph for each in task.lineage]


def _every_task(graph: Graph) -> Iterator[Task]:
    for task in graph.tasks:
        yield task
        if isinstance(task, BaseGroup):
            yield from _every_task(task.members)


def _edges_by_name(bodies: Mapping[Task, Json]) -> Iterator[Edge]:
    """Yields the edges that `depends_on` gives. The checks of the manifest report a name that is not found."""
    for task, body in bodies.items():
        for name in body.get("dependsOn", ()):
            if (parent := task.graph.find(name)) is not None:
                yield Edge(parent, task, task.line)


def _tasks(graph: Graph, bodies: Mapping[Task, Json], parents: Parents) -> list[Json]:
    tasks = []
    for task in graph.tasks:
        body = dict(bodies[task])
        edges = list(dict.fromkeys([*body.pop("dependsOn", ()), *(parent.name for parent in parents[task])]))
        if isinstance(task, BaseGroup):
            body["group"] = {"tasks": _tasks(task.members, bodies, parents)}
        tasks.append({"name": task.name} | ({"dependsOn": edges} if edges else {}) | body)
    return tasks


def _inlined(folder: Path, line: int) -> dict[str, str]:
    if not folder.is_dir():
        raise Misuse(line, f"files: there is no folder {folder}")
    files = {}
    for file in folder.rglob("*"):
        parts = file.relative_to(folder).parts
        if file.is_file() and not any(part.startswith(".") or part in _LEFT_OUT for part in parts):
            try:
                files["/".join(parts)] = file.read_text(encoding="utf-8-sig")
            except UnicodeDecodeError:
                raise Misuse(line, f"files: {file} is not UTF-8 text; put it in an image") from None
    return files


def _code(slices: Mapping[Path, Slice], folder: Path) -> dict[str, str]:
    """Returns the modules that hold the tasks' functions, and the modules in the folder that those import."""
    files = {}
    for each in slices.values():
        files[f"{each.module}.py"] = text = each.text()
        found, _ = local_modules(imports_in(ast.parse(text)), [folder])
        files |= {file.relative_to(folder).as_posix(): source_of(file) for file in found}
    return files


def manifest_of(pipeline: BasePipeline, folder: Path) -> Json:
    """Writes the manifest, with the files and imports that are found in `folder`. Raises Misuse."""
    for function, line in pipeline.uncalled_teardowns.items():
        raise Misuse(line, f"{function} is meant as a teardown, but is never called; add () to make it a task")
    fields, writer = dict(pipeline.fields), _Writer(pipeline)
    metadata = {key: fields.pop(key) for key in ("namespace", "labels", "annotations") if key in fields}
    given = fields.pop("files", {})
    bodies = {
        task: writer.fields(task.fields, models.Task, task.line, Reader(task)) for task in _every_task(pipeline.graph)
    }
    spec = writer.fields(fields, PipelineSpec, pipeline.line, Reader())
    if unused := [body for body in pipeline.bodies if body not in writer.bodies]:
        raise Misuse(unused[0].line, "this task has no name, which is its first argument, and is no callback")
    tasks = _tasks(pipeline.graph, bodies, parents_of([*_edges_by_name(bodies), *pipeline.arrows], writer.reads))
    files = dict(given) if isinstance(given, Mapping) else _inlined(folder / given, pipeline.line)
    files = dict(sorted((files | _code(writer.slices, folder)).items()))
    return {
        "apiVersion": names.API_VERSION,
        "kind": "Pipeline",
        "metadata": {"name": pipeline.name} | metadata,
        "spec": spec | {key: value for key, value in (("files", files), ("tasks", tasks)) if value},
    }
