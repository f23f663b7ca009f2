"""Takes what a function returned apart: into JSON that the controller keeps, and parts for the store."""

from __future__ import annotations

from typing import Any

from dagwright.runner.outputs import MOST_PARTS, written
from dagwright.runner.outputs.json_text import size_of
from dagwright.runner.protocol import OUTPUT_BYTES, Fail, check_container

At = tuple[Any, ...]

_SCALARS = frozenset({str, int, float, bool, type(None)})
# JSON is worth an object of its own from this size on.
_OWN_PART_BYTES = 64 * 1024


def _children(value: Any) -> Any:
    return value.items() if isinstance(value, dict) else enumerate(value)


def _with(value: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(value, dict):
        return {**value, **changes}
    return [changes.get(index, each) for index, each in enumerate(value)]


class Split:
    """Leaves as much as fits with the controller, where templates can compute with it. Raises TaskError."""

    def __init__(self, output: Any) -> None:
        # These are the values that JSON cannot hold, and the JSON that is too large, by their paths.
        self.others: dict[At, Any] = {}
        self.large: dict[At, Any] = {}
        # These are the types of the lists, tuples and maps that hold some of the others, the innermost first.
        self.holders: dict[At, type] = {}
        self.value = self._without_others(output, ())
        is_small_text = isinstance(output, str) and len(output) <= OUTPUT_BYTES >= len(output.encode(errors="replace"))
        if not is_small_text and size_of(self.value) > OUTPUT_BYTES:
            self.value = self._within(self.value, (), OUTPUT_BYTES)

    def _without_others(self, value: Any, at: At) -> Any:
        """Returns the same object if it is all JSON."""
        if value is None or isinstance(value, (str, int, float)):
            return value
        if not isinstance(value, (dict, list, tuple)):
            self.others[at] = value
            if len(self.others) > MOST_PARTS:
                raise Fail(
                    f"the output holds over {MOST_PARTS:,} values that JSON cannot, such as the {type(value).__name__} "
                    f"at {written(at)}; return one table or folder instead"
                )
            return None
        check_container(value, len(at))
        changes = {
            key: plain
            for key, each in _children(value)
            if type(each) not in _SCALARS and (plain := self._without_others(each, (*at, key))) is not each
        }
        if not changes:
            return value
        self.holders[at] = type(value)
        return _with(value, changes)

    def _within(self, value: Any, at: At, room: int) -> Any:
        """Returns the value less what must go to the store for its JSON to fit in so many bytes."""
        is_divisible = at in self.holders or (isinstance(value, (dict, list, tuple)) and len(value) <= MOST_PARTS)
        sizes = {key: size_of(each) for key, each in _children(value)} if is_divisible else {}
        large = sorted((key for key in sizes if sizes[key] >= _OWN_PART_BYTES), key=lambda key: -sizes[key])
        kept = size_of(_with(value, dict.fromkeys(large))) if is_divisible else OUTPUT_BYTES + 1
        if kept > room or len(self.others) + len(self.large) + len(large) > MOST_PARTS:
            if at in self.holders:
                raise Fail(
                    f"the output{written(at)} mixes too much JSON with values that JSON cannot hold; "
                    "put the JSON under a key of its own"
                )
            self.large[at] = value
            return None
        changes, undecided, is_map = {}, sum(sizes[key] for key in large), isinstance(value, dict)
        for key in large:
            # The items of a list are all treated alike.
            if is_map and kept + undecided <= room:
                break
            if (*at, key) in self.holders or (is_map and isinstance(value[key], dict)):
                changes[key] = self._within(value[key], (*at, key), room - kept)
            else:
                self.large[(*at, key)], changes[key] = value[key], None
            kept, undecided = kept + size_of(changes[key]), undecided - sizes[key]
        return _with(value, changes)
