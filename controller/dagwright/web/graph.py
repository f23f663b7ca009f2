"""Where a graph's tasks and edges go. Graphviz sees only numbers and sizes, never a user's text."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import pygraphviz

# Past these a picture takes seconds to lay out, and shows nothing.
MOST_TASKS = 1000
MOST_EDGES = 6000
# Edges that go round the tasks take four times as long.
_MOST_ROUTED_EDGES = 300
_NAME_CHARACTERS = 32
_HEIGHT = 42
_POINTS_PER_INCH = 72
_MARGIN = 8
_NOT_THREAD_SAFE = threading.Lock()

Point = tuple[int, int]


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


def _path(points: Sequence[Point]) -> str:
    return "M{},{}C".format(*points[0]) + " ".join(f"{x},{y}" for x, y in points[1:])


def _curve(parent: Box, child: Box) -> str:
    (x1, y1), (x2, y2) = (parent.x + parent.width, parent.y + _HEIGHT // 2), (child.x - 8, child.y + _HEIGHT // 2)
    return _path([(x1, y1), (x1 + 25, y1), (x2 - 25, y2), (x2, y2)])


@lru_cache(maxsize=64)
def _picture(names: tuple[str, ...], pairs: tuple[tuple[int, int], ...]) -> Picture:
    routed, labels = len(pairs) <= _MOST_ROUTED_EDGES, [*map(_label, names)]
    effort = "" if routed else "splines=none nslimit=0.5 nslimit1=1 mclimit=0.02 remincross=false"
    nodes = " ".join(f"{n}[width={_width(label) / _POINTS_PER_INCH:.3f}]" for n, label in enumerate(labels))
    source = (
        f"digraph {{rankdir=LR ranksep=0.6 nodesep=0.2 {effort} edge[arrowsize=0.7] "
        f'node[shape=box fixedsize=true label="" height={_HEIGHT / _POINTS_PER_INCH:.3f}] '
        f"{nodes} {' '.join(f'{parent}->{child}' for parent, child in pairs)}}}"
    )
    with _NOT_THREAD_SAFE:
        lines = [
            line.split() for line in pygraphviz.AGraph(string=source).draw(format="plain", prog="dot").splitlines()
        ]
    width, height = (round(float(inches) * _POINTS_PER_INCH) + 2 * _MARGIN for inches in lines[0][2:4])

    def point(x: bytes, y: bytes) -> Point:
        return round(float(x) * _POINTS_PER_INCH) + _MARGIN, height - round(float(y) * _POINTS_PER_INCH) - _MARGIN

    centres = {int(line[1]): point(*line[2:4]) for line in lines if line[0] == b"node"}
    boxes = [
        Box(name, label, centres[n][0] - _width(label) // 2, centres[n][1] - _HEIGHT // 2, _width(label))
        for n, (name, label) in enumerate(zip(names, labels, strict=True))
    ]
    routes = {
        (int(line[1]), int(line[2])): _path([point(*line[4 + 2 * n : 6 + 2 * n]) for n in range(int(line[3]))])
        for line in lines
        if routed and line[0] == b"edge"
    }
    edges = [Edge(names[a], names[b], routes.get((a, b)) or _curve(boxes[a], boxes[b])) for a, b in pairs]
    return Picture(width, height, boxes, edges)


def picture_of(parents: Mapping[str, Sequence[str]]) -> Picture | None:
    """None if there is nothing to draw, or too much."""
    number = {name: n for n, name in enumerate(parents)}
    pairs = tuple(dict.fromkeys((number[parent], number[name]) for name in parents for parent in parents[name]))
    return _picture(tuple(parents), pairs) if 0 < len(parents) <= MOST_TASKS and len(pairs) <= MOST_EDGES else None
