"""Makes up the XComs that a task's templates read, in the shape that they expect. No task runs to give real ones."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from dagwright.runner.airflow.expansion import expansion_of
from dagwright.runner.airflow.xcoms import RETURN_VALUE

LENGTH = 2
_MAPS = ("env", "env_vars", "environment", "private_environment", "op_kwargs", "headers", "conf", "labels")
_LISTS = ("op_args", "cmds", "arguments")
# Jinja and Airflow ask any value for these.
_NOT_KEYS = ("resolve", "template_fields", "iter_references", "jinja_pass_arg", "unsafe_callable", "alters_data")


class Use(str):
    """Stands for an XCom in a trial rendering, and notes what the template does with it."""

    def __init__(self, _: str = "") -> None:
        self._kind: type = str
        self._parts: dict[Any, Use] = {}

    def part(self, key: Any) -> Use:
        self._kind = list if isinstance(key, int) else dict
        return self._parts.setdefault(0 if isinstance(key, int) else str(key), Use("0"))

    def __getitem__(self, key: Any) -> Any:
        return self if isinstance(key, slice) else self.part(key)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key in _NOT_KEYS:
            raise AttributeError(key)
        return self.part(key)

    def get(self, key: Any, *_: Any) -> Use:
        return self.part(key)

    def items(self) -> list[tuple[str, Use]]:
        return [("KEY", self.part("KEY"))]

    def __iter__(self) -> Iterator[Use]:
        return iter([self.part(0)])

    def _number(self, other: Any) -> Any:
        self._kind = int if isinstance(other, (int, float)) else self._kind
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __floordiv__ = _number
    __lt__ = __le__ = __gt__ = __ge__ = _number

    def sample(self, name: str, as_numbers: bool) -> Any:
        if self._kind is list:
            return [self.part(0).sample(f"{name}-{index}", as_numbers) for index in range(LENGTH)]
        if self._kind is dict:
            return {key: each.sample(f"{name}-{key}", as_numbers) for key, each in self._parts.items() if key != 0}
        return len(name) if self._kind is int or as_numbers else re.sub(r"[^\w.]+", "-", name)


def _references(value: Any) -> Iterator[tuple[Any, str]]:
    if hasattr(type(value), "iter_references"):
        yield from value.iter_references()
    elif isinstance(value, (list, tuple, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _references(each)


def _instances(task: Any) -> int:
    """Returns how many instances a mapped task is taken to have."""
    given, count = expansion_of(task).value, 1
    for each in given.values() if isinstance(given, dict) else [given]:
        count *= len(each) if isinstance(each, (list, tuple, dict)) else LENGTH
    return count


class Samples:
    """Collects the XComs that one task reads. Only the tasks in `general` can push under keys of their own."""

    def __init__(self, task: Any, general: Collection[str]) -> None:
        self._task, self._general = task, general
        self.uses: dict[tuple[str, str], Use] = {}
        expansion = expansion_of(task)
        for source, key in _references(expansion and expansion.value):
            use = self._use(source.task_id, key)
            item = use.part(0) if expansion_of(source) is None else use
            item._kind = str if isinstance(expansion.value, dict) else dict
        fields = getattr(task, "partial_kwargs", None) or vars(task)
        for name in task.template_fields:
            is_whole = hasattr(type(fields.get(name)), "iter_references")
            for source, key in _references(fields.get(name)):
                use = self._use(source.task_id, key)
                if is_whole and name in (*_MAPS, *_LISTS) and expansion_of(source) is None:
                    use.part("KEY" if name in _MAPS else 0)

    def _use(self, task_id: str, key: str | None) -> Use:
        return self.uses.setdefault((task_id, key or RETURN_VALUE), Use("0"))

    def pull(self, task_ids: Any = None, dag_id: Any = None, key: Any = None, *_: Any, **options: Any) -> Any:
        """Stands in for `xcom_pull` in the trial rendering."""
        if task_ids is not None and not isinstance(task_ids, str):
            return [self.pull(each, dag_id, key, **options) for each in task_ids]
        name = task_ids or max(self._task.upstream_task_ids, default="")
        use, source = self._use(name, key), self._task.dag.task_dict.get(name)
        is_many = source and expansion_of(source) is not None and not isinstance(options.get("map_indexes"), int)
        return [use] * LENGTH if is_many else use

    def _pushed_by(self, source: Any, suffix: str, as_numbers: bool) -> dict[str, Any]:
        name = source.task_id
        pushed = {
            key: use.sample(f"xcom-{name}{suffix}" + f"-{key}" * (key != RETURN_VALUE), as_numbers)
            for (task_id, key), use in self.uses.items()
            if task_id == name
        }
        settings = getattr(source, "partial_kwargs", None) or vars(source)
        result = pushed.pop(RETURN_VALUE, None)
        if settings.get("multiple_outputs"):
            pushed = {**(result if isinstance(result, dict) else {}), **pushed} or {"KEY": f"xcom-{name}{suffix}"}
            return {**pushed, RETURN_VALUE: dict(pushed)}
        returns = result is not None and settings.get("do_xcom_push", True) and not source.inherits_from_empty_operator
        return {**(pushed if name in self._general else {}), **({RETURN_VALUE: result} if returns else {})}

    def xcoms(self, *, as_numbers: bool) -> dict[str, dict[int, dict[str, Any]]]:
        """Returns the XComs by task, map index and key. Only the tasks upstream have pushed any."""
        names = {name for name, _ in self.uses}
        found = {}
        for name in sorted(names and names & set(self._task.get_flat_relative_ids(upstream=True))):
            source = self._task.dag.task_dict[name]
            indexes = [-1] if expansion_of(source) is None else range(_instances(source))
            found[name] = {index: self._pushed_by(source, f"-{index}" * (index >= 0), as_numbers) for index in indexes}
        return found
