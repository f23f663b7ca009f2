"""Finds the datasets that a Pipeline's spec mentions, without checking it, which can take long."""

from collections.abc import Iterable, Iterator
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import Json, Key, map_at, maps_at
from dagwright.api.needs import key_in
from dagwright.engine.definition.renames import dataset_name


def _in_bodies(bodies: list[Any], depth: int = 0) -> Iterator[Any]:
    for body in (each for each in bodies if isinstance(each, dict)):
        if isinstance(listed := body.get("produces"), list):
            yield from listed
        if "group" in body and depth <= limits.NESTED_GROUPS:
            yield from _in_bodies(maps_at(map_at(body, "group"), "tasks"), depth + 1)


def _keys(pipeline: Json, written: Iterable[Any]) -> list[Key]:
    namespace, kustomize = pipeline["metadata"]["namespace"], map_at(pipeline["spec"], "kustomize")
    return [key_in(namespace, dataset_name(each, kustomize)) for each in written if isinstance(each, str)]


def may_write(pipeline: Json) -> list[Key]:
    """Leaves out what it inherits. A template counts even if no task extends it."""
    spec = pipeline["spec"]
    return _keys(pipeline, _in_bodies([*maps_at(spec, "tasks"), *map_at(spec, "templates").values()]))


def may_read(pipeline: Json) -> list[Key]:
    """Returns the datasets in its own needs and triggers."""
    spec = pipeline["spec"]
    lists = [spec.get("needs"), *(v for each in maps_at(spec, "triggers") for v in map_at(each, "datasets").values())]
    entries = (each for listed in lists if isinstance(listed, list) for each in listed)
    return _keys(pipeline, (each.get("dataset") if isinstance(each, dict) else each for each in entries))
