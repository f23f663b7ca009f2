"""Checks a run's parameters against those that the Pipeline declares."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import Json, compact_json
from dagwright.api.params import Param, matches_in_full
from dagwright.api.problems import Invalid, Problem, listing, suggestion


@cache
def _validator() -> Any:
    # The import is late because it is slow, and many pipelines have no parameters.
    from jsonschema import Draft202012Validator, ValidationError, validators

    def pattern(_: Any, expression: str, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not matches_in_full(expression, value):
            yield ValidationError(f"{value!r} does not match {expression!r} in full")

    return validators.extend(Draft202012Validator, {"pattern": pattern})  # type: ignore[no-untyped-call]


def _fault_in_json(text: str) -> str:
    try:
        if text.startswith(("[", "{")):
            json.loads(text)
    except json.JSONDecodeError as error:
        return f"; as JSON it goes wrong at character {error.pos + 1}: {error.msg}"
    return ""


def complaint(param: Param, value: Any) -> str | None:
    for error in _validator()(param.json_schema()).iter_errors(value):
        remedy = ""
        if error.validator == "enum":
            remedy = suggestion(str(value)[:100], map(str, error.validator_value))
        elif error.validator_value == "string" and isinstance(error.instance, int | float):
            remedy = "; put it in quotes"
        elif error.validator_value in ("array", "object") and isinstance(error.instance, str):
            remedy = _fault_in_json(error.instance)
        message = str(error.message.replace(repr(error.instance), f"{error.instance!r:.80}", 1))
        # A bound is kept as a float, however it was written.
        return message.removesuffix(".0") + remedy
    return None


def resolve_params(declared: Mapping[str, Param], given: Json) -> Json:
    """Returns the run's parameter values, with the defaults filled in. Raises Invalid."""
    if len(compact_json(given).encode()) > limits.PARAMS_BYTES:
        raise Invalid([Problem(("spec", "params"), f"are larger than the limit of {limits.PARAMS_BYTES // 1024} KiB")])
    known = f"; it has {listing(declared, 8)}" if declared else ""
    problems = [
        Problem(("spec", "params", name), f"the pipeline has no such parameter{suggestion(name, declared) or known}")
        for name in [name for name in given if name not in declared][:20]
    ]
    values = {name: param.default if given.get(name) is None else given[name] for name, param in declared.items()}
    for name, value in values.items():
        message = "is required, as it has no default" if value is None else complaint(declared[name], value)
        if message:
            problems.append(Problem(("spec", "params", name), message))
    if problems:
        raise Invalid(problems)
    return values


def typed_params(declared: Mapping[str, Param], given: Mapping[str, str]) -> dict[str, Any]:
    """Parses each text as JSON, unless its parameter is a string.

    Text that is not JSON is left as it is, for the parameter's check to report.
    """

    def typed(name: str, text: str) -> Any:
        kind = declared[name].value_type if name in declared else "string"
        try:
            return (
                text
                if kind == "string"
                else json.loads(text.lower() if kind == "boolean" else text, parse_constant=str)
            )
        except ValueError:
            return text

    return {name: typed(name, text) for name, text in given.items()}
