"""Serves the lists of pipelines, backfills, pools and approvals, of one namespace or of all."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence

from aiohttp import web

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.path import SECTIONS, Path
from dagwright.kube.client import BACKFILLS, PIPELINES, POOLS, RUNS
from dagwright.web.formats import url
from dagwright.web.pages.lists import PAGE, listing, matches, newest_first, with_zones
from dagwright.web.visit import Visit, go_to

routes = web.RouteTableDef()
_STRIP = 12
_BY_LATEST_RUN = ("Failed", "Running", "Succeeded")
_STATES: dict[str, Callable[[Json], object]] = {
    "Scheduled": lambda row: row["Next run"],
    "Paused": lambda row: row["Paused"],
    "Invalid": lambda row: row["Ready"] == "False",
    "Failed": lambda row: row["runs"] and row["runs"][-1]["Phase"] == "Failed",
    "Succeeded": lambda row: row["runs"] and row["runs"][-1]["Phase"] == "Succeeded",
    "Running": lambda row: any(run["Phase"] in ("Running", "Queued") for run in row["runs"]),
}


@routes.get("/ns")
async def choose_namespace(request: web.Request) -> web.Response:
    return go_to(url(request.query.get("namespace", "").strip()))


def _by_date(run: Json) -> tuple[str, str]:
    return run["Date"] or run["creationTimestamp"], run["creationTimestamp"]


async def _add_runs(visit: Visit, pipelines: Sequence[Json], *, of_all: bool) -> None:
    wanted = ",".join({names.label_value(row["name"]) for row in pipelines})
    runs = defaultdict(list)
    for run in await visit.table(RUNS, labelSelector="" if of_all else f"{names.PIPELINE} in ({wanted})"):
        runs[run["namespace"], run["Pipeline"]].append(run | {"Phase": run["Phase"] or "Queued"})
    for row in pipelines:
        row["runs"] = sorted(runs[row["namespace"], row["name"]], key=_by_date)[-_STRIP:]


@listing(routes, "")
async def pipelines(visit: Visit) -> web.Response:
    everything, state = await visit.table(PIPELINES), visit.query.get("state", "")
    rows = [row for row in everything if matches(visit, row)]
    if state in _BY_LATEST_RUN and rows:
        await _add_runs(visit, rows, of_all=len(rows) > PAGE)
    shown, paging = visit.paged([row for row in rows if state not in _STATES or _STATES[state](row)], PAGE)
    if state not in _BY_LATEST_RUN and shown:
        await _add_runs(visit, shown, of_all=False)
    return await visit.page("pipelines", rows=shown, paging=paging, states=_STATES, any_at_all=bool(everything))


@listing(routes, "backfills")
async def backfills(visit: Visit) -> web.Response:
    rows, _ = await with_zones(visit, BACKFILLS)
    shown, paging = visit.paged(newest_first(rows), PAGE)
    return await visit.page("backfills", rows=shown, paging=paging)


@listing(routes, "pools")
async def pools(visit: Visit) -> web.Response:
    shown, paging = visit.paged(await visit.listed(POOLS), PAGE)
    return await visit.page("pools", rows=shown, paging=paging)


def approvals_of(run: Json) -> list[Json]:
    """Returns each task or item that is asking. They are never packed."""
    entries = ((Path(section, key), e) for section in SECTIONS for key, e in run["status"].get(section, {}).items())
    return [
        {"run": run["metadata"], "pipeline": run["spec"]["pipeline"], "task": str(path)} | entry
        for path, entry in entries
        if entry.get("reason") == Reason.WAITING_FOR_APPROVAL and entry["phase"] == "Waiting"
    ]


@listing(routes, "approvals")
async def approvals(visit: Visit) -> web.Response:
    live, found = [row for row in await visit.table(RUNS) if row["Phase"] == "Running"], []
    for start in range(0, len(live), PAGE):
        asked = (visit.client.get(RUNS, row["namespace"], row["name"]) for row in live[start : start + PAGE])
        found += [each for run in await asyncio.gather(*asked) if run for each in approvals_of(run)]
    shown, paging = visit.paged(sorted(found, key=lambda each: each.get("startedAt", "")), PAGE)
    return await visit.page("approvals", rows=shown, paging=paging)
