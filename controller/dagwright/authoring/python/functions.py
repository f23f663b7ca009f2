"""The `@task` decorator turns each call of a function into a task."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, overload

from dagwright.authoring.python.graph import Task, current, for_each_of, note_teardown, place
from dagwright.runner.functions import Declared, Use, name_of

if TYPE_CHECKING:
    from typing import Unpack

    from dagwright.authoring.python.kinds import TaskFields

    class FunctionFields(TaskFields, total=False):
        name: str
        requirements: list[str]


F = TypeVar("F", bound="Callable[..., Any]")


class TaskFunction(Declared, Generic[F]):
    function: F

    def __init__(self, function: F, fields: Mapping[str, Any]) -> None:
        if not callable(function):
            raise TypeError(f"@task takes a function; for a name, write @task(name={function!r})")
        self.function, self._fields = function, fields

    def __repr__(self) -> str:
        return name_of(self.function)

    if not TYPE_CHECKING:

        def _uncalled(self, _: object) -> NoReturn:
            raise TypeError(f">> joins tasks, and a @task function becomes one when it is called; write {self}()")

        __rshift__ = __rrshift__ = __lshift__ = __rlshift__ = _uncalled

    def options(self, **fields: Unpack[FunctionFields]) -> TaskFunction[F]:
        """Returns the same function with other settings, such as a name."""
        changed = TaskFunction(self.function, {**self._fields, **fields})
        note_teardown(self, is_used=True)
        note_teardown(changed, is_used=changed._fields.get("teardown") is None or changed._fields["teardown"] is False)
        return changed

    def _task(self, name: str | None, args: tuple[Any, ...], kwargs: dict[str, Any], **more: Any) -> Task:
        note_teardown(self, is_used=True)
        fields = {key: value for key, value in self._fields.items() if key != "name"}
        call = {"args": args, "kwargs": kwargs, "requirements": fields.pop("requirements", None)}
        use = Use(self.function, [*place(), self._fields.get("name")])
        return Task(name, fields | more | {"python": {"callable": use} | {k: v for k, v in call.items() if v}})

    def _name(self) -> str:
        return str(self._fields["name"]) if "name" in self._fields else current().free_name(name_of(self.function))

    def __call__(self, *args: Any, **kwargs: Any) -> Task:
        return self._task(self._name(), args, kwargs)

    def each(self, items: Any, /, *args: Any, max_active: int | None = None, **kwargs: Any) -> Task:
        """Makes one task that calls the function for each item, with the item as the first argument."""
        return self._task(self._name(), ("{{ item }}", *args), kwargs, for_each=for_each_of(items, max_active))

    def callback(self, *args: Any, **kwargs: Any) -> Task:
        """Returns the call as a task with no name, for use in `callbacks` or in a `Poll`."""
        return self._task(None, args, kwargs)

    check = callback


@overload
def task(function: F, /) -> TaskFunction[F]: ...
@overload
def task(**fields: Unpack[FunctionFields]) -> Callable[[F], TaskFunction[F]]: ...
def task(function: F | None = None, /, **fields: Any) -> TaskFunction[F] | Callable[[F], TaskFunction[F]]:
    """Makes each call of the function inside `with Pipeline(...)` a `python` task."""
    if function is None:
        return lambda function: TaskFunction(function, fields)
    return TaskFunction(function, fields)
