"""Serves the forms that clear, mark, cancel, approve and reject, each with a preview of what it would change."""

import contextlib

from aiohttp import web

from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import PipelineRunStatus
from dagwright.engine.requests.answers import CHANGED
from dagwright.remote.entries import entry_at, path_of
from dagwright.remote.preview import preview
from dagwright.remote.requests import Unanswered, ask, request_of
from dagwright.remote.runs import run_to_change
from dagwright.remote.session import Refusal, Used
from dagwright.web.formats import url
from dagwright.web.pages import run
from dagwright.web.pages.forms import Form
from dagwright.web.pages.items import value_of_item
from dagwright.web.visit import Visit, go_to

routes = web.RouteTableDef()
_SWITCHES = ("downstream", "failed", "latest")


def _request(form: Form, action: str, found: Json, **more: object) -> Json:
    """Raises Invalid."""
    chosen: dict[str, object] = {"id": form.once, "task": form.fields.get("task"), "comment": form.comment}
    chosen |= {key: key in form.fields for key in _SWITCHES} if action == "Clear" else {}
    chosen |= {"phase": form.fields.get("phase", "Succeeded")} if action == "Mark" else {}
    return request_of(action, found, **chosen, **more)


async def _send(visit: Visit, form: Form, action: str, found: Json) -> bool:
    """Returns whether the run has taken the request. If not, the form says why."""
    if form.fields.get("uid", found["metadata"]["uid"]) != found["metadata"]["uid"]:
        form.start_again("Another run has this name now, so nothing was done. This preview is of that run.")
        return False
    try:
        await ask(visit.session, found, _request(form, action, found, previewed=form.fields.get("basis")))
    except Unanswered:
        # The run's page shows that the request waits.
        return True
    except Used:
        form.start_again("This form has been sent before, with other values. Send it again to do this as well.")
    except (Invalid, Refusal) as refusal:
        is_stale = str(refusal).endswith(CHANGED)
        form.start_again(f"Nothing was done, as {CHANGED}. This is a new one." if is_stale else str(refusal))
    return not form.faults


async def _about_task(visit: Visit, found: Json, task: str | None) -> Json:
    """Returns the entry that the form is about, and the value of its item."""
    with contextlib.suppress(Refusal):
        if task:
            status = PipelineRunStatus.model_validate(found["status"])
            at = await entry_at(visit.session, status, path_of(status, task))
            return {"entry": at.entry, "item": await value_of_item(visit.session, at)}
    return {}


@routes.route("*", run.PATH + "/{action:clear|mark|cancel|approve|reject}")
async def asking(request: web.Request) -> web.Response:
    form, action = await Form.of(visit := Visit(request), "change"), request.match_info["action"].title()
    if form.is_sent and await _send(visit, form, action, await run_to_change(visit.session, visit.name)):
        return go_to(url(visit.namespace, "runs", visit.name))
    found, previewed = await run_to_change(visit.session, visit.name), None
    if form.once in found["status"].get("requests", ()):
        # It had got through before the login ended.
        return go_to(url(visit.namespace, "runs", visit.name))
    try:
        previewed = await preview(visit.session, found, _request(form, action, found))
    except (Invalid, Refusal) as refusal:
        form.faults[""] = f"Nothing was done. {refusal}" if form.is_sent else str(refusal)
    about = await _about_task(visit, found, form.fields.get("task"))
    return await form.page("ask", run=found, action=action, preview=previewed, **about)
