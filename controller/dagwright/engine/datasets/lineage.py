"""Orders pipelines by the datasets between them, and finds the cycles among them."""

import contextlib
from collections import deque
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from dagwright.api.fields import Key
from dagwright.api.needs import reference_from

# For each pipeline, this has the pipelines just upstream of it, each with a dataset that lies between the two.
Edges = Mapping[Key, Mapping[Key, Key]]
_LONGEST_SHOWN = 12


def upstream_first(edges: Edges) -> Iterator[Key]:
    """Yields the pipelines that have no cycle upstream. Those that the edges only point to are left out."""
    sorter = TopologicalSorter({key: [each for each in upstream if each in edges] for key, upstream in edges.items()})
    with contextlib.suppress(CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        yield from ready
        sorter.done(*ready)


def _way_round(edges: Edges, start: Key) -> list[Key] | None:
    """Returns the pipelines on a shortest way downstream from one back to itself, with that one at both ends."""
    feeds: dict[Key, Key] = {}
    waiting = deque([start])
    while waiting and start not in feeds:
        for each in edges[reader := waiting.popleft()]:
            if each in edges and each not in feeds:
                feeds[each] = reader
                waiting.append(each)
    if start not in feeds:
        return None
    way = [start, feeds[start]]
    while way[-1] != start:
        way.append(feeds[way[-1]])
    return way


def _in_words(edges: Edges, way: list[Key]) -> str:
    """Names nothing of another namespace but the datasets that this one needs."""
    namespace, steps = way[0][0], [way[0][1]]
    for producer, reader in pairwise(way):
        dataset = edges[reader][producer]
        steps += [f"[{reference_from(namespace, dataset)}]"] if namespace in (dataset[0], reader[0]) else []
        steps += [reader[1]] if reader[0] == namespace else ["..."] * (steps[-1] != "...")
    shown = steps if len(steps) <= _LONGEST_SHOWN else [*steps[:6], "...", *steps[-5:]]
    remedy = "; for a run to wait on its own past, use dependsOnPast" if len(way) == 2 else ""
    return f"its datasets form a cycle: {' -> '.join(shown)}{remedy}"


def cycles(edges: Edges) -> dict[Key, str]:
    """Says for each pipeline that lies on a cycle which one that is."""
    clear = set(upstream_first(edges))
    suspects = {key: upstream for key, upstream in edges.items() if key not in clear}
    return {key: _in_words(edges, way) for key in suspects if (way := _way_round(suspects, key))}
