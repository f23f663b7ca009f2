"""Ranks tasks by what they have used. The page has no watch, as any change of a run would make it add up again."""

from aiohttp import web

from dagwright.api.fields import Json
from dagwright.engine.cost import RANKINGS, ranked
from dagwright.remote import cost_wording
from dagwright.remote.cost import parse_since, report_of
from dagwright.remote.session import Refusal, Session
from dagwright.web.pages.lists import PAGE, listing
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
_SINCE = "30d"
_SPANS = ("1d", "7d", _SINCE, "90d")


@listing(routes, "cost")
async def cost(visit: Visit) -> web.Response:
    since, by = visit.query.get("since") or _SINCE, visit.query.get("by") or "time"
    if by not in RANKINGS:
        raise Refusal(f"by must be one of {', '.join(RANKINGS)}, not {by!r}")
    session = visit.session if visit.namespace else Session(visit.client, "", "")
    pipeline = visit.query.get("pipeline", "").strip() or None
    report = await report_of(session, parse_since(since, "since"), pipeline, everywhere=not visit.namespace)
    rows, paging = visit.paged(ranked(report.by_namespace, by), PAGE)
    chosen: Json = {"since": since, "spans": dict.fromkeys((*_SPANS, since)), "by": by, "pipeline": pipeline}
    return await visit.page("cost", report=report, rows=rows, paging=paging, wording=cost_wording, **chosen)
