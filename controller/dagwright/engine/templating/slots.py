"""Finds the places in a task that hold a template, and what each place does with the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic.alias_generators import to_camel

from dagwright.api.fields import Json
from dagwright.api.problems import FieldPath, Named
from dagwright.api.task import KINDS, Task

TEMPLATED_FIELDS = frozenset({*KINDS, "image", "env", "connections", "resources", "pod_template"}) - {"group"}
_KIND_WRITTEN_AS = {to_camel(kind): kind for kind in KINDS}

# Each kind declares the same for its own fields.
_KEEP_TYPE = (("podTemplate", "spec"), ("forEach",))
_TRUSTED = (("image",), ("podTemplate",), ("resources",), ("connections",))


@dataclass(frozen=True)
class Slot:
    path: FieldPath
    text: str
    keeps_type: bool
    trusted: bool
    code: bool
    url: bool


def _under(path: FieldPath, places: tuple[FieldPath, ...]) -> bool:
    return any(path[: len(place)] == place for place in places)


def _fill(task: Task, fields: Any, at: FieldPath, fill: Callable[[Slot], Any]) -> Any:
    def slot(path: FieldPath, text: str) -> Slot:
        if kind := _KIND_WRITTEN_AS.get(str(path[0])):
            body, within = getattr(task, kind), path[1:]
            rules = _under(within, body.keeps_type), _under(within, body.trusted)
            return Slot(path, text, *rules, code=within == body.script_at, url=within == body.url_at)
        trusted = _under(path, _TRUSTED) or (path[0] == "env" and path[2] == "valueFrom")
        return Slot(path, text, _under(path, _KEEP_TYPE), trusted, code=False, url=False)

    def visit(value: Any, path: FieldPath) -> Any:
        if isinstance(value, dict):
            return {key: visit(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            named = path == ("env",)
            return [visit(item, (*path, Named(item["name"]) if named else i)) for i, item in enumerate(value)]
        if isinstance(value, str) and "{{" in value and task.templating:
            return fill(slot(path, value))
        return value

    return visit(fields, at)


def fill_slots(task: Task, fill: Callable[[Slot], Any]) -> Json:
    """Returns the task's templated fields, with each text that holds a template replaced by what `fill` makes of it."""
    fields = task.model_dump(include=task.model_fields_set & TEMPLATED_FIELDS, by_alias=True, exclude_unset=True)
    filled: Json = _fill(task, fields, (), fill)
    return filled


def fill_items(task: Task, fill: Callable[[Slot], Any]) -> Any:
    """Does the same for the list of a `forEach`, which is filled once and not for each item."""
    return _fill(task, task.for_each.items, ("forEach",), fill) if task.for_each else None
