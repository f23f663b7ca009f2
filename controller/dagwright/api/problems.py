"""Describes what is wrong with a resource, and where."""

import json
import types
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from dagwright.api import limits
from dagwright.api.fields import compact_json

M = TypeVar("M", bound=BaseModel)

MOST_PROBLEMS = 50
TOO_DEEP = f"has lists and maps nested more than {limits.NESTING} deep, which is the limit"
_REQUIRED = "is required"
# Names are compared by this many of their characters.
_COMPARED = 300
_MOST_STEPS_SHOWN = 3
_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a map",
    "model_type": "a map",
}
# These names from Airflow, Argo Workflows and Tekton are spelt too differently from ours to be matched.
_SYNONYMS = {
    "dependencies": "dependsOn",
    "runafter": "dependsOn",
    "upstream": "dependsOn",
    "needs": "dependsOn",
    "taskid": "name",
    "parameters": "params",
    "command": "script",
    "bashcommand": "script",
    "function": "callable",
    "opargs": "args",
    "executiontimeout": "timeout",
    "scheduleinterval": "schedule",
    "interval": "every",
    "tz": "timeZone",
    "sql": "query",
    "statement": "query",
    "statements": "query",
    "subject": "title",
    "body": "message",
    "text": "message",
    "json": "body",
    "pokeinterval": "interval",
    "softfail": "skipOnTimeout",
    "withitems": "forEach",
    "sla": "lateAfter",
    "onfailure": "failure",
    "suspend": "paused",
    "outlets": "produces",
    "inlets": "needs",
    "exclude": "except",
    "token": "tokenSha256",
}


class Named(str):
    """Picks a list item by its `name`, as a step of a path. Unlike an index, it survives merging."""


FieldPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    path: FieldPath
    message: str
    warning: bool = False
    # In a value of many lines, the problem is on the line that holds this text.
    near: str = ""

    @property
    def field(self) -> str:
        steps = (f"[{step}]" if isinstance(step, Named | int) else f".{step}" for step in self.path)
        return "".join(steps).removeprefix(".")

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


class Invalid(Exception):
    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        shown = "; ".join(map(str, self.problems[:5]))
        super().__init__(shown + (f"; and {len(self.problems) - 5} more" if len(self.problems) > 5 else ""))


def _plain(word: str) -> str:
    return word[:_COMPARED].lower().replace("_", "").replace("-", "")


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns `; did you mean 'x'?`, or an empty string if no known name is close."""
    # The import is late because only a mistake needs it.
    from rapidfuzz import fuzz, process

    candidates = {_plain(name): name for name in known}
    # They are sorted so that the same one wins a tie each time.
    close = process.extractOne(_plain(word), sorted(candidates, reverse=True), scorer=fuzz.ratio, score_cutoff=70)
    meant = close[0] if close else _plain(_SYNONYMS.get(_plain(word), "?"))
    return f"; did you mean {candidates[meant]!r:.{_COMPARED}}?" if meant in candidates else ""


def listing(names: Iterable[str], most: int = 3) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")


def follow(data: Any, path: FieldPath) -> tuple[FieldPath, Any]:
    """Returns as much of the path as exists in the data, with indexes in place of names, and the value there."""
    found: FieldPath = ()
    for step in path:
        if isinstance(data, list) and isinstance(step, Named):
            step = next((i for i, item in enumerate(data) if isinstance(item, dict) and item.get("name") == step), -1)
        if not (step in data if isinstance(data, dict) else isinstance(data, list) and step in range(len(data))):
            break
        found, data = (*found, step), data[step]
    return found, data


def _by_name(data: Any, path: FieldPath) -> FieldPath:
    named = list(path)
    for depth, step in enumerate(path):
        if isinstance(step, int):
            item = follow(data, path[: depth + 1])[1]
            name = item.get("name") if isinstance(item, dict) else None
            if isinstance(name, str) and follow(data, (*path[:depth], Named(name)))[1] is item:
                named[depth] = Named(name)
    return tuple(named)


def bare_type(annotation: Any) -> Any:
    while get_origin(annotation) in (Annotated, Union, types.UnionType):
        annotation = get_args(annotation)[0]
    return annotation


def _type_at(model: type[BaseModel], path: FieldPath) -> Any:
    current: Any = model
    for step in path:
        if get_origin(current) in (list, dict):
            current = bare_type(get_args(current)[-1])
        else:
            current = bare_type(next(f.annotation for f in current.model_fields.values() if f.alias == step))
    return current


def _one_level_down(word: str, model: type[BaseModel]) -> str:
    meant = _plain(_SYNONYMS.get(_plain(word), word))
    places = [
        f"{outer.alias}.{inner.alias}"
        for outer in model.model_fields.values()
        for inner in getattr(bare_type(outer.annotation), "model_fields", {}).values()
        if _plain(inner.alias) in (meant, _plain(word)) and outer.alias != "defaults"
    ]
    return f"; did you mean {' or '.join(map(repr, places[:3]))}?" if places else ""


def _describe(model: type[BaseModel], error: Mapping[str, Any]) -> str:
    kind, path, given = error["type"], error["loc"], error["input"]
    if kind == "extra_forbidden":
        holder = _type_at(model, path[:-1])
        known = [str(field.alias) for field in holder.model_fields.values()]
        fallback = f"; the fields here are {', '.join(known)}" if 0 < len(known) < 8 else ""
        return "unknown field" + (
            suggestion(str(path[-1]), known) or _one_level_down(str(path[-1]), holder) or fallback
        )
    if kind == "missing":
        return _REQUIRED
    if kind == "literal_error" and get_origin(literal := _type_at(model, path)) is Literal:
        choices = get_args(literal)
        return f"{given!r} is not allowed" + (suggestion(str(given), choices) or f"; use {', '.join(choices)}")
    if kind in _EXPECTED:
        shown = {dict: "a map", list: "a list", type(None): "null"}.get(type(given), f"{given!r:.60}")
        remedy = ""
        if kind == "string_type" and isinstance(given, int | float):
            remedy = "; put it in quotes"
        elif path == ("schedule",) and isinstance(given, str):
            remedy = f"; write {{cron: {given!r:.60}}}"
        elif path[-1:] == ("env",):
            remedy = "; write [{name: NAME, value: VALUE}]"
        elif path[:1] == ("params",) and len(path) == 2:
            remedy = f"; write {{default: {given!r:.60}}}"
        elif kind == "list_type" and isinstance(given, str):
            remedy = f"; write [{given:.60}]"
        return f"must be {_EXPECTED[kind]}, not {shown}{remedy}"
    return str(error["msg"]).removeprefix("Value error, ").replace("Input should", "must")


def _first_errors(failure: ValidationError, data: Any) -> Sequence[Mapping[str, Any]]:
    if failure.error_count() < 20 * MOST_PROBLEMS:
        return failure.errors(include_url=False)[:MOST_PROBLEMS]
    # As objects, the errors of a large resource would take hundreds of megabytes.
    text, errors, end = failure.json(include_url=False, include_context=False, include_input=False), [], 0
    for _ in range(MOST_PROBLEMS):
        error, end = json.JSONDecoder().raw_decode(text, end + 1)
        errors.append(error | {"loc": (path := tuple(error["loc"])), "input": follow(data, path)[1]})
    return errors


def _way_down(value: Any, levels: int) -> FieldPath | None:
    """Returns a path to a list or map that is not within the first so many levels of the value, if there is one."""
    if levels <= 0:
        return ()
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, (dict, list)) and (rest := _way_down(inner, levels - 1)) is not None:
            return step, *rest
    return None


def check_nesting(data: Any, at: FieldPath) -> None:
    """Refuses what is nested past the limit, counted from the root that `at` starts at. Raises Invalid."""
    if isinstance(data, dict | list) and (path := _way_down(data, limits.NESTING - len(at))) is not None:
        raise Invalid([Problem(at + _by_name(data, path[:_MOST_STEPS_SHOWN]), TOO_DEEP)])


def json_bytes(data: Any, at: FieldPath) -> int:
    """Returns the size of the data as JSON. Raises Invalid if it holds text that cannot be stored."""
    try:
        return len(compact_json(data).encode())
    except UnicodeEncodeError as error:
        raise Invalid([Problem(at, not_text(error))]) from None


def not_text(error: UnicodeEncodeError) -> str:
    return f"holds {error.object[error.start]!a}, which is half of a surrogate pair and no character"


def parse_part(model: type[M], data: Any, at: FieldPath) -> M:
    """Parses a part of something whose nesting has been checked. Raises Invalid."""
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        errors = _first_errors(failure, data)
        raise Invalid([Problem(at + _by_name(data, e["loc"]), _describe(model, e)) for e in errors]) from None


def parse(model: type[M], data: Any, at: FieldPath = ("spec",)) -> M:
    """Raises Invalid."""
    check_nesting(data, at)
    return parse_part(model, data, at)


def problems_of_part(model: type[BaseModel], data: Any, at: FieldPath) -> list[Problem]:
    """Returns the problems of data that is yet to be merged, and so may lack required fields."""
    try:
        parse_part(model, data, at)
    except Invalid as invalid:
        return [problem for problem in invalid.problems if problem.message != _REQUIRED]
    return []
