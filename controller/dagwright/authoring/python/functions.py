"""The `@task` decorator turns each call of a function into a task."""

import inspect
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, Generic, TypeVar, Unpack, overload

from dagwright.authoring.python.graph import Code, Task, current, note_teardown
from dagwright.authoring.python.kinds import TaskFields
from dagwright.authoring.python.values import for_each_of

F = TypeVar("F", bound=Callable[..., Any])


class FunctionFields(TaskFields, total=False):
    name: str
    requirements: list[str]


class TaskFunction(Generic[F]):
    def __init__(self, function: F, fields: Mapping[str, Any]) -> None:
        # `function` is public so that tests can call the plain function.
        self.function, self._fields = function, fields

    def __repr__(self) -> str:
        return self.function.__name__

    def options(self, **fields: Unpack[FunctionFields]) -> "TaskFunction[F]":
        """Returns the same function with other settings, such as a name."""
        changed = TaskFunction(self.function, {**self._fields, **fields})
        note_teardown(self, is_used=True)
        note_teardown(changed, is_used=changed._fields.get("teardown") is None or changed._fields["teardown"] is False)
        return changed

    def _task(self, name: str | None, args: tuple[Any, ...], kwargs: dict[str, Any], **more: Any) -> Task:
        try:
            inspect.signature(self.function).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.function.__name__}: {error}") from None
        note_teardown(self, is_used=True)
        fields = {key: value for key, value in self._fields.items() if key != "name"}
        call = {"args": args, "kwargs": kwargs, "requirements": fields.pop("requirements", None)}
        return Task(
            name, fields | more | {"python": {"callable": Code(self.function)} | {k: v for k, v in call.items() if v}}
        )

    def _name(self) -> str:
        if "name" in self._fields:
            return str(self._fields["name"])
        taken, plain = {task.name for task in current().tasks}, self.function.__name__
        return next(name for n in count(1) if (name := plain if n == 1 else f"{plain}_{n}") not in taken)

    def __call__(self, *args: Any, **kwargs: Any) -> Task:
        return self._task(self._name(), args, kwargs)

    def each(self, items: Any, /, *args: Any, max_active: int | None = None, **kwargs: Any) -> Task:
        """Makes one task that calls the function for each item, with the item as the first argument."""
        return self._task(self._name(), ("{{ item }}", *args), kwargs, for_each=for_each_of(items, max_active))

    def callback(self, *args: Any, **kwargs: Any) -> Task:
        """Returns the call as a task with no name, for use in `callbacks`."""
        return self._task(None, args, kwargs)


@overload
def task(function: F, /) -> TaskFunction[F]: ...
@overload
def task(**fields: Unpack[FunctionFields]) -> Callable[[F], TaskFunction[F]]: ...
def task(function: F | None = None, /, **fields: Any) -> TaskFunction[F] | Callable[[F], TaskFunction[F]]:
    """Makes each call of the function inside `with Pipeline(...)` a `python` task."""
    return TaskFunction(function, fields) if function else lambda function: TaskFunction(function, fields)
