"""Lays out a graph's tasks and edges in columns from left to right, in the order that a Sugiyama layout finds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import accumulate, pairwise
from typing import NamedTuple

from fast_sugiyama import from_edges

from dagwright.api.fields import Json

# Past these limits a picture is unreadable.
MOST_TASKS = 1000
MOST_EDGES = 10_000
# An edge that skips columns gets a lane through each, unless there would be more than this many in all.
_MOST_LANES = 3000
_NAME_CHARACTERS = 32
_HEIGHT = 42
_ROW = 56
_GAP = 48
_ARROW = 8
_MARGIN = 4

Pairs = tuple[tuple[int, int], ...]


class Box(NamedTuple):
    name: str
    label: str
    x: int
    y: int
    width: int
    height: int = _HEIGHT


class Edge(NamedTuple):
    parent: str
    child: str
    path: str


@dataclass(frozen=True)
class Picture:
    width: int
    height: int
    boxes: list[Box]
    edges: list[Edge]


def _label(name: str) -> str:
    half = _NAME_CHARACTERS // 2
    return name if len(name) <= _NAME_CHARACTERS else f"{name[: half - 1]}…{name[-half:]}"


def _width(label: str) -> int:
    return max(130, 22 + 8 * sum(2 if ord(letter) > 0x2E80 else 1 for letter in label))


def _columns(count: int, pairs: Pairs) -> dict[int, int]:
    parents: dict[int, list[int]] = {node: [] for node in range(count)}
    for parent, child in pairs:
        parents[child].append(parent)
    column: dict[int, int] = {}
    for node in TopologicalSorter(parents).static_order():
        column[node] = max((column[parent] + 1 for parent in parents[node]), default=0)
    return column


def _rows(count: int, pairs: Pairs, column: Mapping[int, int]) -> tuple[dict[int, int], list[list[int]]]:
    """Returns how far down each task and lane is, and each edge as the tasks and lanes that it passes."""
    with_lanes = sum(column[child] - column[parent] - 1 for parent, child in pairs) <= _MOST_LANES
    # A made-up parent of all roots makes it one graph.
    edges = [*((count, node) for node in range(count) if not column[node]), *pairs]
    [(places, _, _, steps)] = from_edges(
        edges, vertex_spacing=_ROW, dummy_vertices=with_lanes, dummy_size=0.3, ranking_type="up", transpose=count < 100
    )
    across = {int(node): round(x) for node, (x, _) in places if node != count}
    # The layout is mirrored if that puts more of what was written first on top.
    if sum((2 * node - count + 1) * across[node] for node in range(count)) < 0:
        across = {node: -x for node, x in across.items()}
    links = [(int(a), int(b)) for a, b in steps or ()] if with_lanes else pairs
    onward = {a: b for a, b in links if a > count}
    routes = [[a, b] for a, b in links if a < count]
    for route in routes:
        while route[-1] > count:
            route.append(onward[route[-1]])
    top = min(across.values())
    return {node: x - top + _MARGIN for node, x in across.items()}, routes


def _path(stretches: Sequence[tuple[int, int, int]]) -> str:
    """Returns an SVG path that joins the stretches with curves. Each is a left end, a right end and a height."""
    path = "M{1},{2}".format(*stretches[0])
    for (_, start, y1), (left, right, y2) in pairwise(stretches):
        path += f"C{start + _GAP // 2},{y1} {left - _GAP // 2},{y2} {left},{y2}" + f"H{right}" * (right > left)
    return path


# The largest takes about 2 MB.
@lru_cache(maxsize=32)
def _picture(names: tuple[str, ...], pairs: Pairs) -> Picture:
    column, labels = _columns(len(names), pairs), [*map(_label, names)]
    y, routes = _rows(len(names), pairs, column)
    widths: defaultdict[int, int] = defaultdict(int)
    for node, label in enumerate(labels):
        widths[column[node]] = max(widths[column[node]], _width(label))
    x = list(accumulate((widths[each] + _GAP for each in range(len(widths))), initial=_MARGIN))
    boxes = [Box(name, labels[n], x[column[n]], y[n], widths[column[n]]) for n, name in enumerate(names)]
    edges = []
    for *passed, child in routes:
        stretches = [(x[c], x[c] + widths[c], y[n] + _HEIGHT // 2) for c, n in enumerate(passed, column[passed[0]])]
        end = boxes[child].x - _ARROW
        edges.append(Edge(names[passed[0]], names[child], _path([*stretches, (end, end, y[child] + _HEIGHT // 2)])))
    return Picture(x[-1] - _GAP + _MARGIN, max(y.values()) + _HEIGHT + _MARGIN, boxes, edges)


def picture_of(parents: Mapping[str, Sequence[str]], most: int = MOST_TASKS) -> Picture | None:
    """Returns the graph's layout, or None if there is nothing to draw or too much."""
    number = {name: n for n, name in enumerate(parents)}
    pairs = tuple(dict.fromkeys((number[parent], number[name]) for name in parents for parent in parents[name]))
    return _picture(tuple(parents), pairs) if 0 < len(parents) <= most and len(pairs) <= MOST_EDGES else None


def with_groups_joined(parents: Mapping[str, Sequence[str]], tasks: Mapping[str, Json]) -> dict[str, Sequence[str]]:
    """Draws the tasks of each group between the group's parents and the group itself, which then stands for its end."""
    joined = dict(parents)
    for group in parents:
        members = [name for member in tasks[group].get("members", ()) if (name := f"{group}.{member}") in parents]
        followed = {parent for member in members for parent in parents[member]}
        if members:
            joined |= {member: joined[group] for member in members if not parents[member]}
            joined[group] = [member for member in members if member not in followed]
    return joined
