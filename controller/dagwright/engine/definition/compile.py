"""A Pipeline's spec, checked in full and made ready to run."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta, tzinfo
from functools import cached_property
from typing import Any

from pydantic.alias_generators import to_camel

from dagwright.api import limits
from dagwright.api.fields import Json, compact_json
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import FieldPath, Invalid, Named, Problem, parse, problems_of_part
from dagwright.api.task import POD_SETTINGS, Task, TaskBody
from dagwright.engine.definition.extends import Layers
from dagwright.engine.definition.graph import Graph
from dagwright.engine.definition.params import complaint
from dagwright.engine.definition.validate import callback_problems, task_problems
from dagwright.engine.schedule.timetable import Timetable, timetable_of, zone_of
from dagwright.engine.templating.checks import TemplateChecks

_MOST_PROBLEMS = 50


@dataclass(frozen=True)
class Callback:
    task: Task
    reads: tuple[str, ...]


@dataclass(frozen=True)
class Definition:
    spec: PipelineSpec
    # With the defaults and templates merged in, in the order written.
    tasks: Mapping[str, Task]
    graph: Graph
    # The tasks whose outputs each task's templates read.
    reads: Mapping[str, tuple[str, ...]]
    timetable: Timetable | None
    zone: tzinfo
    # By task and event. The task is empty for the Pipeline's own.
    callbacks: Mapping[tuple[str, str], Callback]

    @cached_property
    def places(self) -> Mapping[str, int]:
        return {name: place for place, name in enumerate(self.tasks)}

    @cached_property
    def late_after(self) -> Mapping[str, timedelta]:
        return {name: task.late_after for name, task in self.tasks.items() if task.late_after}

    @cached_property
    def read_by_callbacks(self) -> set[str]:
        return {source for callback in self.callbacks.values() for source in callback.reads}

    @cached_property
    def branches_above(self) -> Mapping[str, list[str]]:
        branches = {name for name, task in self.tasks.items() if task.branch or task.latest_only}
        return {name: [p for p in parents if p in branches] for name, parents in self.graph.parents.items()}

    @cached_property
    def dependents(self) -> Mapping[str, list[str]]:
        """For each task, those that follow it directly or read its output."""
        found = {name: list(children) for name, children in self.graph.children.items()}
        for name, sources in self.reads.items():
            for source in set(sources).difference(self.graph.parents[name]):
                found[source].append(name)
        return found

    @cached_property
    def followed_by_work(self) -> set[str]:
        """The tasks that have a pod or a child run somewhere downstream."""
        found: set[str] = set()
        for name in reversed(self.graph.order):
            if name in found or self.tasks[name].has_pod or self.tasks[name].run_pipeline:
                found.update(self.graph.parents[name])
        return found

    @cached_property
    def needs_of_past(self) -> Mapping[str, dict[str, bool]]:
        """For each task that depends on the past: the tasks that must have passed, and whether each may fail."""
        return {
            name: {
                needed: self.tasks[needed].allow_failure
                for needed in (name, *(self.graph.children[name] if task.wait_for_downstream else ()))
            }
            for name, task in self.tasks.items()
            if task.depends_on_past or task.wait_for_downstream
        }


class _Problems(list[Problem]):
    @contextlib.contextmanager
    def collected(self, layers: Layers | None = None) -> Iterator[None]:
        try:
            yield
        except Invalid as invalid:
            self.extend(map(layers.locate, invalid.problems) if layers else invalid.problems)
        if len(self) >= _MOST_PROBLEMS:
            self.stop_if_any()

    def stop_if_any(self) -> None:
        if self:
            raise Invalid(self[:_MOST_PROBLEMS])


def _check_size(raw: Json) -> None:
    tasks = raw.get("tasks")
    if isinstance(tasks, list) and len(tasks) > limits.TASKS:
        raise Invalid([Problem(("spec", "tasks"), f"has {len(tasks):,} tasks, and the limit is {limits.TASKS:,}")])
    if (size := len(compact_json(raw).encode())) > limits.DEFINITION_BYTES:
        message = f"is {size // 1024} KiB, and the limit is {limits.DEFINITION_BYTES // 1024} KiB"
        raise Invalid([Problem(("spec",), f"{message}; put large files in an image")])


def _spec_problems(spec: PipelineSpec, tasks: list[Task]) -> Iterator[Problem]:
    if sum(len(compact_json(task.name).encode()) for task in tasks) > limits.ALL_TASK_NAMES_BYTES:
        yield Problem(("spec", "tasks"), f"the names come to more than {limits.ALL_TASK_NAMES_BYTES // 1024} KiB")
    seen: Counter[str] = Counter()
    for index, task in enumerate(tasks):
        seen[task.name] += 1
        if seen[task.name] > 1:
            yield Problem(("spec", "tasks", index, "name"), f"another task is already named {task.name!r}")
    for name, param in spec.params.items():
        if param.default is None and tasks and (spec.schedule.cron or spec.schedule.every):
            yield Problem(("spec", "params", name), "needs a default, as scheduled runs give no parameters")
        elif param.default is not None and (message := complaint(param, param.default)):
            yield Problem(("spec", "params", name, "default"), message)


def _place(task: Any, index: int) -> FieldPath:
    name = task.get("name") if isinstance(task, dict) else None
    return ("spec", "tasks", Named(name) if isinstance(name, str) else index)


def _parse(raw: Json) -> tuple[PipelineSpec, list[tuple[Task, Layers]]]:
    """Tasks and templates may each be only a part, so tasks are parsed once they are merged."""
    problems, tasks = _Problems(), []
    parts = {key: raw[key] for key, kind in (("tasks", list), ("templates", dict)) if isinstance(raw.get(key), kind)}
    with problems.collected():
        spec = parse(PipelineSpec, {key: value for key, value in raw.items() if key not in parts})
    for name, template in parts.get("templates", {}).items():
        problems += problems_of_part(TaskBody, template, ("spec", "templates", name))
    for index, written in enumerate(parts.get("tasks", ())):
        with problems.collected():
            layers = Layers(parts | {"defaults": raw.get("defaults")}, written, _place(written, index))
            with problems.collected(layers):
                tasks.append((parse(Task, layers.merged(), at=()), layers))
    problems.stop_if_any()
    return spec, tasks


def _callback(raw: Json, spec: PipelineSpec, graph: Graph, body: Json, at: FieldPath) -> Callback:
    inherited = {key: value for key, value in (raw.get("defaults") or {}).items() if key in map(to_camel, POD_SETTINGS)}
    layers = Layers({"templates": raw.get("templates"), "defaults": inherited}, body, at)
    problems = _Problems()
    with problems.collected(layers):
        task = parse(Task, layers.merged() | {"name": "callback"}, at=())
        checks = TemplateChecks(task, spec, graph, is_callback=True)
        problems += map(layers.locate, (*callback_problems(task, spec), *checks.problems))
    problems.stop_if_any()
    return Callback(task, tuple(checks.outputs_read))


def _callbacks(
    raw: Json, spec: PipelineSpec, layered: list[tuple[Task, Layers]], graph: Graph, problems: _Problems
) -> dict[tuple[str, str], Callback]:
    found: dict[tuple[str, str], Callback] = {}
    # One in the defaults is the same for every task.
    parsed: dict[str, Callback | None] = {}
    for owner, callbacks, layers in [("", spec.callbacks, None), *((t.name, t.callbacks, each) for t, each in layered)]:
        for event in sorted(callbacks.model_fields_set):
            if (text := compact_json(body := getattr(callbacks, event))) not in parsed:
                at = layers.locate(Problem(("callbacks", event), "")).path if layers else ("spec", "callbacks", event)
                parsed[text] = None
                with problems.collected():
                    parsed[text] = _callback(raw, spec, graph, body, at)
            if callback := parsed[text]:
                found[owner, event] = callback
    return found


def define(raw: Json) -> Definition:
    """Takes a spec that has its bases merged in. Raises Invalid."""
    _check_size(raw)
    spec, layered = _parse(raw)
    tasks = [task for task, _ in layered]
    problems = _Problems(_spec_problems(spec, tasks))
    problems += [layers.locate(problem) for task, layers in layered for problem in task_problems(task, spec)]
    graph, reads = None, {}
    with problems.collected():
        timetable = timetable_of(spec.schedule)
    with problems.collected():
        graph = Graph(tasks)
    for task, layers in layered if graph else ():
        assert graph
        checks = TemplateChecks(task, spec, graph)
        reads[task.name] = tuple(checks.outputs_read)
        with problems.collected():
            problems += map(layers.locate, checks.problems)
    callbacks = _callbacks(raw, spec, layered, graph, problems) if graph else {}
    problems.stop_if_any()
    assert graph
    return Definition(
        spec, {task.name: task for task in tasks}, graph, reads, timetable, zone_of(spec.schedule), callbacks
    )
