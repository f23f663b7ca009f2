"""Checks and evaluates the expressions that say when the object of a `resource` task has ended."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from jinja2 import nodes

from dagwright.api.fields import Json
from dagwright.api.problems import Problem, listing
from dagwright.engine import effort
from dagwright.engine.templating.budget import Budget, MissingKey, TemplateError
from dagwright.engine.templating.expressions import BRACES_AS_TEXT, NESTED_TOO_DEEPLY, Expression
from dagwright.engine.templating.text import Parse, parse_condition
from dagwright.kinds.resource import Resource
from dagwright.runner.truth import is_true

_FIELDS = ("metadata", "spec", "status", "data")
_NAMES = (*_FIELDS, "conditions")


def _is_condition(node: nodes.Node) -> bool:
    is_lookup = isinstance(node, nodes.Getattr | nodes.Getitem)
    return is_lookup and next(node.iter_child_nodes()) == nodes.Name("conditions", "load")


def _reads_condition_as_more(tree: nodes.Node) -> bool:
    """Tells whether a condition is compared with text, or read as the map that it is in `status.conditions`."""
    for node in (tree, *tree.find_all(nodes.Node)):
        if isinstance(node, nodes.Getattr | nodes.Getitem) and _is_condition(node.node):
            return True
        if isinstance(node, nodes.Compare):
            sides = [node.expr, *(each.expr for each in node.ops)]
            values = (value for side in sides for value in getattr(side, "items", [side]))
            has_text = any(isinstance(value, nodes.Const) and isinstance(value.value, str) for value in values)
            if has_text and any(map(_is_condition, sides)):
                return True
    return False


def _check(text: str, parse: Parse) -> None:
    expression = parse_condition(text, parse)
    effort.spend(2 * len(expression.source))
    if expression.is_too_deep:
        raise TemplateError(NESTED_TOO_DEEPLY)
    for each in expression.references:
        if each.name not in _NAMES:
            raise TemplateError(f"unknown name {each.name!r}; it sees only the object's {listing(_NAMES, 5)}")
    if _reads_condition_as_more(expression.tree):
        raise TemplateError(
            "a condition is true or false, and neither text nor a map; write `conditions.Ready` or "
            "`not conditions.Ready`, and read its reason from status.conditions"
        )


def ending_problems(resource: Resource, parse: Parse) -> Iterator[Problem]:
    for field, text in (("succeeded", resource.succeeded), ("failed", resource.failed)):
        try:
            if text is not None:
                _check(text, parse)
        except TemplateError as error:
            yield Problem(
                ("resource", field), str(error).replace(BRACES_AS_TEXT, "Join its parts with `and`, and quote text")
            )


def without_nulls(value: Any) -> Any:
    """To Kubernetes, a field that is null is not there."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [*map(without_nulls, value)] if isinstance(value, list) else value


def conditions_of(body: Json) -> dict[str, Json]:
    found = (body.get("status") or {}).get("conditions")
    return {each["type"]: each for each in found if "type" in each} if isinstance(found, list) else {}


def _truth(expression: Expression, scope: Mapping[str, Any], missing: list[str]) -> bool | None:
    """Returns None where the answer depends on a field that is not there yet."""

    def of(part: nodes.Node) -> bool | None:
        assert isinstance(part, nodes.Expr)
        return _truth(replace(expression, tree=part), scope, missing)

    match tree := expression.tree:
        case nodes.And() | nodes.Or():
            decisive = isinstance(tree, nodes.Or)
            if (left := of(tree.left)) is decisive or (right := of(tree.right)) is decisive:
                return decisive
            return None if None in (left, right) else not decisive
        case nodes.Not():
            return None if (inner := of(tree.node)) is None else not inner
    try:
        return is_true(expression.evaluate(scope, Budget(), is_true))
    except MissingKey as error:
        missing.append(str(error))
        return None


def holds(text: str, body: Json) -> tuple[bool, list[str]]:
    """Tells whether the expression is true of the object, and which fields it missed. Raises TemplateError."""
    scope = {name: without_nulls(body.get(name) or {}) for name in _FIELDS}
    told = {name: each.get("status") for name, each in conditions_of(body).items()}
    scope["conditions"] = {name: status == "True" for name, status in told.items() if status in ("True", "False")}
    missing: list[str] = []
    return _truth(parse_condition(text), scope, missing) is True, missing
