"""A timeline gives each second a whole number, and stores only the instants at which that changes.

Most stand for a set of seconds: those whose number is not zero. Ten years with no gap take as little room as one hour.
"""

import base64
import json
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from dagwright.api import limits

# No schedule reaches these two instants, in 1850 and 3050.
EARLIEST, LATEST = -3_786_825_600, 34_081_603_200
# It is quicker to cut this many pieces into a long timeline than to walk it.
_FEW = 8


def seconds(moment: datetime) -> int:
    return int(moment.timestamp())


def moment_at(second: int) -> datetime:
    return datetime.fromtimestamp(second, UTC)


def _differences(numbers: tuple[int, ...]) -> list[int]:
    return [later - earlier for earlier, later in pairwise((0, *numbers))]


@dataclass(frozen=True)
class Timeline:
    # Each value holds from its bound until the next. It differs from the one before, and the last is zero.
    bounds: tuple[int, ...] = ()
    values: tuple[int, ...] = ()

    @classmethod
    def of(cls, start: int, end: int, value: int = 1) -> "Timeline":
        return cls((start, end), (value, 0)) if start < end and value else NOTHING

    @classmethod
    def union_of(cls, stretches: Iterable[tuple[int, int]]) -> "Timeline":
        bounds: list[int] = []
        for start, end in sorted(each for each in stretches if each[0] < each[1]):
            if bounds and start <= bounds[-1]:
                bounds[-1] = max(bounds[-1], end)
            else:
                bounds += start, end
        return cls(tuple(bounds), (1, 0) * (len(bounds) // 2))

    def __bool__(self) -> bool:
        return bool(self.bounds)

    def at(self, second: int) -> int:
        return self.values[place - 1] if (place := bisect_right(self.bounds, second)) else 0

    def stretches(self) -> Iterator[tuple[int, int]]:
        """Yields the start and the end of each piece whose value is not zero."""
        return (each for each, value in zip(pairwise(self.bounds), self.values, strict=False) if value)

    def within(self, start: int, end: int) -> "Timeline":
        if end <= start:
            return NOTHING
        first, after = bisect_right(self.bounds, start), bisect_left(self.bounds, end)
        head, tail = self.at(start), self.at(end - 1)
        return Timeline(
            (start,) * bool(head) + self.bounds[first:after] + (end,) * bool(tail),
            (head,) * bool(head) + self.values[first:after] + (0,) * bool(tail),
        )

    def replaced(self, start: int, end: int, other: "Timeline") -> "Timeline":
        """Returns this timeline with the other's values from start to end."""
        if end <= start:
            return self
        first, after, inner = bisect_left(self.bounds, start), bisect_right(self.bounds, end), other.within(start, end)
        steps = {start: 0} | dict(zip(inner.bounds, inner.values, strict=True)) | {end: self.at(end)}
        middle = _without_repeats(steps.items(), self.at(start - 1))
        return Timeline(
            self.bounds[:first] + middle.bounds + self.bounds[after:],
            self.values[:first] + middle.values + self.values[after:],
        )

    def combined(self, other: "Timeline", combine: Callable[[int, int], int]) -> "Timeline":
        """Combines the two values of each second. Two zeros must give zero."""
        own, others = (dict(zip(each.bounds, each.values, strict=True)) for each in (self, other))

        def steps() -> Iterator[tuple[int, int]]:
            mine = theirs = 0
            for bound in sorted(self.bounds + other.bounds):
                mine, theirs = own.get(bound, mine), others.get(bound, theirs)
                yield bound, int(combine(mine, theirs))

        return _without_repeats(steps(), 0)

    def overlaid(self, other: "Timeline") -> "Timeline":
        """Returns the other's values wherever those are not zero, and elsewhere this one's. For sets, the union."""
        if not self or len(other.bounds) > _FEW:
            return self.combined(other, lambda mine, theirs: theirs or mine) if self else other
        result = self
        for start, end in other.stretches():
            result = result.replaced(start, end, other)
        return result

    def __or__(self, other: "Timeline") -> "Timeline":
        return self.overlaid(other) if len(self.bounds) > len(other.bounds) else other.overlaid(self)

    def __sub__(self, other: "Timeline") -> "Timeline":
        if not self:
            return self
        if len((other := other.within(self.bounds[0], self.bounds[-1])).bounds) > _FEW:
            return self.combined(other, lambda mine, theirs: 0 if theirs else mine)
        result = self
        for start, end in other.stretches():
            result = result.replaced(start, end, NOTHING)
        return result

    def __and__(self, other: "Timeline") -> "Timeline":
        return self - (self - other)

    @cached_property
    def text(self) -> str:
        """Returns the differences between the bounds and between the values, as JSON in zlib in base64."""
        numbers = json.dumps([_differences(self.bounds), _differences(self.values)], separators=(",", ":"))
        return base64.b64encode(zlib.compress(numbers.encode())).decode()


NOTHING = Timeline()
ALWAYS = Timeline((EARLIEST, LATEST), (1, 0))


def _without_repeats(steps: Iterable[tuple[int, int]], last: int) -> Timeline:
    bounds, values = [], []
    for bound, value in steps:
        if value != last:
            bounds.append(bound)
            values.append(last := value)
    return Timeline(tuple(bounds), tuple(values))


def latest_part(timeline: Timeline, most_bytes: int) -> Timeline:
    """Forgets the oldest pieces of a timeline that is too large to store."""
    while len(timeline.bounds) > limits.TIMELINE_STEPS or len(timeline.text) > max(most_bytes, 200):
        timeline = timeline.within(timeline.bounds[len(timeline.bounds) // 8 + 1], LATEST)
    return timeline


def _read(given: Any) -> Timeline:
    if isinstance(given, Timeline):
        return given
    try:
        numbers = zlib.decompressobj().decompress(base64.b64decode(given), 30 * limits.TIMELINE_STEPS)
        lengths, changes = json.loads(numbers)
        timeline = Timeline(tuple(accumulate(lengths)), tuple(accumulate(changes)))
        is_whole = set(map(type, lengths + changes)) <= {int} and len(lengths) == len(changes) and all(changes)
        is_in_order = not timeline or (min(lengths[1:]) > 0 and timeline.values[-1] == 0)
        if is_whole and is_in_order and timeline == timeline.within(EARLIEST, LATEST):
            vars(timeline)["text"] = given
            return timeline
    except (ValueError, TypeError, RecursionError, zlib.error):
        pass
    raise ValueError("is not a timeline as the controller writes it")


Packed = Annotated[
    Timeline,
    PlainValidator(_read),
    PlainSerializer(lambda timeline: timeline.text, return_type=str),
    WithJsonSchema({"type": "string"}),
]
