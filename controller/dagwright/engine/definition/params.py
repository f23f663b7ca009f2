"""Checks a run's parameters against those that the Pipeline declares."""

import contextlib
import json
import re
from collections.abc import Hashable, Iterator, Mapping
from decimal import MAX_PREC, Context, Decimal, Inexact, InvalidOperation
from functools import cache
from itertools import islice
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import Json, compact_json
from dagwright.api.params import Param
from dagwright.api.problems import (
    MOST_PROBLEMS,
    TOO_DEEP,
    FieldPath,
    Invalid,
    Problem,
    check_nesting,
    json_bytes,
    listing,
    suggestion,
)
from dagwright.engine import effort
from dagwright.engine.definition.patterns import Pattern, check_pattern

_LONGEST_NUMBER = 400
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,9})?", re.ASCII)
_AT = ("spec", "params")
_MOST_UNKNOWN_REPORTED = 20
_MOST_CHOICES_SHOWN = 20
_SAFE_BYTES = 4096
_EXACT = Context(prec=MAX_PREC)


def _comparable(value: Any) -> Hashable:
    """Returns what is equal for values that JSON Schema takes as equal: 1 is 1.0, and is not true."""
    if isinstance(value, str):
        return value
    effort.spend(1)
    if isinstance(value, dict):
        return frozenset(zip(value, map(_comparable, value.values()), strict=True))
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    # Numbers are compared as text, as many can be chosen to have one hash.
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value).encode()


class _Choices:
    """Holds an enum, so that a value is found in it at once."""

    def __init__(self, values: list[Any]) -> None:
        effort.spend(len(values) // 2)
        self._values, self._known = values, set(map(_comparable, values))

    def complaint(self, value: Any) -> str | None:
        if _comparable(value) in self._known:
            return None
        effort.spend(len(self._values))
        shown = listing((f"{each!r:.80}" for each in self._values), _MOST_CHOICES_SHOWN)
        return f"{value!r} is not one of [{shown}]{suggestion(str(value), map(str, self._values))}"


@cache
def _validator() -> Any:
    """Returns a class that checks values against a schema from `_prepared`."""
    # The import is late because it is slow, and many pipelines have no parameters.
    from jsonschema import Draft202012Validator, ValidationError, validators

    def enum(_: Any, choices: _Choices, value: Any, __: Any) -> Iterator[ValidationError]:
        if message := choices.complaint(value):
            yield ValidationError(message)

    def pattern(_: Any, compiled: Pattern, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not compiled.matches(value):
            yield ValidationError(f"{value!r} does not match {compiled.source!r} in full")

    return validators.extend(Draft202012Validator, {"enum": enum, "pattern": pattern})  # type: ignore[no-untyped-call]


def _prepared(schema: Json, values: list[Any]) -> Json:
    """Returns the schema with its enum and its pattern made ready for these values. Raises ValueError."""
    effort.spend(20 + 10 * len(values))
    ready = dict(schema)
    if "enum" in schema:
        ready["enum"] = _Choices(schema["enum"])
    if "pattern" in schema:
        ready["pattern"] = Pattern(schema["pattern"], (each for each in values if isinstance(each, str)))
    if "items" in schema:
        ready["items"] = _prepared(schema["items"], values[0] if isinstance(values[0], list) else [])
    return ready


def _fault_in_json(text: str) -> str:
    try:
        if text.startswith(("[", "{")):
            json.loads(text)
    except json.JSONDecodeError as error:
        return f"; as JSON it goes wrong at character {error.pos + 1}: {error.msg}"
    except (ValueError, RecursionError):
        return "; as JSON it is nested too deeply, or has too long a number"
    return ""


def complaint(param: Param, value: Any) -> str | None:
    """Returns what is wrong with the value, if anything is."""
    try:
        error = next(_validator()(_prepared(param.json_schema(), [value])).iter_errors(value), None)
    except ValueError as refusal:
        return f"cannot be checked against its pattern: {refusal}"
    if error is None:
        return None
    remedy = ""
    if error.validator_value == "string" and isinstance(error.instance, int | float):
        remedy = "; put it in quotes"
    elif error.validator_value in ("array", "object") and isinstance(error.instance, str):
        remedy = _fault_in_json(error.instance)
    message = str(error.message.replace(repr(error.instance), f"{error.instance!r:.80}", 1))
    # A bound is kept as a float, however it was written.
    return message.removesuffix(".0") + remedy


def declaration_problem(param: Param, at: FieldPath) -> Problem | None:
    """Returns what is wrong with a parameter's patterns, or else with its default."""
    for within, constraints in ((), param), (("items",), param.items):
        try:
            if constraints and constraints.pattern is not None:
                check_pattern(constraints.pattern)
        except ValueError as error:
            return Problem((*at, *within, "pattern"), str(error))
    message = None if param.default is None else complaint(param, param.default)
    return Problem((*at, "default"), message) if message else None


def _rounded(param: Param, value: Any) -> int | float | None:
    """Returns a whole number in the value that the API server cannot keep, as it makes a float of one past 64 bits."""
    numbers: list[int | float] = [value] if param.value_type == "integer" else []
    if param.value_type in ("array", "object"):
        json.loads(compact_json(value), parse_int=lambda text: numbers.append(int(text)))
    is_long = (each for each in numbers if not -(2**63) <= each < 2**63)
    return next((each for each in is_long if len(Decimal(repr(each)).normalize(_EXACT).as_tuple().digits) > 15), None)


def _problems(declared: Mapping[str, Param], given: Json) -> Iterator[Problem]:
    for name in islice((name for name in given if name not in declared), _MOST_UNKNOWN_REPORTED):
        effort.spend(len(declared))
        hint = suggestion(name, declared) or (f"; it has {listing(declared, 8)}" if declared else "")
        yield Problem((*_AT, name), f"the pipeline has no such parameter{hint}")
    for name, param in declared.items():
        # A default was checked with its Pipeline.
        if given.get(name) is None and param.default is None:
            yield Problem((*_AT, name), "is required, as it has no default")
        elif given.get(name) is not None and (message := complaint(param, given[name])):
            yield Problem((*_AT, name), message)
        elif given.get(name) is not None and (number := _rounded(param, given[name])):
            yield Problem((*_AT, name), f"Kubernetes rounds a number as long as {number!r:.40}; pass it as text")


def _too_much() -> Invalid:
    return Invalid([Problem(_AT, f"take more than {limits.CHECKING_STEPS:,} steps to check, which is the limit")])


def resolve_params(declared: Mapping[str, Param], given: Json) -> Json:
    """Returns the run's parameter values, with the defaults filled in. Raises Invalid."""
    check_nesting(given, _AT)
    if json_bytes(given, _AT) > limits.PARAMS_BYTES:
        raise Invalid([Problem(_AT, f"are larger than the limit of {limits.PARAMS_BYTES // 1024} KiB")])
    with effort.at_most(limits.CHECKING_STEPS, _too_much):
        effort.spend(len(declared))
        if problems := list(islice(_problems(declared, given), MOST_PROBLEMS)):
            raise Invalid(problems)
    return {name: param.default if given.get(name) is None else given[name] for name, param in declared.items()}


def safe_params(declared: Mapping[str, Param], given: Json) -> Json:
    """Returns the parameters for a callback. A value that did not pass its check never reaches a template."""
    values = {name: param.default for name, param in declared.items()}
    effort.spend(len(declared))
    with contextlib.suppress(Invalid), effort.at_most(limits.CHECKING_STEPS, _too_much):
        for name in filter(given.__contains__, declared):
            with contextlib.suppress(Invalid):
                if json_bytes(given[name], _AT) < _SAFE_BYTES:
                    values |= resolve_params({name: declared[name]}, {name: given[name]})
    return values


def _exactly(text: str) -> int | float:
    """Reads a number as people type it. Raises Inexact if Kubernetes could keep only one near it."""
    if len(text) > _LONGEST_NUMBER:
        raise Inexact(text)
    number = Decimal(text)
    if text.lstrip("+-").isdigit() and -(2**63) <= number < 2**63:
        return int(number)
    if Decimal(repr(float(text))) != number:
        raise Inexact(text)
    return float(text)


def typed_params(declared: Mapping[str, Param], given: Mapping[str, str]) -> dict[str, Any]:
    """Parses each text as JSON, unless its parameter is a string. A number may also be written like `.5` or `007`.

    Text that is not JSON is left as it is, for the parameter's check to report. Raises Invalid.
    """

    def typed(name: str, text: str) -> Any:
        if (kind := declared[name].value_type if name in declared else "string") == "string":
            return text
        try:
            if _NUMBER.fullmatch(text.strip()):
                return _exactly(text.strip())
            written = text.lower() if kind == "boolean" else text
            return json.loads(written, parse_constant=str, parse_int=_exactly, parse_float=_exactly)
        except ValueError:
            return text
        except (Inexact, InvalidOperation) as long:
            message = f"Kubernetes rounds a number as long as {long!s:.40}; pass it as text"
            raise Invalid([Problem((*_AT, name), message)]) from None
        except RecursionError:
            raise Invalid([Problem((*_AT, name), TOO_DEEP)]) from None

    return {name: typed(name, text) for name, text in given.items()}
