"""Finds out which arguments of a loaded task are set, and what its class changes of Airflow's."""

from __future__ import annotations

import inspect
from functools import cache
from typing import Any

from dagwright.airflow.recording import is_library
from dagwright.airflow.values import plain, references
from dagwright.runner.airflow.setup import find, is_airflow_2

_NOT_ARGUMENTS = {"self", "dag", "task_group", "params", "default_args", "args", "kwargs"}
# Python and Airflow put these into any class, or they change only how a task looks.
_WITHOUT_EFFECT = (
    "__init__ __module__ __qualname__ __doc__ __annotations__ __annotate_func__ __annotations_cache__ __dict__ "
    "__weakref__ __abstractmethods__ _abc_impl __firstlineno__ __static_attributes__ __parameters__ __slotnames__ "
    "ui_color ui_fgcolor custom_operator_name template_fields_renderers"
)
_REQUIRED = inspect.Parameter.empty
_bare_tasks: dict[Any, dict[str, Any]] = {}


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    inits = [vars(each)["__init__"] for each in kind.__mro__[-2::-1] if "__init__" in vars(each)]
    parameters = (each for init in inits for each in inspect.signature(init).parameters.values())
    named = (each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
    return {each.name: each.default for each in named if each.name not in _NOT_ARGUMENTS}


def argument_names(kind: Any) -> set[str]:
    return set(_defaults(kind))


def _base_operator() -> Any:
    return find("airflow.models:BaseOperator" if is_airflow_2() else "airflow.sdk:BaseOperator")


@cache
def common_names() -> set[str]:
    """Returns the arguments that every operator has."""
    return argument_names(_base_operator())


@cache
def airflow_class(kind: Any) -> Any:
    """Returns the class itself if it is Airflow's, and otherwise its nearest base that is."""
    own = (each for each in kind.__mro__ if each.__module__.startswith("airflow."))
    return next(each for each in own if is_library(inspect.getfile(each)))


def _is_known_to(kind: Any, name: str) -> bool:
    return hasattr(kind, name) or name in _defaults(kind) or name.startswith("__")


def overrides_of(kind: Any) -> list[str]:
    """Returns the names that a subclass defines anew, apart from `__init__` and its colours."""
    base = airflow_class(kind)
    added = [each for each in kind.__mro__ if each not in base.__mro__]
    names = {name for each in added for name in vars(each) if _is_known_to(base, name)}
    return sorted(names - set(_WITHOUT_EFFECT.split()))


def _stand_in(value: Any) -> Any:
    if isinstance(value, (list, tuple, dict)):
        return {} if isinstance(value, dict) else []
    if any(references(value)):
        return "value"
    return (lambda *_, **__: None) if inspect.isfunction(value) else value


def _bare(kind: Any, passed: dict[str, Any]) -> dict[str, Any]:
    """Returns the attributes of a task that has only the required arguments, or else those of a BaseOperator."""
    if kind not in _bare_tasks:
        required = [name for name, default in _defaults(kind).items() if default is _REQUIRED and name in passed]
        try:
            _bare_tasks[kind] = vars(kind(**{name: _stand_in(passed[name]) for name in required} | {"task_id": "bare"}))
        except Exception:
            _bare_tasks[kind] = vars(_base_operator()(task_id="bare"))
    return _bare_tasks[kind]


def _differs(value: Any, usual: Any) -> bool:
    if value is usual or all(
        each is None or (type(each) in (list, tuple, dict) and not each) for each in (value, usual)
    ):
        return False
    # Of two objects that JSON cannot hold, only their kinds are compared.
    return usual is _REQUIRED or bool(plain(value) != plain(usual))


def given_to(task: Any) -> set[str]:
    """Returns the arguments of Airflow's class that differ from their defaults, however they came to."""
    is_mapped = hasattr(task, "partial_kwargs")
    own_class: Any = task.operator_class if is_mapped else type(task)
    kind = airflow_class(own_class)
    passed = task.partial_kwargs if is_mapped else getattr(task, "_BaseOperator__init_kwargs", {})
    defaults, own = _defaults(kind), {} if is_mapped else vars(task)
    bare = _bare(kind, {"python_callable": getattr(task, "python_callable", None)} | own | passed)
    found = set()
    for name, default in defaults.items():
        kept = next((each for each in (name, f"_{name}") if each in own), name)
        is_passed = name in passed and _differs(passed[name], default)
        is_passed = is_passed and (kept not in bare or _differs(passed[name], bare[kept]))
        if default is _REQUIRED or is_passed or (kept in own and _differs(own[kept], bare.get(kept, default))):
            found.add(name)
    # A method or a constant of the class may be replaced on one task.
    replaced = {name for name in own.keys() - bare.keys() if _is_fixed(inspect.getattr_static(kind, name, None))}
    return (found | replaced) - {"task_id"}


def _is_fixed(attribute: Any) -> bool:
    return inspect.isfunction(attribute) or (isinstance(attribute, (str, tuple, list, set)) and bool(attribute))
