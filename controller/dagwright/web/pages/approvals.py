"""Lists the tasks and items that wait for approval."""

import asyncio

from aiohttp import web

from dagwright.engine.status.reasons import Reason
from dagwright.web.pages.lists import PAGE, listing, live_entries
from dagwright.web.visit import Visit

routes = web.RouteTableDef()


@listing(routes, "approvals")
async def approvals(visit: Visit) -> web.Response:
    entries = await asyncio.to_thread(live_entries, await visit.runs_by_phase(visit.listed, "=Running"))
    found = [
        each for each in entries if (each.get("reason"), each["phase"]) == (Reason.WAITING_FOR_APPROVAL, "Waiting")
    ]
    shown, paging = visit.paged(sorted(found, key=lambda each: each.get("startedAt", "")), PAGE)
    return await visit.page(
        "approvals", rows=shown, paging=paging, namespaces={row["run"]["namespace"] for row in shown}
    )
