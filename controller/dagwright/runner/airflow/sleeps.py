"""Tells from a trigger's source what would be lost by starting it again at one of its sleeps."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Sequence
from enum import Enum
from functools import cache

# This is a file and a line in it.
Place = tuple[str, int]
_HARMLESS_CALL = re.compile(r"print|range|(.*\.)?(log|logger|logging)\.\w+")
_BLANK_OR_CLOCK = re.compile(r"\[\]|\{\}|set\(\)|-1|0|None|''|.*\b(time|monotonic|now|utcnow)\(.*")


class Sleep(Enum):
    # The trigger has done nothing yet, so time that passed with no pod counts towards this sleep.
    OPENING = "opening"
    # The trigger has looked and will look again, which a new start does as well.
    BETWEEN_LOOKS = "between looks"
    # The trigger is part of the way through its steps, or carries something from one round to the next.
    MIDWAY = "midway"


@cache
def _tree(file: str) -> ast.AST:
    return ast.parse("".join(linecache.getlines(file)))


def _around(place: Place, *kinds: type[ast.stmt]) -> list[ast.stmt]:
    """Returns the statements of these kinds that hold the place, outermost first."""
    found = (node for node in ast.walk(_tree(place[0])) if isinstance(node, kinds))
    return [node for node in found if node.lineno <= place[1] <= (node.end_lineno or 0)]


def _has_acted(function: ast.stmt, line: int) -> bool:
    earlier = [node for node in ast.walk(function) if getattr(node, "lineno", line) < line]
    calls = (ast.unparse(node.func) for node in earlier if isinstance(node, ast.Call))
    waits = any(isinstance(node, (ast.Await, ast.AsyncFor, ast.AsyncWith)) for node in earlier)
    return waits or not all(map(_HARMLESS_CALL.fullmatch, calls))


def _counts(loop: ast.stmt) -> bool:
    return isinstance(loop, ast.For) or any(isinstance(node, ast.AugAssign) for node in ast.walk(loop))


def _is_blank(value: ast.expr | None) -> bool:
    """A flag such as `done = False` carries nothing from one round to the next, so it does not count."""
    return value is not None and bool(_BLANK_OR_CLOCK.fullmatch(ast.unparse(value)))


def _remembers(function: ast.stmt, loop: ast.stmt) -> bool:
    """Tells whether the loop uses a variable that started out blank, or with the time at which the trigger began."""
    used = {node.id for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    setting = (node for node in ast.walk(function) if isinstance(node, (ast.Assign, ast.AnnAssign)))
    blank = (node for node in setting if node.lineno < loop.lineno and _is_blank(node.value))
    names = (each for node in blank for each in ast.walk(node) if isinstance(each, ast.Name))
    return any(isinstance(name.ctx, ast.Store) and name.id in used for name in names)


def kind_of(stack: Sequence[Place], *, is_first: bool) -> Sleep:
    """Judges a sleep. `stack` leads from the trigger's `run` to the call of `asyncio.sleep`."""
    functions = _around(stack[0], ast.AsyncFunctionDef)
    if is_first and len(stack) == 1 and functions and not _has_acted(functions[-1], stack[0][1]):
        return Sleep.OPENING
    own, *called = (_around(place, ast.While, ast.For, ast.AsyncFor) for place in stack)
    has_state = any(_counts(loop) or _remembers(functions[-1], loop) for loop in own if functions)
    return Sleep.BETWEEN_LOOKS if (own or any(called)) and not has_state else Sleep.MIDWAY
