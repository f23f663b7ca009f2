"""Bounds the time and memory that one task's templates can take."""

import json
import sys
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from typing import Any

from dagwright.api import limits
from dagwright.api.problems import TOO_DEEP, not_text
from dagwright.engine import effort
from dagwright.engine.task.parts import LaterText, Part, Tuple
from dagwright.runner.outputs import input_path

_STEPS = 2_000_000
_CHARACTERS_PER_STEP = 16


class TemplateError(Exception):
    pass


class MissingKey(TemplateError):
    """Reports that an expression has read something that is not there."""


def _whole_characters(text: str) -> str:
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError as error:
        raise TemplateError(f"a value {not_text(error)}") from None
    return text


class Budget:
    """Charges for every value that an expression builds or walks, by its size."""

    def __init__(self, folder: str | None = None, reader: str = "only a task can read that") -> None:
        """`folder` is where the reader's pod has its inputs. Without one, `reader` says why nothing is fetched."""
        self._left, self._folder, self._reader = _STEPS, folder, reader
        # This counts the parts in the store that expressions have come across.
        self.parts_met = 0
        # The paths of these have been put in text.
        self.files: dict[Part, None] = {}

    def check_reader(self, part: Part) -> None:
        if self._folder is None:
            raise part.refusal(self._reader)

    def path_of(self, part: Part) -> str:
        self.check_reader(part)
        self.files[part] = None
        return input_path(str(self._folder), part.pod, part.number, str(part.name))

    def spend(self, characters: int) -> None:
        self._left -= 1 + characters // _CHARACTERS_PER_STEP
        effort.spend(2 + characters // 100)
        if self._left < 0:
            raise TemplateError("the templates of this task take too much time or memory; do this work in a task")

    def settle(self, value: Any, depth: int = 0) -> Any:
        """Charges for the value and returns it, refusing anything but dates and data that can be stored."""
        self.spend(len(value) if isinstance(value, str) else 0)
        if isinstance(value, str):
            return _whole_characters(str.__str__(value))
        if isinstance(value, int | float) and not abs(value) <= sys.float_info.max:
            raise TemplateError("a number is too large")
        if value is None or isinstance(value, int | float | date | timedelta):
            return value
        if depth >= limits.NESTING:
            raise TemplateError(f"a value {TOO_DEEP}")
        if isinstance(value, Mapping):
            return {self.settle(key, depth + 1): self.settle(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | Iterator):
            items = [self.settle(item, depth + 1) for item in value]
            return Tuple(items) if type(value) is Tuple else items
        if isinstance(value, Part | LaterText):
            self.parts_met += 1
            return value
        # For a missing key, str() raises the error that names it.
        raise TemplateError(f"{str(value)[:40]} is not data")


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=as_text)
