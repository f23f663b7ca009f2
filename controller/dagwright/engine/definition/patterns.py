"""Matches a parameter's pattern in bounded time and memory.

Rust's engine, which pydantic carries, takes time in proportion to the text times the pattern with its counts written
out. It holds the interpreter's lock meanwhile, so both are weighed before it is called.

It writes out a Unicode class such as `\\w` as hundreds of states for each count. So each is narrowed to the characters
that the text has, which changes no answer.
"""

import math
import re
import threading
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from pydantic_core import SchemaError, SchemaValidator, core_schema

from dagwright.api import limits
from dagwright.engine import effort

_NAMED_CLASS = r"\\[wWdDsS]|\\[pP](?:\{[^}]*\}|[a-zA-Z])"
_ESCAPE = re.compile(rf"(?P<named>{_NAMED_CLASS})|\\[xuUb]\{{[^}}]*\}}|\\.", re.DOTALL)
_TOKEN = re.compile(rf"{_ESCAPE.pattern}|\(\?[-a-zA-Z]*\)|\{{[\d\s,]+\}}|\[\^?\]?|.", re.DOTALL)
_ASCII = r"\x00-\x7f"
# The weight of a pattern that is shorter than this is remembered.
_SHORT = 1000
_FEW_CHARACTERS = 500
# After this many steps the engine has finished, or has given up at its own limit of 10 MiB.
_MOST_COMPILING = 100_000
_LONG_HOLD = 20_000

# pydantic keeps the patterns that it compiled last, however large they are. Only other patterns can push them out.
_KEPT_BY_PYDANTIC = 512
_KEPT_BYTES = 32 * limits.MIB
_BYTES_PER_STEP = 400
_MOST_MATCHING_BYTES = 4 * limits.MIB
_kept_bytes = 0


class _Weight(NamedTuple):
    # These are the steps that compiling takes.
    steps: float = 0
    # A character of the text may have to be compared with this many places in the pattern.
    width: int = 0


def _atoms(pattern: str) -> Iterator[str]:
    """Yields the pattern's tokens, of which a class in brackets is one."""
    start = depth = 0
    for token in _TOKEN.finditer(pattern):
        depth += token[0].startswith("[") - (token[0] == "]" and depth > 0)
        if not depth:
            yield pattern[start : token.end()]
            start = token.end()


def _steps_of(atom: str) -> float:
    if _ASCII not in atom and re.search(_NAMED_CLASS, atom):
        return 350 + len(atom)
    if atom == "." or "^" in atom[1:] or not atom.isascii() or re.search(r"\\[xuU]", atom.replace(_ASCII, "")):
        return 5 + len(atom) / 2
    return 0.2 + len(atom) / 50


def _weigh(pattern: str) -> _Weight:
    effort.spend(10 + len(pattern))
    return (_remembered_weight if len(pattern) < _SHORT else _weight_of)(pattern)


def _weight_of(pattern: str) -> _Weight:
    if "#" in pattern and re.search(r"\(\?[a-zA-Z]*x", pattern):
        # A comment can hide where a group ends, so each count is taken to repeat all of the pattern.
        times = math.prod(max(1, int(number)) for number in re.findall(r"[{,]\s*(\d+)", pattern))
        return _Weight(min(len(pattern) * times * 5, _MOST_COMPILING), len(pattern) * times)
    groups, last, is_fixed = [_Weight()], _Weight(), True
    for atom in _atoms(pattern):
        if atom == "(":
            groups.append(added := _Weight())
        elif atom == ")" and len(groups) > 1:
            last = added = groups.pop()
        elif atom.startswith("{") and (counts := re.findall(r"\d+", atom)):
            more = min(max(1, *map(int, counts)), 10 * _MOST_COMPILING) - 1
            # If all before it has one length, the text can be at only one of its repeats at a time.
            added = _Weight(last.steps * more, 0 if is_fixed else last.width * more)
            last = _Weight(last.steps + added.steps, last.width * (more + 1))
        elif atom in ("*", "+", "?") or atom.isspace():
            added = _Weight(0.2, 1)
            last = _Weight(last.steps + 0.2, last.width + 1)
        else:
            last = added = _Weight(_steps_of(atom), 1)
        is_fixed = is_fixed and atom not in ("(", "|", "*", "+", "?") and not atom.startswith("{")
        groups[-1] = _Weight(min(groups[-1].steps + added.steps, _MOST_COMPILING), groups[-1].width + added.width)
    return groups[0]


_remembered_weight = lru_cache(maxsize=256)(_weight_of)


def _reading_steps(pattern: str) -> int:
    """Returns the steps that the engine takes over a pattern as it is written. To ignore case in a class is slow."""
    ranges = len(re.findall(r"\\[pPwW]|-(?:\\[xuU]|[^\0-\x7f])", pattern.replace(_ASCII, "")))
    return 30 + len(pattern) + ranges * (4000 if re.search(r"\(\?[a-zA-Z]*i", pattern) else 10)


def _validator(pattern: str) -> SchemaValidator:
    return SchemaValidator(core_schema.str_schema(pattern=pattern))


def _note_kept(size: float) -> None:
    global _kept_bytes
    _kept_bytes += int(size)
    if _kept_bytes > _KEPT_BYTES:
        _kept_bytes = 0
        for number in range(_KEPT_BY_PYDANTIC):
            _validator(rf"\A{number}")


def _compiled(pattern: str, steps: float = 0) -> SchemaValidator:
    """Raises ValueError."""
    effort.spend(cost := _reading_steps(pattern) + int(steps))
    if cost > _LONG_HOLD and threading.current_thread() is not threading.main_thread():
        # The event loop gets the lock for as long as it is about to lose it. Else it gets one turn for each pattern.
        time.sleep(cost / 1e6)
    _note_kept(steps * _BYTES_PER_STEP)
    try:
        return _validator(pattern)
    except SchemaError as error:
        cause = str(error).splitlines()[-1].strip().removeprefix("error: ")
        raise ValueError(f"is not a regular expression that can be used: {cause}") from None


def _narrowed(pattern: str, characters: str) -> str:
    return _ESCAPE.sub(lambda found: f"[{found[0]}&&[{characters}]]" if found["named"] else found[0], pattern)


class Pattern:
    def __init__(self, pattern: str, texts: Iterable[str] = ()) -> None:
        """Compiles the pattern for these texts alone. Raises ValueError."""
        self.source = pattern
        others = "".join(sorted({each for text in texts if not text.isascii() for each in text if each > "\x7f"}))
        effort.spend(len(others))
        # With many different characters, a narrowed class can be larger than the whole one.
        if len(others) < _FEW_CHARACTERS or _weigh(pattern).steps >= _MOST_COMPILING:
            pattern = _narrowed(pattern, _ASCII + others)
        self._weight = _weigh(pattern)
        self._validator = _compiled(rf"\A(?:{pattern})\z", self._weight.steps)

    def matches(self, text: str) -> bool:
        """Tells whether all of the text matches. Raises ValueError if it is too long for this pattern."""
        if (steps := self._weight.width * len(text)) > limits.MATCHING_STEPS:
            most = limits.MATCHING_STEPS // self._weight.width
            raise ValueError(f"it has {len(text):,} characters, and with such counts the limit is {most:,}")
        effort.spend(1 + steps // 80)
        _note_kept(min(4 * steps, _MOST_MATCHING_BYTES))
        return self._validator.isinstance_python(text)


def check_pattern(pattern: str) -> None:
    """Raises ValueError."""
    # Repeated no times, it is read as it is written, and nothing is built. The second finds a `)` that closes nothing.
    _compiled(f"(?:{pattern}){{0}}")
    if ")" in pattern:
        _compiled(narrowed := _narrowed(pattern, _ASCII), _weigh(narrowed).steps)
    Pattern(pattern)
