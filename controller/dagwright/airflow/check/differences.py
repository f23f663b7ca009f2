"""Finds where two renderings differ, and tells that from what the clock or chance changes."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from dagwright.airflow.secrets import Secrets

# A date with its time is one word, as any of its digits may be the same by chance.
_WORD = re.compile(r"[^\W_](?:[^\W_]|[:.+-])*|.", re.DOTALL)
_ABSENT = "nothing"
_BEFORE, _AFTER = 25, 45


class Difference(NamedTuple):
    field: str
    theirs: str
    ours: str
    # This tells that Airflow's value changes from one load to the next.
    is_frozen: bool = False


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if value and isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, (*path, str(key)))
    elif path:
        yield path, repr(value)


def _agree(theirs: Sequence[str], ours: Sequence[str]) -> bool:
    """The sides took turns, so a value from the clock either changes on both or is at some point the same."""
    return bool(set(theirs) & set(ours)) or (len(set(theirs)) > 1 and len(set(ours)) > 1)


def _agree_by_words(theirs: Sequence[str], ours: Sequence[str]) -> bool:
    words = [_WORD.findall(each) for each in (*theirs, *ours)]
    if len(set(map(len, words))) > 1:
        return _agree(theirs, ours) and len(set(map(len, words[: len(theirs)]))) > 1
    return all(_agree(each[: len(theirs)], each[len(theirs) :]) for each in zip(*words, strict=True))


def differences(rounds: Sequence[tuple[Any, Any]]) -> Iterator[Difference]:
    """Takes Airflow's fields and ours from each round, and yields the first difference in each field."""
    if any(theirs == ours and repr(theirs) == repr(ours) for theirs, ours in rounds):
        return
    sides = [[dict(_leaves(each)) for each in side] for side in zip(*rounds, strict=True)]
    reported = set[str]()
    for path in sides[0][0] | sides[1][0]:
        theirs, ours = ([each.get(path, _ABSENT) for each in side] for side in sides)
        if path[0] not in reported and not set(theirs) & set(ours) and not _agree_by_words(theirs, ours):
            reported.add(path[0])
            yield Difference(path[0], theirs[0], ours[0], len(set(theirs)) > len(set(ours)))


def _texts_in(value: str) -> Iterator[str]:
    yield value
    try:
        parsed = json.loads(value)
    except ValueError:
        return
    yield from (text[1:-1] for _, text in _leaves([parsed]) if text[0] in "'\"")


class Mask:
    """Keeps the values of variables, connections and Secrets out of the report."""

    def __init__(self, values: Iterable[str]) -> None:
        texts = {form for value in values for text in _texts_in(value) for form in (text, repr(text)[1:-1])}
        self._texts = sorted((text for text in texts if len(text) > 3), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for each in self._texts:
            text = text.replace(each, "***")
        for each in Secrets().found_in(text):
            text = text.replace(each, "***")
        return text

    def example(self, difference: Difference) -> str:
        theirs, ours = self(difference.theirs), self(difference.ours)
        if theirs == ours:
            return "a variable, a connection or a secret has another value"
        alike = takewhile(lambda pair: pair[0] == pair[1], zip(theirs, ours, strict=False))
        start = max(0, len(list(alike)) - _BEFORE)
        end = start + _BEFORE + _AFTER
        theirs, ours = ("..." * bool(start) + text[start:end] + "..." * (len(text) > end) for text in (theirs, ours))
        return f"Airflow has {theirs} and the Pipeline {ours}"
