"""Defines what a Python file builds: pipelines, groups, tasks and their outputs.

A task's pod imports the file again, so this module, `functions.py` and `kinds.py` are carried into users' images.
They must suit Python 3.9, and import only what the runner has loaded anyway.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar, Token
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

if TYPE_CHECKING:
    from types import FrameType
    from typing import Self

T = TypeVar("T", bound="Node | Sequence[Node]")
_open: ContextVar[Graph | None] = ContextVar("graph", default=None)
# An f-string gets a placeholder, because the template for an output depends on which task reads it.
PLACEHOLDER = re.compile(r"{{ output#\d+ }}")
_placeholder_numbers = count(1)


class Misuse(Exception):
    """A mistake that is found after the file has run, with the line that made it."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Reading:
    """Holds the file that is being read, and the pipelines that it has made."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.pipelines: list[BasePipeline] = []
        self.datasets: list[BaseDataset] = []

    def frames(self) -> Iterator[tuple[str, str, int]]:
        frame: FrameType | None = sys._getframe()
        while frame := frame and frame.f_back:
            yield frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno

    def is_in_the_file(self) -> bool:
        """Tells whether the file itself is running. What an imported module makes does not belong to it."""
        return next((file for file, scope, _ in self.frames() if scope == "<module>"), None) == self.file

    def line(self) -> int:
        return next((line for file, _, line in self.frames() if file == self.file), 1)


READING: ContextVar[Reading | None] = ContextVar("reading", default=None)


def _line() -> int:
    return reading.line() if (reading := READING.get()) else 1


class Graph:
    """Collects the named tasks that are made inside the `with` block of a pipeline or a group."""

    def __init__(self, pipeline: BasePipeline, group: BaseGroup | None = None) -> None:
        self.pipeline, self.group = pipeline, group
        self.tasks: list[Task] = []
        self._by_name: dict[str | None, Task] = {}
        self._numbers: dict[str, int] = {}
        self._tokens: list[Token[Graph | None]] = []

    def open(self) -> None:
        self._tokens.append(_open.set(self))

    def close(self) -> None:
        _open.reset(self._tokens.pop())

    def add(self, task: Task) -> None:
        self.tasks.append(task)
        self._by_name.setdefault(str(task.name), task)

    def find(self, name: str | None) -> Task | None:
        return self._by_name.get(name)

    def free_name(self, plain: str) -> str:
        """Returns the first of `plain`, `plain_2` and so on that no task has."""
        number = self._numbers.get(plain, 1)
        while (name := plain if number == 1 else f"{plain}_{number}") in self._by_name:
            number += 1
        self._numbers[plain] = number
        return name


def current() -> Graph:
    """Returns the graph of the innermost `with` block."""
    if (graph := _open.get()) is None:
        raise RuntimeError("a task must be made inside `with Pipeline(...)`")
    return graph


def note_teardown(function: object, *, is_used: bool) -> None:
    """Keeps track of a function that is meant as a teardown, which would be lost if its call were forgotten."""
    if (graph := _open.get()) and is_used:
        graph.pipeline.uncalled_teardowns.pop(function, None)
    elif graph:
        graph.pipeline.uncalled_teardowns[function] = _line()


def place() -> list[str | None]:
    """Returns the names of the open pipeline and groups."""
    if (graph := _open.get()) is None:
        return []
    return [graph.pipeline.name, *(group.name for group in (() if graph.group is None else graph.group.lineage))]


def for_each_of(items: Any, max_active: int | None) -> Any:
    """Adds the limit, if there is one, to the value of `for_each`."""
    if max_active is None:
        return items
    return (dict(items) if isinstance(items, Mapping) else {"items": items}) | {"max_active": max_active}


class Output:
    """Stands for a task's output, or a part of it. Passing it to another task, also in an f-string, makes an edge."""

    def __init__(self, task: Task, path: tuple[str | int, ...] = (), *, is_item: bool = False) -> None:
        # With `is_item`, the task is a group and this stands for its item, not for its output.
        self.task, self.path, self.is_item = task, path, is_item

    def __getitem__(self, key: str | int) -> Output:
        return Output(self.task, (*self.path, key), is_item=self.is_item)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(f'an output or an item has no attribute {name!r}; for a key of it, write ["{name}"]')

    def __str__(self) -> str:
        text = f"{{{{ output#{next(_placeholder_numbers)} }}}}"
        self.task.graph.pipeline.placeholders[text] = self
        return text

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("an output exists only in a run; to go through it, use .each() or for_each")

    def __bool__(self) -> bool:
        raise TypeError('an output exists only in a run; to decide by it, use a branch, or text: when="item.size > 0"')

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Output) else bool(self)

    __hash__ = object.__hash__

    def _compute(self, _: object) -> NoReturn:
        raise TypeError("an output exists only in a run; to compute with it, pass it to a @task")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __lt__ = __le__ = _compute
    __gt__ = __ge__ = _compute

    def __format__(self, form: str) -> str:
        return self._compute(form) if form else str(self)


class Node(Output):
    """A node can be joined with `>>` and `<<`. It is a task, or a group's item, which then stands for the group."""

    def __rshift__(self, others: T) -> T:
        _join([self.task], _tasks(others))
        return others

    def __rrshift__(self, others: Sequence[Node]) -> Self:
        _join(_tasks(others), [self.task])
        return self

    def __lshift__(self, others: T) -> T:
        _join(_tasks(others), [self.task])
        return others

    def __rlshift__(self, others: Sequence[Node]) -> Self:
        _join([self.task], _tasks(others))
        return self


class Task(Node):
    """Adds a task to the open pipeline or group. Without a name it is only a body, for a callback or a template."""

    def __init__(self, name: str | None, fields: Mapping[str, Any]) -> None:
        super().__init__(self)
        self.name, self.fields, self.line = name, dict(fields), _line()
        if name is not None or _open.get() is not None:
            self.graph = current()
            (self.graph.pipeline.bodies.append if name is None else self.graph.add)(self)
        if "teardown" in fields:
            self.fields["teardown"] = self._teardown(fields["teardown"])

    @property
    def lineage(self) -> list[Task]:
        """Lists the groups around the task, outermost first, and then the task itself."""
        return [self] if self.graph.group is None else [*self.graph.group.lineage, self]

    @property
    def title(self) -> str:
        """Names the task in a message, as in `customer.load`."""
        return repr(".".join(str(each.name) for each in self.lineage))

    @property
    def has_for_each(self) -> bool:
        """Tells whether it has a `for_each`, of its own or from the pipeline's templates or defaults."""
        settings = self.graph.pipeline.fields
        templates, layers = dict(settings.get("templates") or {}), [self.fields]
        while (template := templates.pop(layers[-1].get("extends"), None)) is not None:
            layers.append(template.fields if isinstance(template, Task) else template)
        layers.append(settings.get("defaults") or {})
        return any(layer.get(key) is not None for layer in layers for key in ("for_each", "forEach"))

    def _teardown(self, given: Any) -> dict[str, Any] | None:
        """Turns each way to write `teardown` into the manifest's map."""
        if given is None or given is False:
            return None
        if self.name is None:
            raise ValueError("a teardown needs a name, which is its first argument")
        teardown = {} if given is True else dict(given) if isinstance(given, Mapping) else {"of": given}
        if "of" not in teardown:
            return teardown
        set_ups = teardown["of"] if isinstance(teardown["of"], (list, tuple)) else [teardown["of"]]
        if not set_ups:
            raise ValueError("teardown names no task; for the whole run or group, write teardown=True")
        return teardown | {"of": [self._set_up_name(each) for each in set_ups]}

    def _set_up_name(self, given: object) -> str:
        if isinstance(given, str):
            return given
        if not isinstance(given, Node) or given.task.name is None:
            raise TypeError("teardown takes named tasks, or True; a @task function becomes a task when it is called")
        if given.task.graph is not self.graph:
            raise ValueError(
                f"{self.title} cannot be the teardown of {given.task.title}; make both in the same `with` block"
            )
        return given.task.name


class BaseGroup(Task):
    def __init__(self, name: str, fields: Mapping[str, Any]) -> None:
        if not isinstance(name, str):
            raise TypeError("a Group needs a name, which is its first argument")
        own = dict(fields)
        if (max_active := own.pop("max_active", None)) is not None:
            if own.get("for_each") is None:
                raise ValueError("max_active limits the items of for_each, which this group does not have")
            own["for_each"] = for_each_of(own["for_each"], max_active)
        super().__init__(name, own)
        self.members = Graph(self.graph.pipeline, self)

    def __enter__(self) -> Node:
        """Returns the item if the group has `for_each`, and otherwise the group."""
        self.members.open()
        return Node(self, is_item=True) if self.has_for_each else self

    def __exit__(self, *_: object) -> None:
        self.members.close()


class Edge:
    """Says that one task must wait for another, which may be in another graph."""

    def __init__(self, upstream: Task, downstream: Task, line: int) -> None:
        self.upstream, self.downstream, self.line = upstream, downstream, line


def _tasks(given: object) -> list[Task]:
    nodes = list(given) if isinstance(given, (list, tuple)) else [given]
    if odd := [each for each in nodes if not isinstance(each, Node)]:
        if isinstance(odd[0], Output):
            raise TypeError(">> joins tasks, not parts of an output or an item; use the task or the group itself")
        raise TypeError(f">> joins tasks, not {odd[0]!r}; a @task function becomes one when it is called")
    return [each.task for each in nodes if isinstance(each, Node)]


def _join(upstream: list[Task], downstream: list[Task]) -> None:
    line = _line()
    for after in downstream:
        for before in upstream:
            if None in (before.name, after.name) or before.graph.pipeline is not after.graph.pipeline:
                raise ValueError("an edge needs two named tasks of the same Pipeline")
            after.graph.pipeline.arrows.append(Edge(before, after, line))


class BaseDataset:
    def __init__(self, name: str, fields: Mapping[str, Any]) -> None:
        self.name, self.fields, self.line = name, dict(fields), _line()
        # With no more than a name and a namespace, it only refers to a dataset.
        is_resource = bool(self.fields.keys() - {"namespace"})
        self._namespaces: set[str | None] = {None} if is_resource else set()
        if is_resource and (reading := READING.get()) and reading.is_in_the_file():
            reading.datasets.append(self)

    def reference_from(self, namespace: str | None) -> str:
        """Returns the name by which a Pipeline of that namespace knows it. Raises ValueError."""
        if (own := self.fields.get("namespace")) is not None:
            return self.name if own == namespace else f"{own}/{self.name}"
        self._namespaces.add(namespace)
        if len(self._namespaces) > 1:
            raise ValueError(
                f"the Dataset {self.name} has no namespace, so it would not be the same dataset everywhere; "
                "give it the namespace of the Pipeline that produces it"
            )
        return self.name


class BasePipeline:
    def __init__(self, name: str, fields: Mapping[str, Any]) -> None:
        self.name, self.fields, self.line = name, dict(fields), _line()
        self.graph = Graph(self)
        # These are the tasks with no name, and the edges that `>>` and `<<` made, at any depth.
        self.bodies: list[Task] = []
        self.arrows: list[Edge] = []
        self.placeholders: dict[str, Output] = {}
        # These functions were given `teardown` at these lines, and have not been called yet.
        self.uncalled_teardowns: dict[object, int] = {}
        if (reading := READING.get()) and reading.is_in_the_file():
            reading.pipelines.append(self)

    def __enter__(self) -> Self:
        self.graph.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.graph.close()
