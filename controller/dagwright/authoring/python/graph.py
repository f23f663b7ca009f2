"""`Pipeline`, and what every task in one has: edges and an output."""

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

from pydantic import BaseModel

from dagwright.api import names
from dagwright.api import task as models
from dagwright.api.fields import Json
from dagwright.api.pipeline import PipelineSpec
from dagwright.authoring.python.values import key_of, written
from dagwright.authoring.slicing import Entangled, Slice, imports_in, local_modules, source_of

T = TypeVar("T", bound="Task | Sequence[Task]")
_open: ContextVar["BasePipeline | None"] = ContextVar("pipeline", default=None)
_TEMPLATE = re.compile(r"{{ outputs.*? }}")
_LEFT_OUT = ("__pycache__", "node_modules")


@dataclass
class Reading:
    """The file that is being read, and the pipelines that it has made."""

    file: Path
    pipelines: list["BasePipeline"] = field(default_factory=list)

    def frames(self) -> Iterator[tuple[Path, str, int]]:
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            yield Path(frame.f_code.co_filename), frame.f_code.co_name, frame.f_lineno

    def line(self) -> int:
        return next((line for file, _, line in self.frames() if file == self.file), 1)


READING: ContextVar[Reading | None] = ContextVar("reading", default=None)


def _line() -> int:
    return reading.line() if (reading := READING.get()) else 1


def current() -> "BasePipeline":
    if (pipeline := _open.get()) is None:
        raise RuntimeError("a task must be made inside `with Pipeline(...)`")
    return pipeline


@dataclass(frozen=True)
class Code:
    """A function, which becomes `module:name` and a part of the pipeline's files."""

    function: Callable[..., Any]

    def take_into(self, pipeline: "BasePipeline") -> str:
        code = inspect.unwrap(self.function).__code__
        part = pipeline.slices.setdefault(file := Path(code.co_filename), Slice(file, "dagwright"))
        return f"{part.module}:{part.take(code.co_firstlineno, code.co_name)}"


class Output:
    """What a task gives, or a part of it. Passing it to another task, also in an f-string, makes an edge."""

    def __init__(self, task: "Task", expression: str) -> None:
        self.task, self._expression = task, expression

    def __getitem__(self, key: str | int) -> "Output":
        return Output(self.task, self._expression + key_of(key))

    def __str__(self) -> str:
        self.task.owner.quoted[text := f"{{{{ {self._expression} }}}}"] = self.task
        return text

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("an output exists only in a run; to go through it, use .each() or for_each")

    def __bool__(self) -> bool:
        raise TypeError("an output exists only in a run; to decide by it, use a branch or `when`")

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Output) else bool(self)

    __hash__ = object.__hash__

    def _compute(self, _: object) -> NoReturn:
        raise TypeError("an output exists only in a run; to compute with it, pass it to a @task")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __lt__ = __le__ = _compute
    __gt__ = __ge__ = _compute

    def __format__(self, form: str) -> str:
        return self._compute(form) if form else str(self)


class Task(Output):
    """One with no name is only a body, for a callback."""

    def __init__(self, name: str | None, fields: Mapping[str, Any]) -> None:
        self.name, self.fields, self.line, self.is_used = name, dict(fields), _line(), name is not None
        self.upstream: list[Task] = []
        super().__init__(self, f"outputs{key_of(name or '')}")
        if name is not None or _open.get() is not None:
            self.owner = current()
            self.owner.tasks.append(self)

    def _follow(self, others: "Task | Sequence[Task]") -> None:
        for other in _tasks(others):
            if None in (self.name, other.name) or other.owner is not self.owner:
                raise ValueError("an edge needs two named tasks of the same Pipeline")
            self.upstream.append(other)

    def __rshift__(self, others: T) -> T:
        for other in _tasks(others):
            other._follow(self)
        return others

    def __rrshift__(self, others: Sequence["Task"]) -> Self:
        self._follow(others)
        return self

    def __lshift__(self, others: T) -> T:
        self._follow(others)
        return others

    def __rlshift__(self, others: Sequence["Task"]) -> Self:
        self >> others
        return self


def _tasks(given: object) -> list[Task]:
    tasks = list(given) if isinstance(given, list | tuple) else [given]
    if odd := [each for each in tasks if not isinstance(each, Task)]:
        raise TypeError(f">> joins tasks, not {odd[0]!r}; a @task function becomes one when it is called")
    return [each for each in tasks if isinstance(each, Task)]


class BasePipeline:
    def __init__(self, name: str, fields: Mapping[str, Any]) -> None:
        self.name, self._fields, self.line = name, dict(fields), _line()
        self.tasks: list[Task] = []
        self.slices: dict[Path, Slice] = {}
        # Each template that stands for an output and may be in some text.
        self.quoted: dict[str, Task] = {}
        # Not one that a file makes while this one imports it.
        if reading := READING.get():
            module = next((file for file, scope, _ in reading.frames() if scope == "<module>"), None)
            reading.pipelines += [self] * (module == reading.file)

    def __enter__(self) -> Self:
        self._token = _open.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.reset(self._token)

    def _written(self, fields: Json, model: type[BaseModel], line: int, reads: list[Task]) -> Json:
        """Adds the tasks whose outputs it passes on to `reads`."""

        def other(value: Any) -> Any:
            if isinstance(value, Task) and value.name is None:
                value.is_used = True
                return self._written(value.fields, models.Task, value.line, [])
            if isinstance(value, Output) and value.task.owner is not self:
                raise ValueError(f"{value.task.name} is a task of another Pipeline")
            if isinstance(value, Output | Path | str):
                text = str(value)
                reads.extend(self.quoted[found] for found in _TEMPLATE.findall(text) if found in self.quoted)
                # A template that stands alone keeps its type, and an f-string is text.
                return f"{text[:-3]} | string }}}}" if isinstance(value, str) and text in self.quoted else text
            if isinstance(value, Code):
                return value.take_into(self)
            raise TypeError(
                f"a {type(value).__name__} cannot be written in a manifest; pass text, numbers, lists or dicts"
            )

        try:
            body: Json = written(fields, model, other)
        except (TypeError, ValueError, Entangled) as error:
            raise Misuse(line, str(error)) from None
        return body

    def _task(self, task: Task) -> Json:
        reads: list[Task] = []
        body = self._written(task.fields, models.Task, task.line, reads)
        edges = [*body.pop("dependsOn", ()), *(each.name for each in (*task.upstream, *reads) if each is not task)]
        return {"name": task.name} | ({"dependsOn": list(dict.fromkeys(edges))} if edges else {}) | body

    def _code(self, folder: Path, given: Mapping[str, str] | str | Path) -> dict[str, str]:
        files = dict(given) if isinstance(given, Mapping) else _inlined(folder / given, self.line)
        for each in self.slices.values():
            files[f"{each.module}.py"] = text = each.text()
            found, _ = local_modules(imports_in(ast.parse(text)), [folder])
            files |= {file.relative_to(folder).as_posix(): source_of(file) for file in found}
        return dict(sorted(files.items()))

    def manifest(self, folder: Path) -> Json:
        """`folder` is where its files and imports are found. Raises Misuse."""
        fields = dict(self._fields)
        metadata = {key: fields.pop(key) for key in ("namespace", "labels", "annotations") if key in fields}
        files, tasks = fields.pop("files", {}), [self._task(task) for task in self.tasks if task.name is not None]
        spec = self._written(fields, PipelineSpec, self.line, [])
        if unused := [task for task in self.tasks if not task.is_used]:
            raise Misuse(unused[0].line, "this task has no name, which is its first argument, and is no callback")
        spec |= {key: value for key, value in (("files", self._code(folder, files)), ("tasks", tasks)) if value}
        return {
            "apiVersion": names.API_VERSION,
            "kind": "Pipeline",
            "metadata": {"name": self.name} | metadata,
            "spec": spec,
        }


class Misuse(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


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
