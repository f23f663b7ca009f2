"""Shows a Pipeline: its grid, graph, definition, durations, calendar and archived runs."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime
from typing import Any

from aiohttp import web

from dagwright import archive
from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.api.positions import END, digits_of, position_of
from dagwright.api.task import KINDS
from dagwright.authoring.writing import to_yaml
from dagwright.engine.definition.outline import Outline, is_paused
from dagwright.engine.schedule.dates import parse_end, parse_start
from dagwright.kube.client import PIPELINES, RUNS, STATES
from dagwright.remote.archived import in_archive
from dagwright.remote.edges import edges_in
from dagwright.remote.history import EVERY_TASK, Choice, Listed, page_of, run_in
from dagwright.remote.pipelines import outline_in, past_of
from dagwright.remote.runs import find_run
from dagwright.remote.session import Missing, Refusal, of_pipeline
from dagwright.remote.store import StoreAway
from dagwright.remote.wording import seconds_of
from dagwright.web import charts, formats, months
from dagwright.web.graph import picture_of, with_groups_joined
from dagwright.web.visit import Visit, go_to

routes = web.RouteTableDef()
PATH = "/ns/{namespace}/pipelines/{name}"
_GRID_RUNS = 100
_GRID_TASKS = 200
_ARCHIVED_RUNS = 100
_KIND_FIELDS = {kind.replace("_", "") for kind in KINDS}


async def _about(visit: Visit) -> dict[str, Any]:
    """Returns what every tab shows. A Pipeline that is not valid has no outline."""
    pipeline = await visit.one(PIPELINES) or await visit.session.existing(PIPELINES, visit.name)
    about = {"pipeline": pipeline, "status": pipeline["status"], "paused": is_paused(pipeline)}
    try:
        outline = await outline_in(visit.session, visit.name)
    except Refusal as refusal:
        return about | {"outline": None, "trouble": str(refusal), "spec": pipeline["spec"]}
    return about | {"outline": outline, "zone": outline.zone, "spec": outline.spec}


async def _about_history(visit: Visit) -> dict[str, Any]:
    """Does the same for the tabs that show runs, which outlive their Pipeline."""
    try:
        return await _about(visit)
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
    shown, paging = visit.paged(list(tasks), _GRID_TASKS)
    longest = max((seconds_of(status) or 0 for status in statuses), default=0)
    return await visit.page("grid", columns=columns, tasks=shown, paging=paging, longest=longest, **about, **links)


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
    about = await _about(visit := Visit(request))
    tasks = dict(_with_members(about["spec"].get("tasks", []) if about["outline"] else []))
    kinds = {name: _kind_of(task) for name, task in tasks.items()}
    edges = await asyncio.to_thread(edges_in, about["spec"]) if tasks else {}
    members = {name: {"members": [each["name"] for each in _members(task)]} for name, task in tasks.items()}
    parents = {name: [each for each in edges.get(name, ()) if each in tasks] for name in tasks}
    picture = await asyncio.to_thread(picture_of, with_groups_joined(parents, members))
    return await visit.page("pipeline_graph", picture=picture, kinds=kinds, **about)


@routes.get(PATH + "/definition")
async def definition(request: web.Request) -> web.Response:
    about = await _about(visit := Visit(request))
    files = dict(about["spec"].get("files") or {})
    for name in about["outline"].files_from if about["outline"] else ():
        files = await visit.session.config_map(name) | files
    written = {key: value for key, value in about["pipeline"]["spec"].items() if key != "files"}
    return await visit.page("definition", text=await asyncio.to_thread(to_yaml, written), files=files, **about)


@routes.get(PATH + "/durations")
async def durations(request: web.Request) -> web.Response:
    visit = Visit(request)
    task, bars = visit.query.get("task", ""), []

    def entry_in(run: Json) -> Json:
        entry: Json = tasks_in(run["status"]).get(task, {}) if task else run["status"]
        return entry

    history = _history(visit, 2 * _GRID_RUNS, task, lambda run: seconds_of(entry_in(run)) is not None)
    about, (runs, links) = await asyncio.gather(_about_history(visit), history)
    for each in runs:
        entry = entry_in(each.run)
        if (seconds := entry.get("seconds", seconds_of(entry))) is not None:
            day = formats.date(each.run["status"].get("logicalDate"), about.get("zone", UTC))
            bars.append((day, entry["phase"], seconds, formats.url(visit.namespace, "runs", each.handle)))
    chart = await asyncio.to_thread(charts.durations, bars) if bars else None
    shown: Json = {"chart": chart, "bars": bars, "task": task, "seconds": charts.in_words}
    return await visit.page("durations", tasks=await _task_names(visit, about, runs), **shown, **about, **links)


async def _task_names(visit: Visit, about: Json, runs: list[Listed]) -> list[str]:
    if about["outline"] or not runs:
        return list(about["outline"].tasks if about["outline"] else ())
    with contextlib.suppress(Refusal):
        return list(tasks_in((await find_run(visit.session, runs[-1].handle)).run["status"]))
    return []


def _month(visit: Visit, otherwise: date) -> date:
    try:
        month = date.fromisoformat(visit.query["month"] + "-01") if "month" in visit.query else otherwise.replace(day=1)
    except ValueError:
        raise Refusal("month must be written like 2025-01") from None
    return min(max(month, date(1971, 1, 1)), date(2999, 1, 1))


@routes.get(PATH + "/day")
async def runs_of_day(request: web.Request) -> web.Response:
    """Leads to a day's run, to a list if it has several, and to a backfill if none is left."""
    visit = Visit(request)
    zone, day = (await outline_in(visit.session, visit.name)).zone, visit.query.get("day", "")
    first, last = parse_start(day, ("day",), zone), parse_end(day, ("day",), zone)
    live = [run_in(row, row) for row in await visit.table(RUNS, labelSelector=of_pipeline(visit.name))]
    page = await page_of(visit.session, Choice(visit.name, (), digits_of(first), digits_of(last) + END), 1, live)
    if page.edge or page.trouble:
        return go_to(formats.url(visit.namespace, "runs", pipeline=visit.name, q=day))
    if page.runs:
        return go_to(formats.url(visit.namespace, "runs", page.runs[0].handle))
    return go_to(formats.url(visit.namespace, "pipelines", visit.name, "backfill", **{"from": day, "to": day}))


@routes.get(PATH + "/calendar")
async def calendar(request: web.Request) -> web.Response:
    about, now = await _about(visit := Visit(request)), datetime.now(UTC)
    outline: Outline | None = about["outline"]
    if outline is None or (timetable := outline.timetable) is None:
        return await visit.page("calendar", sheet=None, **about)
    await asyncio.gather(visit.one(STATES), visit.table(RUNS, labelSelector=of_pipeline(visit.name)))
    past, created = await past_of(visit.session, visit.name), about["pipeline"]["metadata"]["creationTimestamp"]
    since = timetable.start or min(datetime.fromisoformat(created), *(s.start for s in past.state.outcomes[:1]), now)
    latest = min(timetable.latest_due(now).start, timetable.end or now)
    month, count = _month(visit, latest.astimezone(timetable.zone).date()), months.months_at_once(timetable, now)
    sheet = await asyncio.to_thread(months.sheet_of, timetable, past, since, month, count, now)
    earlier, later = (visit.with_query(month=f"{months.shifted(month, by):%Y-%m}") for by in (-count, count))
    return await visit.page("calendar", sheet=sheet, earlier=earlier, later=later, **about)


@routes.get(PATH + "/archive")
async def archived(request: web.Request) -> web.Response:
    about = await _about(visit := Visit(request))
    if not archive.is_configured():
        raise Missing("no archive is set up for this dashboard")
    # Only for those whom the cluster lets list runs.
    await visit.table(RUNS, labelSelector=of_pipeline(visit.name))
    skip = min(visit.number("back") or 0, 10_000 - _ARCHIVED_RUNS)
    rows = await in_archive(lambda store: store.runs(visit.session.namespace, visit.name, skip, _ARCHIVED_RUNS))
    older = visit.with_query(back=skip + _ARCHIVED_RUNS) if len(rows) == _ARCHIVED_RUNS else None
    return await visit.page("archive", rows=rows, older=older, **about)
