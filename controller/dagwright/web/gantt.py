"""Lays out a run's attempts and waits along one axis of time, and finds its critical path."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from dagwright.api.fields import Json
from dagwright.remote.spans import Span, second_at, spans_of, waits_of
from dagwright.web.causes import Cause, cause_of

# A stretch in which nothing happened, as before a clear, is cut out if it is longer than this and than all the rest.
_SHORTEST_CUT = 10
_TICKS = 4


class Bar(NamedTuple):
    span: Span
    cause: Cause
    # These two are in percent of the axis.
    left: float
    width: float


class Row(NamedTuple):
    # This is empty for the time that the run itself was queued.
    task: str
    phase: str
    bars: list[Bar]
    is_critical: bool


class Gantt(NamedTuple):
    rows: list[Row]
    ticks: list[tuple[float, datetime]]
    # Each is a place on the axis, and the seconds that are left out there.
    cuts: list[tuple[float, float]]
    critical_path: list[str]


class _Axis:
    def __init__(self, spans: Sequence[Span]) -> None:
        busy: list[list[float]] = []
        for span in sorted(spans, key=lambda each: each.start):
            if busy and span.start <= busy[-1][1]:
                busy[-1][1] = max(busy[-1][1], span.end)
            else:
                busy.append([span.start, span.end])
        shortest = max(_SHORTEST_CUT, sum(end - start for start, end in busy))
        # Each stretch of the axis begins at a moment, and at an offset in seconds from the left.
        self._moments, self._offsets, self.cuts = [busy[0][0]], [0.0], list[tuple[float, float]]()
        for (_, end), (start, _) in pairwise(busy):
            if start - end > shortest:
                self.cuts.append(((offset := self._offset(end)) + shortest / 40, start - end))
                self._moments.append(start)
                self._offsets.append(offset + shortest / 20)
        self.length = self._offset(busy[-1][1]) or 1

    def _offset(self, moment: float) -> float:
        stretch = bisect_right(self._moments, moment) - 1
        return self._offsets[stretch] + moment - self._moments[stretch]

    def bar(self, span: Span) -> Bar:
        # Kubernetes counts in whole seconds, and work that took less must still show.
        width = max(0.4, 100 * (span.end - span.start) / self.length)
        return Bar(span, cause_of(span.kind), min(100 - width, 100 * self._offset(span.start) / self.length), width)

    def moment_at(self, percent: float) -> datetime:
        stretch = bisect_right(self._offsets, offset := percent * self.length / 100) - 1
        return datetime.fromtimestamp(self._moments[stretch] + offset - self._offsets[stretch], UTC)


def critical_path(ends: Mapping[str, float], parents: Mapping[str, Sequence[str]]) -> list[str]:
    """Goes back from the task that ended last, each time to the parent that ended last.

    Times are whole seconds. Of tasks that ended in the same one, the one at the end of the longest chain is taken.
    """
    depth: dict[str, int] = {}
    for name in TopologicalSorter(parents).static_order():
        depth[name] = 1 + max((depth[parent] for parent in parents.get(name, ())), default=0)
    path, choices = list[str](), list(ends)
    while choices:
        path.append(last := max(choices, key=lambda name: (int(ends[name]), depth.get(name, 0), ends[name])))
        choices = [parent for parent in parents.get(last, ()) if parent in ends]
    return path[::-1]


def gantt_of(status: Json, tasks: Json, parents: Mapping[str, Sequence[str]], now: datetime) -> Gantt | None:
    """Returns None if nothing has taken any time."""
    until = second_at(status, "finishedAt") or now.timestamp()
    spans = {"": waits_of(status, until)} | {name: spans_of(task, until) for name, task in tasks.items()}
    if not (spans := {name: own for name, own in spans.items() if own}):
        return None
    ends = {name: second_at(task, "finishedAt") or 0 for name, task in tasks.items() if "finishedAt" in task}
    path = critical_path(ends | {name: own[-1].end for name, own in spans.items() if name}, parents)
    axis, critical = _Axis([span for own in spans.values() for span in own]), set(path)
    rows = [
        Row(name, tasks[name]["phase"] if name else "Queued", [*map(axis.bar, own)], name in critical)
        for name, own in sorted(spans.items(), key=lambda each: (bool(each[0]), each[1][0].start))
    ]
    ticks = [(percent, axis.moment_at(percent)) for percent in range(0, 101, 100 // _TICKS)]
    return Gantt(rows, list(ticks), [(100 * offset / axis.length, seconds) for offset, seconds in axis.cuts], path)
