"""Parses and renders text with `{{ expression }}` in it. Nothing else in the text is special."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from dagwright.engine import effort
from dagwright.engine.task.parts import LaterText
from dagwright.engine.templating import stored
from dagwright.engine.templating.budget import Budget, TemplateError, as_text
from dagwright.engine.templating.expressions import BRACES_AS_TEXT, Expression, parse_expression

# A zero's exponent needs a sign, as `0e12345` is more likely a hash.

_BRACE_OR_STRING = re.compile(r"""[{}]|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|['"]""", re.DOTALL)

Parse = Callable[[str], Expression]


def _end_of_expression(text: str, start: int) -> int:
    depth = 0
    for token in _BRACE_OR_STRING.finditer(text, start):
        effort.spend(1)
        if depth == 0 and text.startswith("}}", token.start()):
            return token.start()
        if token[0] in ("'", '"'):
            break
        depth += {"{": 1, "}": -1}.get(token[0], 0)
    raise TemplateError(f"{text[start - 2 : start + 30]!r} is not closed by }}}}. {BRACES_AS_TEXT}")


def parse_template(text: str, parse: Parse = parse_expression) -> list[str | Expression]:
    parts: list[str | Expression] = []
    position = 0
    while (opening := text.find("{{", position)) >= 0:
        end = _end_of_expression(text, opening + 2)
        parts += [text[position:opening], parse(text[opening + 2 : end])]
        effort.spend(1 + (end - position) // 200)
        position = end + 2
    return [part for part in [*parts, text[position:]] if part]


def _only_expression(parts: list[str | Expression]) -> Expression | None:
    # YAML's block scalars add a line break.
    match [part for part in parts if part != "\n"]:
        case [Expression() as expression]:
            return expression
    return None


def parse_condition(text: str, parse: Parse = parse_expression) -> Expression:
    """Parses an expression, with or without braces around it."""
    effort.spend(len(text) // 200)
    if not text.lstrip().startswith("{{"):
        return parse(text)
    if expression := _only_expression(parse_template(text.strip(), parse)):
        return expression
    raise TemplateError("must be one expression, such as params.size > 3")


def render_text(text: str, scope: Mapping[str, Any], budget: Budget) -> str | LaterText:
    met = budget.parts_met
    pieces = [part if isinstance(part, str) else part.evaluate(scope, budget) for part in parse_template(text)]
    return stored.text_from(pieces, budget) if budget.parts_met > met else "".join(map(as_text, pieces))


def _text_now(expression: Expression, scope: Mapping[str, Any], budget: Budget) -> str:
    """Evaluates an expression whose text is to be escaped, and so cannot be left to a pod."""
    met, value = budget.parts_met, expression.evaluate(scope, budget)
    return as_text(stored.without_parts(value, budget) if budget.parts_met > met else value)


def render_unexpanded(text: str, scope: Mapping[str, Any], budget: Budget) -> str:
    """Renders text in which Kubernetes expands `$(NAME)` and halves `$$`. It will do neither to a value."""
    pieces, ends_in_a_lone_dollar = [], False
    for part in parse_template(text):
        if isinstance(part, str):
            piece = part
        else:
            piece = re.sub(r"\$(?=[$(]|\Z)", "$$", _text_now(part, scope, budget))
            piece = "$" * (ends_in_a_lone_dollar and piece.startswith(("$", "("))) + piece
        dollars = len(piece) - len(piece.rstrip("$"))
        ends_in_a_lone_dollar = (dollars + (ends_in_a_lone_dollar and dollars == len(piece))) % 2 == 1
        pieces.append(piece)
    return "".join(pieces)


def first_past_host(parts: list[str | Expression]) -> int:
    """Returns the index from which on the expressions of a URL lie past the host."""
    pieces = [part if isinstance(part, str) else "x" for part in parts]

    def is_past(place: int) -> bool:
        effort.spend(len(before := "".join(pieces[:place])) // 50)
        return re.search(r"[/?]", re.sub(r"^[^/?]*(//|:/$)", "", before)) is not None

    # Once one is past the host, so are all that follow it.
    places = [place for place, part in enumerate(parts) if isinstance(part, Expression)]
    return [*places, len(parts)][bisect_left(places, True, key=is_past)]


def render_url(text: str, scope: Mapping[str, Any], budget: Budget) -> str:
    """Renders a URL. Past the host, a value is one path segment or query value, whatever it holds."""
    parts, pieces = parse_template(text), []
    past_host = first_past_host(parts)
    for place, part in enumerate(parts):
        piece = part if isinstance(part, str) else _text_now(part, scope, budget)
        if isinstance(part, Expression) and place >= past_host:
            if piece in (".", ".."):
                raise TemplateError(f"{{{{ {part.source:.100} }}}} is {piece!r}, which would change the URL's path")
            piece = piece if part.last_filter == "urlencode" else quote(piece, safe="")
        pieces.append(piece)
    return "".join(pieces)


def render_value(text: str, scope: Mapping[str, Any], budget: Budget) -> Any:
    """Renders text, keeping the value's type if the text is one whole expression.

    Dates, which JSON lacks, become text.
    """
    if expression := _only_expression(parse_template(text)):
        met, value = budget.parts_met, expression.evaluate(scope, budget)
        try:
            return stored.as_data(value) if budget.parts_met > met else json.loads(json.dumps(value, default=as_text))
        except TypeError as error:
            raise TemplateError(f"{{{{ {expression.source:.100} }}}}: {error}") from None
    return render_text(text, scope, budget)
