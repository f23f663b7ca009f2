"""Shows a run: why it stands where it does, its graph, its Gantt chart, and who has done what to it."""

import asyncio
import json
from datetime import UTC, datetime, tzinfo
from typing import Any

from aiohttp import web

from dagwright import archive
from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.packing import unpacked
from dagwright.engine.schedule.dates import parse_zone
from dagwright.engine.task.path import Path
from dagwright.kube.client import PIPELINES, RUNS
from dagwright.remote.archived import in_archive
from dagwright.remote.edges import edges_in
from dagwright.remote.runs import FoundRun, find_run
from dagwright.remote.session import Refusal
from dagwright.remote.timeline import timeline_of
from dagwright.remote.why import Inquiry
from dagwright.remote.wording import is_held
from dagwright.web.folding import Folding
from dagwright.web.formats import zone_in
from dagwright.web.gantt import gantt_of
from dagwright.web.graph import picture_of, with_groups_joined
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
PATH = "/ns/{namespace}/runs/{name}"
_ROWS = 200


async def _archived(visit: Visit) -> Json | None:
    namespace, name = visit.session.namespace, visit.name
    return await in_archive(lambda index: index.run(namespace, name)) if archive.is_configured() else None


async def _find(visit: Visit) -> tuple[FoundRun, str | None]:
    """Returns the run, and where it is kept if it has left the cluster.

    The cluster is asked first, so the archive shows a run only to those who could have seen it there.
    """
    if run := await visit.one(RUNS):
        return FoundRun(run, visit.session), None
    try:
        found = await find_run(visit.session, visit.name)
    except Refusal:
        if run := await _archived(visit):
            return FoundRun(run, visit.session), "archive"
        raise
    if found.is_stored:
        return found, "store"
    visit.name = found.handle
    return FoundRun(await visit.one(RUNS) or found.run, visit.session), None


async def _zone(visit: Visit, run: Json, pinned: Json) -> tzinfo:
    """A run that has pinned no definition yet has the time zone that its Pipeline has now."""
    if pinned:
        return parse_zone((pinned.get("schedule") or {}).get("timeZone") or "UTC", ())
    pipeline = await visit.client.get(PIPELINES, visit.namespace, run["spec"]["pipeline"])
    return zone_in(pipeline["status"].get("schedule") if pipeline else None)


async def about_run(visit: Visit) -> dict[str, Any]:
    """Returns what every page of a run shows. From then on, the visit's session reads that run's ConfigMaps."""
    found, kept_in = await _find(visit)
    visit.session = session = found.session
    run = found.run
    status, pinned = unpacked(run["status"]), await session.config_map(run["status"].get("revision"))
    spec, tasks = json.loads(pinned.get(names.REVISION_KEY, "{}")).get("spec", {}), status.get("tasks", {})
    edges = await asyncio.to_thread(edges_in, spec) if tasks else {}
    edges = {name: parents for name, parents in edges.items() if name in tasks}
    return {
        "run": run,
        "found_run": found,
        "status": status,
        "tasks": {name: tasks[name] for name in edges or tasks},
        "edges": edges,
        "pinned": pinned,
        "kept_in": kept_in,
        "zone": await _zone(visit, run, spec),
    }


async def _with_why(visit: Visit) -> dict[str, Any]:
    about = await about_run(visit)
    all_routine = all(task["phase"] != "Failed" and not is_held(task) for task in about["tasks"].values())
    untroubled = about["kept_in"] == "archive" or (
        all_routine and about["status"].get("reason") in ("Succeeded", "Running")
    )
    findings = [] if untroubled else [each async for each in Inquiry(visit.session).of_found(about["found_run"])]
    return about | {
        "findings": [(type(each).__name__, each) for each in findings[1:]],
        "acts": timeline_of(about["run"]),
    }


def _edge_look(tasks: Json, parent: str, child: str) -> str:
    if tasks[child]["phase"] == "Skipped":
        return "not-taken"
    return "taken" if "chosen" in tasks[parent] else ""


@routes.get(PATH)
async def graph(request: web.Request) -> web.Response:
    about = await _with_why(visit := Visit(request))
    tasks, status, folding = about["tasks"], about["status"], Folding.of(visit, about["tasks"])
    picture = await asyncio.to_thread(picture_of, with_groups_joined(folding.edges(about["edges"]), tasks))
    looks = [_edge_look(tasks, edge.parent, edge.child) for edge in picture.edges] if picture else []
    listed = [*status.get("preparations", {}).items(), *((name, tasks[name]) for name in folding.in_order(tasks))]
    rows, paging = visit.paged(listed, _ROWS)
    callbacks = [(Path("callbacks", key), entry) for key, entry in status.get("callbacks", {}).items()]
    shown: Json = {"picture": picture, "looks": looks, "folding": folding, "callbacks": callbacks}
    return await visit.page("run", rows=rows, paging=paging, **shown, **about)


@routes.get(PATH + "/gantt")
async def gantt(request: web.Request) -> web.Response:
    about = await _with_why(visit := Visit(request))
    tasks, parents = (
        about["status"].get("preparations", {}) | about["tasks"],
        with_groups_joined(about["edges"], about["tasks"]),
    )
    chart = await asyncio.to_thread(gantt_of, about["status"], tasks, parents, datetime.now(UTC))
    rows, paging = visit.paged(chart.rows if chart else [], _ROWS)
    causes = sorted({bar.cause for row in rows for bar in row.bars}, key=lambda each: (each.look != "work", each))
    return await visit.page("gantt", chart=chart, rows=rows, paging=paging, causes=causes, **about)


@routes.get(PATH + "/timeline")
async def timeline(request: web.Request) -> web.Response:
    about = await _with_why(visit := Visit(request))
    return await visit.page("timeline", **about)
