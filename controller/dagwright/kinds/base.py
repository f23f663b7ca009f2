"""Defines what a kind of task can declare. A kind is a subclass here and a field of `api.task.TaskBody`."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from dagwright.api.fields import Json, Spec
from dagwright.api.names import connection_prefix
from dagwright.api.problems import FieldPath

T = TypeVar("T", covariant=True)


class Waits(Protocol[T]):
    """The things that the engine can wait for on behalf of a kind that has no pod."""

    def for_time(self, time: str | None, delay: timedelta) -> T: ...

    def for_pipeline(self, pipeline: str, task: str | None, date: str | None, *, fails_with_it: bool) -> T: ...

    def for_child(self, pipeline: str, *, until_it_ends: bool) -> T: ...

    def for_approval(self, question: str) -> T: ...


class Place(NamedTuple):
    """Says what a field does with the result of a template."""

    keeps_type: bool = False
    trusted: bool = False
    code: bool = False
    url: bool = False
    # Kubernetes expands `$(NAME)` here, so a value is escaped.
    expanded: bool = False


def is_under(path: FieldPath, fields: tuple[FieldPath, ...]) -> bool:
    return any(path[: len(field)] == field for field in fields)


class Kind(Spec):
    # Each text in a kind can hold templates. In these fields, one that stands alone keeps its value's type.
    keeps_type: ClassVar[tuple[FieldPath, ...]] = ()
    # These fields decide what runs or with which rights, so data may not reach them.
    trusted: ClassVar[tuple[FieldPath, ...]] = ()
    # Values that are put in this field are escaped, and may not choose the host.
    url_at: ClassVar[FieldPath | None] = None
    # A task of such a kind succeeds as soon as it is ready, with no attempt.
    is_instant: ClassVar[bool] = False

    @property
    def script_at(self) -> FieldPath | None:
        """Names the field that runs as code, if there is one."""
        return None

    @property
    def uses_the_workspace(self) -> bool:
        return False

    def place(self, path: FieldPath) -> Place | None:
        """Returns the rules for a template at this path, or None if the text there is no template."""
        keeps_type, trusted = is_under(path, self.keeps_type), is_under(path, self.trusted)
        return Place(keeps_type, trusted, code=path == self.script_at, url=path == self.url_at)

    def takes_from_the_store(self, path: FieldPath) -> Collection[str]:
        """Returns the types of parts that the runner can put in this field. A file can also be given as its path."""
        return ()

    def wait_with(self, waits: Waits[T]) -> T:
        """Says what a task with no pod waits for."""
        raise NotImplementedError


class PodKind(Kind):
    """Each attempt of such a kind is a pod."""

    @property
    def names_a_workspace_file(self) -> bool:
        return False

    @property
    def uses_the_workspace(self) -> bool:
        return True

    def answer(self, output: Any) -> Any:
        """Returns the part of an output that is true or false, for a short circuit and for a sensor that reads it."""
        return output

    def choice(self, output: Any) -> Any:
        """Returns the part of an output that names the tasks which a branch follows."""
        return output

    @property
    def sensor_reads(self) -> str | None:
        """Names what must be true for a sensor's check to pass, once the check has succeeded."""
        return None


class RunnerKind(PodKind):
    """Dagwright's runner does the work of such a kind."""

    # If this is false, the output is always JSON.
    has_output_format: ClassVar[bool] = False
    can_output_a_file: ClassVar[bool] = False

    @property
    def may_give_much(self) -> bool:
        """Tells whether an output may have to go to the store. A pod's way into that costs 0.3 s."""
        return False

    def job(self) -> Json:
        """Returns what the runner is told to do."""
        raise NotImplementedError


class ServiceKind(RunnerKind):
    """Such a kind talks to a service from Dagwright's own image. It has a `connection` field that names a Secret."""

    # The module of `runner/kinds/` that does the work. Its `run(connection, **fields)` returns the output.
    module: ClassVar[str]
    trusted = (("connection",),)

    @property
    def uses_the_workspace(self) -> bool:
        return self.names_a_workspace_file

    def takes_from_the_store(self, path: FieldPath) -> Collection[str]:
        return ("json",) if is_under(path, self.keeps_type) else ()

    @property
    def secret(self) -> str:
        return vars(self)["connection"] or ""

    def job(self) -> Json:
        fields = {
            name: value.total_seconds() if isinstance(value, timedelta) else value
            for name, value in self.model_dump(exclude={"connection"}).items()
        }
        prefix = connection_prefix(self.secret)
        return {"module": self.module, "connection": self.secret, "prefix": prefix, "fields": fields}


def is_list_or_template(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and "{{" in value)
