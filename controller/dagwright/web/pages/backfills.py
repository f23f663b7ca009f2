"""Lists backfills, shows one, and cancels it."""

from aiohttp import web

from dagwright.api.fields import Json
from dagwright.engine.requests.restore import is_restored
from dagwright.kube.client import BACKFILLS
from dagwright.remote.pipelines import cancel_backfill
from dagwright.web.formats import url
from dagwright.web.pages.forms import Form
from dagwright.web.pages.lists import PAGE, listing, newest_first, with_zones
from dagwright.web.visit import Visit, go_to

routes = web.RouteTableDef()
PATH = "/ns/{namespace}/backfills/{name}"


@listing(routes, "backfills")
async def backfills(visit: Visit) -> web.Response:
    rows, _ = await with_zones(visit, BACKFILLS)
    shown, paging = visit.paged(newest_first(rows), PAGE)
    # Nothing vouches for the name in a copy from a backup.
    shown = [row | {"By": None} if is_restored({"metadata": row}) else row for row in shown]
    return await visit.page("backfills", rows=shown, paging=paging, namespaces={row["namespace"] for row in shown})


def _acts(backfill: Json) -> list[Json]:
    spec, created_at = backfill["spec"], backfill["metadata"]["creationTimestamp"]
    if is_restored(backfill):
        return [{"action": "Trigger", "at": created_at, "answer": "restored or copied"}]
    started = {"action": "Trigger", "at": created_at, "answer": "triggered"}
    acts = [started | {"by": spec.get("by"), "comment": spec.get("comment")}]
    if spec.get("cancel"):
        cancelled = {"action": "Cancel", "id": "cancel", "at": backfill["status"].get("cancelledAt")}
        acts.append(
            cancelled | {"answer": "cancelled", "by": spec.get("cancelledBy"), "comment": spec.get("cancelComment")}
        )
    return acts


@routes.get(PATH)
async def one(request: web.Request) -> web.Response:
    visit = Visit(request)
    found = await visit.one(BACKFILLS) or await visit.session.existing(BACKFILLS, visit.name)
    return await visit.page("one_backfill", backfill=found, acts=_acts(found))


@routes.route("*", PATH + "/cancel")
async def cancel(request: web.Request) -> web.Response:
    form = await Form.of(visit := Visit(request), "cancel_backfill")
    found = await visit.session.existing(BACKFILLS, visit.name)
    if form.is_sent and form.has_shown(found["metadata"]["uid"]):
        await cancel_backfill(visit.session, found, form.comment)
        return go_to(url(visit.namespace, "backfills", visit.name))
    if form.is_sent:
        form.start_again("Another backfill has this name now, so nothing was done. This is that one.")
    return await form.page("one_backfill", backfill=found, acts=_acts(found))
