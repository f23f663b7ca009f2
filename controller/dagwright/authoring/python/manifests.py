"""Writes a Pipeline's manifest from the objects that a Python file built."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from dagwright.api import names
from dagwright.api import task as models
from dagwright.api.dataset import DatasetSpec
from dagwright.api.fields import Json
from dagwright.api.pipeline import PipelineSpec
from dagwright.authoring.project.ignoring import CannotShip
from dagwright.authoring.python.code import Code
from dagwright.authoring.python.edges import Parents, parents_of
from dagwright.authoring.python.files import files_for, given_files
from dagwright.authoring.python.graph import (
    PLACEHOLDER,
    BaseDataset,
    BaseGroup,
    BasePipeline,
    Edge,
    Graph,
    Misuse,
    Output,
    Task,
)
from dagwright.authoring.python.references import Reader, item_expression, output_expression, source_of_output
from dagwright.authoring.python.referring import code_for
from dagwright.authoring.python.values import written
from dagwright.authoring.writing import BuildOptions
from dagwright.engine.definition.merge import merge
from dagwright.runner.functions import Use


def _as_text(value: Any) -> str:
    if isinstance(value, Path | str):
        return str(value)
    raise TypeError(f"a {type(value).__name__} cannot be written in a manifest; pass text, numbers, lists or dicts")


def _metadata_of(name: str, fields: Json) -> Json:
    """Takes the metadata out of the fields."""
    return {"name": name} | {key: fields.pop(key) for key in ("namespace", "labels", "annotations") if key in fields}


def manifest_of_dataset(dataset: BaseDataset) -> Json:
    """Raises Misuse."""
    metadata = _metadata_of(dataset.name, fields := dict(dataset.fields))
    try:
        spec = written(fields, DatasetSpec, _as_text)
    except (TypeError, ValueError) as error:
        raise Misuse(dataset.line, str(error)) from None
    return {"apiVersion": names.API_VERSION, "kind": "Dataset", "metadata": metadata, "spec": spec}


class _Writer:
    """Writes fields, and collects the outputs, functions and bodies that they use."""

    def __init__(self, pipeline: BasePipeline, code: Code) -> None:
        self._pipeline, self._code = pipeline, code
        self.reads: list[Edge] = []
        # These are the bodies of the `python` tasks that call a function of the file, and that name a module.
        self.with_functions: list[Json] = []
        self.with_modules: list[Json] = []
        self.bodies: set[Task] = set()

    def fields(self, fields: Json, model: type[BaseModel], line: int, reader: Reader) -> Json:
        body: Json = {}
        is_function = isinstance(call := fields.get("python"), dict) and isinstance(call.get("callable"), Use)
        try:
            for key, value in (fields | ({"python": self._code.call(fields["python"])} if is_function else {})).items():
                # The fields of a callback count as a part of the task's `callbacks`.
                body |= written({key: value}, model, partial(self._value, replace(reader, field=reader.field or key)))
        except (TypeError, ValueError) as error:
            raise Misuse(line, str(error)) from None
        if PLACEHOLDER.search(json.dumps(body)):
            raise Misuse(line, "an output cannot be a key of a dict, because only values can hold templates")
        if isinstance(call, dict) and isinstance(body["python"].get("callable"), str):
            (self.with_functions if is_function else self.with_modules).append(body)
        return body

    def _value(self, reader: Reader, value: Any) -> Any:
        if isinstance(value, Task) and value.name is None:
            self.bodies.add(value)
            return self.fields(value.fields, models.Task, value.line, reader)
        if isinstance(value, BaseDataset):
            return value.reference_from(self._pipeline.fields.get("namespace"))
        if isinstance(value, Output):
            return f"{{{{ {self._expression(value, reader)} }}}}"
        return self._text(_as_text(value), reader)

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


def manifest_of(pipeline: BasePipeline, code: Code, build: BuildOptions | None) -> tuple[Json, list[str]]:
    """Returns the manifest, and warnings about the files that were left out of it. Raises Misuse."""
    for function, line in pipeline.uncalled_teardowns.items():
        raise Misuse(line, f"{function} is meant as a teardown, but is never called; add () to make it a task")
    fields, writer = dict(pipeline.fields), _Writer(pipeline, code)
    metadata = _metadata_of(pipeline.name, fields)
    given = fields.pop("files", {})
    bodies = {
        task: writer.fields(task.fields, models.Task, task.line, Reader(task)) for task in _every_task(pipeline.graph)
    }
    spec = writer.fields(fields, PipelineSpec, pipeline.line, Reader())
    if unused := [body for body in pipeline.bodies if body not in writer.bodies]:
        raise Misuse(unused[0].line, "this task has no name, which is its first argument, and is no callback")
    tasks = _tasks(pipeline.graph, bodies, parents_of([*_edges_by_name(bodies), *pipeline.arrows], writer.reads))
    try:
        if build and build.git is not None:
            spec["code"] = merge({"git": build.git}, spec.get("code"))
        if isinstance(spec.get("code"), dict) and isinstance(spec["code"].get("git", {}), dict):
            calls = [*writer.with_functions, *writer.with_modules]
            spec["code"] = code_for(spec["code"], code, calls, pins=build is not None)
            shipment = given_files(given, code.layout)
        else:
            shipment = files_for(spec, given, code, writer.with_functions, writer.with_modules)
    except CannotShip as error:
        raise Misuse(pipeline.line, str(error)) from None
    manifest = {
        "apiVersion": names.API_VERSION,
        "kind": "Pipeline",
        "metadata": metadata,
        "spec": spec | {key: value for key, value in (("files", shipment.files), ("tasks", tasks)) if value},
    }
    return manifest, shipment.warnings
