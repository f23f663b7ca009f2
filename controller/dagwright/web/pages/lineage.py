"""Draws which pipelines produce and read which datasets: all of a namespace, or those around one of them."""

import asyncio
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from aiohttp import web

from dagwright.api.fields import Key
from dagwright.api.needs import reference_from
from dagwright.remote.lineage import Lineage, read_lineage
from dagwright.web.formats import SIGNS, url
from dagwright.web.graph import Picture, picture_of
from dagwright.web.pages import namespaces
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
MOST_NODES = 5000


class Node(NamedTuple):
    # This is None in a namespace that the viewer may not read.
    link: str | None
    look: str
    note: str


def _dataset(known: Lineage, key: Key) -> Node:
    if key[0] in known.closed:
        return Node(None, "plain", "not for you to see")
    status, link = known.datasets.get(key), url(key[0], "datasets", key[1])
    if status is None or not status.get("version"):
        return Node(link, "Missing", f"{SIGNS['Missing']} never written")
    if status.get("freshness") == "Overdue":
        return Node(link, "Failed", "! overdue")
    if "stale" in status:
        return Node(link, "Stale", f"{SIGNS['Stale']} stale")
    has_gaps = len(status.get("covered", ())) > 1
    return Node(link, "Missing", f"{SIGNS['Missing']} has gaps") if has_gaps else Node(link, "Covered", "✓ dataset")


def _pipeline(known: Lineage, key: Key) -> Node:
    status, link = known.pipelines[key], url(key[0], "pipelines", key[1])
    if status.get("conditions", [{}])[0].get("status") == "False":
        return Node(link, "Failed", f"{SIGNS['Failed']} not valid")
    return Node(link, "plain", "paused pipeline" if status.get("paused") else "pipeline")


def _without_cycles(parents: dict[str, list[str]]) -> bool:
    """Takes an edge out of each cycle. Returns whether there was any."""
    has_cycle = False
    while True:
        try:
            TopologicalSorter(parents).prepare()
        except CycleError as cycle:
            parent, child = cycle.args[1][:2]
            parents[child].remove(parent)
            has_cycle = True
        else:
            return has_cycle


def _drawn(
    known: Lineage, dataset: str | None, pipeline: str | None
) -> tuple[Picture | None, dict[str, Node], bool, set[tuple[str, str]]]:
    graph, namespace = known.graph, known.namespace
    datasets = {key for key in (*known.datasets, *graph.producers, *graph.readers) if key[0] == namespace}
    pipelines = {key for key in graph.members if key[0] == namespace}
    if dataset or pipeline:
        datasets, pipelines = datasets & {(namespace, dataset or "")}, pipelines & {(namespace, pipeline or "")}
    graph, datasets = graph.around(datasets, pipelines)

    def named(key: Key) -> str:
        # A dataset and a pipeline can have the same name.
        return f"[{reference_from(namespace, key)}]"

    parents, nodes, triggers = {}, {}, set[tuple[str, str]]()
    for key, member in graph.members.items():
        name = reference_from(namespace, key)
        parents[name], nodes[name] = [*map(named, member.reads)], _pipeline(known, key)
        triggers.update((named(each), name) for each in member.triggered_by)
    for key in sorted(datasets):
        parents[named(key)] = [reference_from(namespace, each) for each in graph.producers.get(key, ())]
        nodes[named(key)] = _dataset(known, key)
    has_cycle = _without_cycles(parents)
    return picture_of(parents, MOST_NODES), nodes, has_cycle, triggers


@routes.get("/lineage")
async def of_no_namespace(request: web.Request) -> web.Response:
    return await namespaces.choice(Visit(request), "lineage")


@routes.get("/ns/{namespace}/lineage")
async def lineage(request: web.Request) -> web.Response:
    visit = Visit(request)
    known = await read_lineage(visit.session, visit.listed)
    picture, nodes, has_cycle, triggers = await asyncio.to_thread(
        _drawn, known, *map(visit.query.get, ("dataset", "pipeline"))
    )
    looks = ["not-taken" * ((edge.parent, edge.child) in triggers) for edge in picture.edges] if picture else []
    return await visit.page("lineage", picture=picture, nodes=nodes, looks=looks, has_cycle=has_cycle)
