"""`extends`, of a Pipeline and of a task."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.problems import FieldPath, Invalid, Problem, follow, suggestion
from dagwright.api.task import SERVICE_KINDS
from dagwright.engine.definition.merge import merge

# Pausing one pipeline must not stop those that extend it.
_NOT_INHERITED = ("extends", "paused")


def _chain(
    start: Any, first: str | None, find: Callable[[str], Any], missing: Callable[[str], str], at: FieldPath
) -> list[tuple[str, Json]]:
    """What `start` extends, and what that extends, nearest first."""
    chain: dict[str, Json] = {}
    current = start
    while isinstance(current, dict) and isinstance(name := current.get("extends"), str):
        if name == first or name in chain:
            loop = " -> ".join([*filter(None, [first]), *chain, name])
            raise Invalid([Problem((*at, "extends"), f"goes round in a loop: {loop}")])
        if len(chain) == limits.BASES:
            raise Invalid([Problem((*at, "extends"), f"goes more than {limits.BASES} deep")])
        if not isinstance(current := find(name), dict):
            raise Invalid([Problem((*at, "extends"), missing(name))])
        chain[name] = current
    return list(chain.items())


def flatten(name: str, spec: Json, find: Callable[[str], Json | None], others: Callable[[], Iterable[str]]) -> Json:
    """The spec merged over its bases. Raises Invalid."""

    def missing(base: str) -> str:
        return f"there is no Pipeline named {base!r}{suggestion(base, set(others()) - {name})}"

    merged: Json = {}
    for _, base in reversed(_chain(spec, name, find, missing, ("spec",))):
        merged = merge(merged, {key: value for key, value in base.items() if key not in _NOT_INHERITED})
    flat: Json = merge(merged, spec) if merged else spec
    return flat


class Layers:
    """What a task is merged from: the defaults, the templates that it extends, and itself."""

    def __init__(self, spec: Json, task: Any, at: FieldPath) -> None:
        templates = spec.get("templates") or {}

        def missing(name: str) -> str:
            return f"spec.templates has no entry {name!r}{suggestion(name, templates)}"

        chain = _chain(task, None, templates.get, missing, at)
        self._nearest_first: list[tuple[FieldPath, Any]] = [
            (at, task),
            *((("spec", "templates", name), template) for name, template in chain),
            (("spec", "defaults"), spec.get("defaults")),
        ]

    def merged(self) -> Any:
        task = self._nearest_first[0][1]
        for at, layer in self._nearest_first[1:]:
            # A default image is for users' own code. The kinds that Dagwright brings need Dagwright's.
            if (
                at[1] == "defaults"
                and isinstance(layer, dict)
                and isinstance(task, dict)
                and task.keys() & SERVICE_KINDS
            ):
                layer = {key: value for key, value in layer.items() if key != "image"}
            task = merge(layer, task, "tasks") if layer and task is not None else task
        return task

    def locate(self, problem: Problem) -> Problem:
        """Puts a problem of the merged task where its value was written."""
        holders = (at for at, layer in self._nearest_first if len(follow(layer, problem.path)[0]) == len(problem.path))
        return replace(problem, path=(*next(holders, self._nearest_first[0][0]), *problem.path))
