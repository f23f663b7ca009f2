"""Shows a Pipeline: its grid, graph, definition, durations, calendar and archived runs."""

import asyncio
from collections.abc import Iterator
from datetime import UTC, date, datetime, tzinfo
from typing import Any

from aiohttp import web

from dagwright import archive
from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.api.task import KINDS
from dagwright.authoring.writing import to_yaml
from dagwright.engine.definition.outline import Outline, is_paused
from dagwright.kube.client import PIPELINES, RUNS, STATES
from dagwright.remote.archived import in_archive
from dagwright.remote.edges import edges_in
from dagwright.remote.pipelines import outline_in, past_of
from dagwright.remote.session import Missing, Refusal, of_pipeline
from dagwright.remote.wording import seconds_of
from dagwright.web import charts, formats, months
from dagwright.web.graph import picture_of, with_groups_joined
from dagwright.web.visit import Visit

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


async def _runs(visit: Visit) -> list[Json]:
    def order(run: Json) -> tuple[str, str]:
        return run["status"].get("logicalDate", created := run["metadata"]["creationTimestamp"]), created

    return sorted(await visit.listed(RUNS, labelSelector=of_pipeline(visit.name)), key=order)


@routes.get(PATH)
async def grid(request: web.Request) -> web.Response:
    visit = Visit(request)
    about, every_run = await asyncio.gather(_about(visit), _runs(visit))
    end = max(0, len(every_run) - (visit.number("back") or 0))
    runs = every_run[max(0, end - _GRID_RUNS) : end]
    columns = [(run["metadata"]["name"], run["status"], tasks_in(run["status"])) for run in runs]
    # Tasks that the Pipeline no longer has come last.
    tasks = dict.fromkeys(about["outline"].tasks if about["outline"] else ())
    for *_, of_run in reversed(columns):
        tasks |= dict.fromkeys(of_run)
    shown, paging = visit.paged(list(tasks), _GRID_TASKS)
    back = len(every_run) - end
    older = visit.with_query(back=back + _GRID_RUNS) if end > _GRID_RUNS else None
    newer = visit.with_query(back=max(0, back - _GRID_RUNS)) if back else None
    longest = max((seconds_of(run["status"]) or 0 for run in runs), default=0)
    about |= {"older": older, "newer": newer, "longest": longest}
    return await visit.page("grid", columns=columns, tasks=shown, paging=paging, **about)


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
    (about, runs), task, bars = await asyncio.gather(_about(visit), _runs(visit)), visit.query.get("task"), []
    for run in runs:
        entry = tasks_in(run["status"]).get(task, {}) if task else run["status"]
        if (seconds := seconds_of(entry)) is not None:
            day = formats.date(run["status"]["logicalDate"], about.get("zone", UTC))
            link = formats.url(visit.namespace, "runs", run["metadata"]["name"])
            bars.append((day, entry["phase"], seconds, link))
    bars = bars[-2 * _GRID_RUNS :]
    chart = await asyncio.to_thread(charts.durations, bars) if bars else None
    return await visit.page("durations", chart=chart, bars=bars, task=task, seconds=charts.in_words, **about)


def _month(visit: Visit, otherwise: date) -> date:
    try:
        month = date.fromisoformat(visit.query["month"] + "-01") if "month" in visit.query else otherwise.replace(day=1)
    except ValueError:
        raise Refusal("month must be written like 2025-01") from None
    return min(max(month, date(1971, 1, 1)), date(2999, 1, 1))


def _links_by_day(visit: Visit, runs: list[Json], zone: tzinfo) -> dict[date, str]:
    """Links each day to its run, or to a list if it has several."""
    links: dict[date, str] = {}
    for run in (run for run in runs if run["Date"]):
        day = datetime.fromisoformat(run["Date"]).astimezone(zone).date()
        several = formats.url(visit.namespace, "runs", q=f"{of_pipeline(visit.name)} {day}")
        links[day] = several if day in links else formats.url(visit.namespace, "runs", run["name"])
    return links


@routes.get(PATH + "/calendar")
async def calendar(request: web.Request) -> web.Response:
    about, now = await _about(visit := Visit(request)), datetime.now(UTC)
    outline: Outline | None = about["outline"]
    if outline is None or (timetable := outline.timetable) is None:
        return await visit.page("calendar", sheet=None, **about)
    _, runs = await asyncio.gather(visit.one(STATES), visit.table(RUNS, labelSelector=of_pipeline(visit.name)))
    past, created = await past_of(visit.session, visit.name), about["pipeline"]["metadata"]["creationTimestamp"]
    since = timetable.start or min(datetime.fromisoformat(created), *(s.start for s in past.state.outcomes[:1]), now)
    latest = min(timetable.latest_due(now).start, timetable.end or now)
    month, count = _month(visit, latest.astimezone(timetable.zone).date()), months.months_at_once(timetable, now)
    sheet = await asyncio.to_thread(months.sheet_of, timetable, past, since, month, count, now)
    earlier, later = (visit.with_query(month=f"{months.shifted(month, by):%Y-%m}") for by in (-count, count))
    links = _links_by_day(visit, runs, timetable.zone)
    return await visit.page("calendar", sheet=sheet, links=links, earlier=earlier, later=later, **about)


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
