"""Describes the parts of outputs that are in the store. The controller passes them on, and never reads them.

In a value, a part is an object of its own class, which no JSON is ever parsed into. As text, such a value is a pair of
plain JSON and a list of its parts, and whatever holds the text says so. So no data can pass for a part.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from dagwright.api.fields import Json, compact_json
from dagwright.engine import effort
from dagwright.runner.outputs import PART_TYPES, PATHS, is_file_name, place_of
from dagwright.runner.protocol import TaskError

At = tuple[str | int, ...]
# This is the name of what a task with `outputFormat: File` has written.
FILE_NAME = "output"


def size_in_words(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


@dataclass(frozen=True, slots=True)
class Part:
    type: str
    # The attempt with this pod, of the task with this path, wrote it under this number.
    task: str
    pod: str
    number: int
    bytes: int
    # This counts rows, items, keys, characters or bytes.
    length: int | None = None
    # A file or a folder has a name, and a file its permissions.
    name: str | None = None
    mode: int | None = None
    # Of large JSON, the reader takes only what is below these keys.
    within: At = ()

    def __str__(self) -> str:
        is_table = self.type not in ("json", "bytes", *PATHS) and self.length is not None
        rows = f" with {self.length:,} row{'s' * (self.length != 1)}" if is_table else ""
        return f"{PART_TYPES[self.type]}{f' named {self.name}' if self.name else rows}"

    def __bool__(self) -> bool:
        if self.type not in PATHS and self.length is None:
            raise self.refusal("only a task can tell whether that is true")
        return self.length != 0

    def refusal(self, cause: str) -> TaskError:
        return TaskError(f"the output of {self.task} has {self} in the store, and {cause}")

    def narrowed(self, key: Any) -> "Part":
        if self.type != "json" or not isinstance(key, str | int):
            raise self.refusal(f"only a task can take {key!r:.60} from it")
        return replace(self, within=(*self.within, key), length=None)

    def to_json(self) -> Json:
        fields = ((name, getattr(self, name)) for name in self.__slots__)
        return {name: value for name, value in fields if value is not None and value != ()}


@dataclass(frozen=True, slots=True)
class LaterText:
    """Is text that the reader's pod makes from large JSON: by joining the pieces, or as the JSON of the only one."""

    type: str
    pieces: list[Any]

    def __bool__(self) -> bool:
        raise next(parts_in(self))[1].refusal("only a task can tell whether its text is true")


class Tuple(list[Any]):
    """Is a list to templates, and a tuple again to a Python task."""


def parts_in(value: Any, at: At = ()) -> Iterator[tuple[At, Part]]:
    effort.spend(1)
    if isinstance(value, Part):
        yield at, value
    elif isinstance(value, LaterText):
        yield from parts_in(value.pieces, at)
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from parts_in(each, (*at, key))


def first_part(value: Any) -> Part | None:
    return next((part for _, part in parts_in(value)), None)


def with_parts_as(value: Any, change: Callable[[Part], Any]) -> Any:
    effort.spend(1)
    if isinstance(value, dict):
        return {key: with_parts_as(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return type(value)(with_parts_as(each, change) for each in value)
    return change(value) if isinstance(value, Part) else value


def split(value: Any) -> Json:
    """Returns the value with null for each part, and the list of its parts, the innermost first."""
    listed: list[Json] = []

    def plain(each: Any, at: At) -> Any:
        effort.spend(1)
        if isinstance(each, Part):
            effort.spend(5)
            listed.append({"at": at, **each.to_json()})
            return None
        if isinstance(each, dict):
            return {key: plain(inner, (*at, key)) for key, inner in each.items()}
        if not isinstance(each, list | LaterText):
            return each
        items = [plain(inner, (*at, n)) for n, inner in enumerate(each if isinstance(each, list) else each.pieces)]
        if isinstance(each, Tuple | LaterText):
            listed.append({"at": at, "type": "tuple" if isinstance(each, Tuple) else each.type})
        return items

    return {"value": plain(value, ()), "parts": listed}


def joined(pair: Json) -> Any:
    """Undoes `split`, and uses up the pair."""
    root = [pair["value"]]
    for listed in pair["parts"]:
        effort.spend(5)
        holder, key = place_of(root, listed.pop("at"))
        is_tuple = listed["type"] == "tuple"
        holder[key] = Tuple(holder[key]) if is_tuple else Part(**listed | {"within": tuple(listed.get("within", ()))})
    return root[0]


def text_of(value: Any, encode: Callable[[Any], str] = compact_json) -> tuple[str, bool]:
    """Returns a value as JSON text, and whether that is a pair with parts."""
    try:
        return encode(value), False
    except TypeError:
        return encode(split(value)), True


def _is_sound(part: Part) -> bool:
    numbers, name = [part.number, part.bytes, *(n for n in (part.length, part.mode) if n is not None)], part.name
    is_a_name = isinstance(name, str) and is_file_name(name)
    in_range = all(type(each) is int and 0 <= each < 2**63 for each in numbers) and (part.mode or 0) <= 0o777
    return (
        part.type in PART_TYPES and (is_a_name if part.type in PATHS else name is None) and in_range and not part.within
    )


def as_reported(text: str, task: str, pod: str) -> Any:
    """Reads the pair that a pod has reported. Whatever it says, the parts are that pod's own. Raises TaskError."""
    effort.spend(len(text) // 30)
    try:
        pair = json.loads(text)
        value = joined(pair | {"parts": [each | {"task": task, "pod": pod} for each in pair["parts"]]})
        if all(_is_sound(part) for _, part in parts_in(value)):
            return value
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    raise TaskError("the runner's list of what it has put in the store cannot be read")


def in_words(value: Any) -> str:
    """Says what an output has in the store."""
    found = [part for _, part in parts_in(value)]
    size = size_in_words(sum(part.bytes for part in found))
    return f"{found[0]}, {size}" if len(found) == 1 else f"{len(found):,} parts, {size}"
