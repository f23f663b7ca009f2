"""Shows how each interval of a Pipeline's schedule went, and leads from a day to its runs."""

import asyncio
from datetime import UTC, date, datetime
from typing import Any

from aiohttp import web

from dagwright.api.positions import END, digits_of
from dagwright.engine.definition.outline import Outline
from dagwright.engine.schedule.dates import parse_end, parse_start
from dagwright.kube.client import RUNS
from dagwright.remote.history import Choice, page_of, run_in
from dagwright.remote.pipelines import outline_in
from dagwright.remote.session import Refusal, of_pipeline
from dagwright.web import formats, months
from dagwright.web.pages.pipeline import PATH, about_pipeline, watched_past
from dagwright.web.viewer import RIGHTS
from dagwright.web.visit import Visit, go_to

routes = web.RouteTableDef()


def month_in(visit: Visit, otherwise: date) -> date:
    try:
        month = date.fromisoformat(visit.query["month"] + "-01") if "month" in visit.query else otherwise.replace(day=1)
    except ValueError:
        raise Refusal("month must be written like 2025-01") from None
    return min(max(month, date(1971, 1, 1)), date(2999, 1, 1))


def months_around(visit: Visit, month: date, count: int) -> dict[str, Any]:
    """Returns the links to the months before and after those that are shown."""
    steps = {"earlier": -count, "later": count}
    return {word: visit.with_query(month=f"{months.shifted(month, by):%Y-%m}") for word, by in steps.items()}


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
    if not await visit.viewer.may(RIGHTS["backfill"], visit.namespace):
        return go_to(formats.url(visit.namespace, "runs", pipeline=visit.name, q=day))
    return go_to(formats.url(visit.namespace, "pipelines", visit.name, "backfill", **{"from": day, "to": day}))


@routes.get(PATH + "/calendar")
async def calendar(request: web.Request) -> web.Response:
    about, now = await about_pipeline(visit := Visit(request)), datetime.now(UTC)
    outline: Outline | None = about["outline"]
    if outline is None or (timetable := outline.timetable) is None:
        return await visit.page("calendar", sheet=None, **about)
    past, created = await watched_past(visit), about["pipeline"]["metadata"]["creationTimestamp"]
    since = timetable.start or min(datetime.fromisoformat(created), *(s.start for s in past.state.outcomes[:1]), now)
    latest = min(timetable.latest_due(now).start, timetable.end or now)
    month, count = month_in(visit, latest.astimezone(timetable.zone).date()), months.months_at_once(timetable, now)
    sheet = await asyncio.to_thread(months.sheet_of, timetable, past, since, month, count, now)
    whole = {"from": since.isoformat(), "to": latest.isoformat()} if since <= latest else None
    return await visit.page("calendar", sheet=sheet, whole=whole, **months_around(visit, month, count), **about)
