"""Merges each task of a spec with its templates and the defaults, and parses the result."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import FieldPath, Invalid, Named, Problem, parse, problems_of_part
from dagwright.api.task import Task, TaskBody
from dagwright.engine.definition.extends import Layers

_MOST_PROBLEMS = 50


class Problems(list[Problem]):
    @contextlib.contextmanager
    def collected(self, layers: Layers | None = None) -> Iterator[None]:
        """Adds the problems that the block raises, so that more than the first can be reported."""
        try:
            yield
        except Invalid as invalid:
            self.extend(map(layers.locate, invalid.problems) if layers else invalid.problems)
        if len(self) >= _MOST_PROBLEMS:
            self.stop_if_any()

    def stop_if_any(self) -> None:
        if self:
            raise Invalid(self[:_MOST_PROBLEMS])


@dataclass(frozen=True)
class Parsed:
    task: Task
    layers: Layers
    members: list["Parsed"]

    @property
    def members_at(self) -> FieldPath:
        return self.layers.locate(Problem(("group", "tasks"), "")).path


class _Parser:
    def __init__(self, raw: Json) -> None:
        self._raw, self._count = raw, 0
        self.problems = Problems()

    def tasks(self, written: list[Any], at: FieldPath, groups: tuple[Task, ...]) -> list[Parsed]:
        """`groups` are those around the tasks. They are counted as they are parsed, as templates can multiply them."""
        self._count += len(written)
        if self._count > limits.TASKS:
            message = f"has {self._count:,} tasks{' or more' * bool(groups)}, and the limit is {limits.TASKS:,}"
            raise Invalid([Problem(("spec", "tasks"), message)])
        if len(groups) > limits.NESTED_GROUPS:
            self.problems.append(Problem(at, f"groups can be nested at most {limits.NESTED_GROUPS} deep"))
            return []
        found = []
        for index, each in enumerate(written):
            name, parsed = each.get("name") if isinstance(each, dict) else None, None
            with self.problems.collected():
                layers = Layers(self._raw, each, (*at, Named(name) if isinstance(name, str) else index), groups)
                with self.problems.collected(layers):
                    found.append(parsed := Parsed(parse(Task, layers.merged(), at=()), layers, []))
            if parsed and parsed.task.group:
                parsed.members.extend(self.tasks(parsed.task.group.tasks, parsed.members_at, (*groups, parsed.task)))
        return found


def parse_spec(raw: Json) -> tuple[PipelineSpec, list[Parsed]]:
    """Tasks and templates may each be only a part, so they are left out of the spec. Raises Invalid."""
    parts = {key: raw[key] for key, kind in (("tasks", list), ("templates", dict)) if isinstance(raw.get(key), kind)}
    parser = _Parser(parts | {"defaults": raw.get("defaults")})
    with parser.problems.collected():
        spec = parse(PipelineSpec, {key: value for key, value in raw.items() if key not in parts})
    for name, template in parts.get("templates", {}).items():
        parser.problems += problems_of_part(TaskBody, template, ("spec", "templates", name))
    tasks = parser.tasks(parts.get("tasks", []), ("spec", "tasks"), ())
    parser.problems.stop_if_any()
    return spec, tasks
