"""Shows a Pipeline: its grid, graph, definition, durations and archived runs."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from datetime import UTC
from typing import Any

from aiohttp import web

from dagwright import archive
from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.api.positions import END, position_of
from dagwright.api.task import KINDS
from dagwright.authoring.writing import to_yaml
from dagwright.engine.definition.outline import is_paused
from dagwright.engine.schedule.backfill import Past
from dagwright.kube.client import PIPELINES, RUNS, STATES
from dagwright.remote import spans
from dagwright.remote.archived import in_archive
from dagwright.remote.edges import edges_in
from dagwright.remote.history import EVERY_TASK, Choice, Listed, page_of
from dagwright.remote.pipelines import outline_in, past_of
from dagwright.remote.runs import find_run
from dagwright.remote.session import Missing, Refusal, of_pipeline
from dagwright.remote.store import StoreAway
from dagwright.web import charts, formats
from dagwright.web.causes import cause_of
from dagwright.web.folding import Folding
from dagwright.web.graph import picture_of, with_groups_joined
from dagwright.web.months import still_passed_over
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
PATH = "/ns/{namespace}/pipelines/{name}"
_GRID_RUNS = 100
_GRID_TASKS = 200
_ARCHIVED_RUNS = 100
_KIND_FIELDS = {kind.replace("_", "") for kind in KINDS}


async def watched_past(visit: Visit) -> Past:
    """The watches come first, so that no change falls between them and what is read."""
    await asyncio.gather(visit.one(STATES), visit.table(RUNS, labelSelector=of_pipeline(visit.name)))
    return await past_of(visit.session, visit.name)


async def about_pipeline(visit: Visit) -> dict[str, Any]:
    """Returns what every tab shows. A Pipeline that is not valid has no outline."""
    pipeline = await visit.one(PIPELINES) or await visit.session.existing(PIPELINES, visit.name)
    about = {"pipeline": pipeline, "status": pipeline["status"], "paused": is_paused(pipeline)}
    try:
        outline = await outline_in(visit.session, visit.name)
    except Refusal as refusal:
        return about | {"outline": None, "trouble": str(refusal), "spec": pipeline["spec"]}
    if (count := pipeline["status"].get("passedOver")) and outline.timetable:
        past = await watched_past(visit)
        about["passed_over"] = await asyncio.to_thread(still_passed_over, outline.timetable, past, count)
    return about | {"outline": outline, "zone": outline.zone, "spec": outline.spec}


async def _about_history(visit: Visit) -> dict[str, Any]:
    """Does the same for the tabs that show runs, which outlive their Pipeline."""
    try:
        return await about_pipeline(visit)
    except Missing as missing:
        live = await visit.listed(RUNS, labelSelector=of_pipeline(visit.name))
        page = await page_of(visit.session, Choice(visit.name), 1, live)
        if page.trouble and not page.runs:
            raise StoreAway(f"{missing}, and {page.trouble}") from None
        if not page.runs:
            raise
    return {"pipeline": None, "status": {}, "outline": None, "spec": {}}


async def _history(
    visit: Visit, count: int, task: str, is_shown: Callable[[Json], bool] = bool
) -> tuple[list[Listed], dict[str, Any]]:
    """Returns the page of runs that the address asks for, and what leads to the others."""
    live = await visit.listed(RUNS, labelSelector=of_pipeline(visit.name))
    after, before = visit.query.get("after", ""), visit.query.get("before", END)
    choice, shown = Choice(visit.name, after=after, before=before), list(filter(is_shown, live))
    page = await page_of(visit.session, choice, count, shown, hidden=live, earliest=bool(after), task=task)
    ends = [position_of(each.run) for each in page.runs] or [after or before]
    older, newer = (ends[0], page.edge) if after else (page.edge, before != END and ends[-1])
    links = {
        "older": older and visit.with_query(before=older, after=None),
        "newer": newer and visit.with_query(after=newer, before=None),
    }
    return page.runs, links | {"missing": page.trouble}


@routes.get(PATH)
async def grid(request: web.Request) -> web.Response:
    visit = Visit(request)
    about, (runs, links) = await asyncio.gather(_about_history(visit), _history(visit, _GRID_RUNS, EVERY_TASK))
    statuses = [each.run["status"] for each in runs]
    columns = [
        (each.handle, each.run["metadata"]["name"], status, tasks_in(status))
        for each, status in zip(runs, statuses, strict=True)
    ]
    # Tasks that the Pipeline no longer has come last.
    tasks = dict.fromkeys(about["outline"].tasks if about["outline"] else ())
    for *_, of_run in reversed(columns):
        tasks |= dict.fromkeys(of_run)
    folding = Folding.of(visit, tasks)
    shown, paging = visit.paged(folding.in_order(tasks), _GRID_TASKS)
    longest = max((spans.seconds_of_run(status) or 0 for status in statuses), default=0)
    values: Json = {"columns": columns, "tasks": shown, "paging": paging, "longest": longest, "folding": folding}
    return await visit.page("grid", **values, **about, **links)


def _members(task: Json) -> list[Json]:
    return (task.get("group") or {}).get("tasks") or []


def _with_members(tasks: list[Json], prefix: str = "") -> Iterator[tuple[str, Json]]:
    for task in tasks:
        yield prefix + task["name"], task
        yield from _with_members(_members(task), f"{prefix}{task['name']}.")


def _kind_of(task: Json) -> str:
    return next((key for key in task if key.lower() in _KIND_FIELDS), str(task.get("extends", "")))


@routes.get(PATH + "/graph")
async def graph(request: web.Request) -> web.Response:
    about = await about_pipeline(visit := Visit(request))
    tasks = dict(_with_members(about["spec"].get("tasks", []) if about["outline"] else []))
    kinds = {name: _kind_of(task) for name, task in tasks.items()}
    edges = await asyncio.to_thread(edges_in, about["spec"]) if tasks else {}
    members = {name: {"members": [each["name"] for each in _members(task)]} for name, task in tasks.items()}
    parents = {name: [each for each in edges.get(name, ()) if each in tasks] for name in tasks}
    folding = Folding.of(visit, tasks)
    picture = await asyncio.to_thread(picture_of, with_groups_joined(folding.edges(parents), members))
    return await visit.page("pipeline_graph", picture=picture, kinds=kinds, folding=folding, **about)


@routes.get(PATH + "/definition")
async def definition(request: web.Request) -> web.Response:
    about = await about_pipeline(visit := Visit(request))
    files = dict(about["spec"].get("files") or {})
    for name in about["outline"].files_from if about["outline"] else ():
        files = await visit.session.config_map(name) | files
    written = {key: value for key, value in about["pipeline"]["spec"].items() if key != "files"}
    return await visit.page("definition", text=await asyncio.to_thread(to_yaml, written), files=files, **about)


def _seconds_by_kind(run: Json, task: str) -> dict[str, float]:
    if not task:
        return spans.run_seconds_by_kind(run["status"])
    entry = tasks_in(run["status"]).get(task, {})
    if "seconds" not in entry:
        return spans.seconds_by_kind(entry)
    # This is the summary of a stored run.
    return dict(entry.get("byKind", {} if entry["seconds"] is None else {spans.WORK: entry["seconds"]}))


@routes.get(PATH + "/durations")
async def durations(request: web.Request) -> web.Response:
    visit = Visit(request)
    task, bars = visit.query.get("task", ""), []
    history = _history(visit, 2 * _GRID_RUNS, task, lambda run: bool(_seconds_by_kind(run, task)))
    about, (runs, links) = await asyncio.gather(_about_history(visit), history)
    for each in runs:
        if by_kind := _seconds_by_kind(each.run, task):
            status, link = each.run["status"], formats.url(visit.namespace, "runs", each.handle, "gantt")
            day = formats.date(status.get("logicalDate"), about.get("zone", UTC)) or each.run["metadata"]["name"]
            bars.append(charts.Duration(day, (tasks_in(status)[task] if task else status)["phase"], link, by_kind))
    chart = await asyncio.to_thread(charts.durations, bars) if bars else None
    shown: Json = {"chart": chart, "bars": bars, "task": task, "kinds": {k: cause_of(k) for k in charts.kinds_in(bars)}}
    return await visit.page("durations", tasks=await _task_names(visit, about, runs), **shown, **about, **links)


async def _task_names(visit: Visit, about: Json, runs: list[Listed]) -> list[str]:
    if about["outline"] or not runs:
        return list(about["outline"].tasks if about["outline"] else ())
    with contextlib.suppress(Refusal):
        return list(tasks_in((await find_run(visit.session, runs[-1].handle)).run["status"]))
    return []


@routes.get(PATH + "/archive")
async def archived(request: web.Request) -> web.Response:
    about = await about_pipeline(visit := Visit(request))
    if not archive.is_configured():
        raise Missing("no archive is set up for this dashboard")
    # Only for those whom the cluster lets list runs.
    await visit.table(RUNS, labelSelector=of_pipeline(visit.name))
    skip = min(visit.number("back") or 0, 10_000 - _ARCHIVED_RUNS)
    rows = await in_archive(lambda store: store.runs(visit.session.namespace, visit.name, skip, _ARCHIVED_RUNS))
    older = visit.with_query(back=skip + _ARCHIVED_RUNS) if len(rows) == _ARCHIVED_RUNS else None
    return await visit.page("archive", rows=rows, older=older, **about)
