"""Each action is a form that shows what would happen, and a POST of the same fields that does it."""

import asyncio
from collections.abc import Mapping
from itertools import islice

from aiohttp import web

from dagwright.api.fields import compact_json
from dagwright.api.params import Param
from dagwright.api.problems import Invalid
from dagwright.engine.definition.outline import Outline
from dagwright.kube.client import BACKFILLS, RUNS
from dagwright.remote import pipelines, requests
from dagwright.remote.runs import run_to_change
from dagwright.remote.session import Refusal
from dagwright.web.formats import url
from dagwright.web.pages import pipeline, run
from dagwright.web.pages.overview import approvals_of
from dagwright.web.visit import Visit, go_to

routes = web.RouteTableDef()
_PARAM = "param."
_SHOWN = 300
_SWITCHES = ("downstream", "failed", "latest")


async def _fields(request: web.Request) -> dict[str, str]:
    given = await request.post() if request.method == "POST" else request.query
    # A browser sends each line break of a text area as two characters.
    return {key: str(value).replace("\r\n", "\n") for key, value in given.items()}


def _as_typed(param: Param, value: object) -> str:
    return "" if value is None else str(value) if param.value_type == "string" else compact_json(value)


def _params(outline: Outline, fields: Mapping[str, str]) -> dict[str, str]:
    """Returns the parameters that were changed. An empty field counts only for a text parameter."""
    typed = {name: (param, fields.get(_PARAM + name)) for name, param in outline.params.items()}
    return {
        name: text
        for name, (param, text) in typed.items()
        if text not in (None, _as_typed(param, param.default)) and (text or param.value_type == "string")
        if text is not None
    }


def _faults(invalid: Invalid) -> dict[str, str]:
    """Returns the faults by the name of the form's field. What is about none of them has the empty name."""
    faults: dict[str, str] = {}
    for problem in invalid.problems:
        match problem.path:
            case ("spec", "params", name):
                faults[f"{_PARAM}{name}"] = problem.message
            case ("spec", "logicalDate" | "from" | "to" | "maxActiveRuns" as field):
                faults[field] = problem.message
            case _:
                faults[""] = str(problem).removeprefix("spec.")
    return faults


@routes.route("*", pipeline.PATH + "/trigger")
async def trigger(request: web.Request) -> web.Response:
    visit, fields, faults = Visit(request), await _fields(request), {}
    outline = await pipelines.outline_in(visit.session, visit.name)
    if request.method == "POST":
        day = fields.get("logicalDate", "").strip()
        try:
            wanted = pipelines.new_run(visit.name, outline, day, _params(outline, fields))
            created = await visit.client.create(RUNS, visit.session.namespace, wanted)
            return go_to(url(visit.namespace, "runs", created["metadata"]["name"]))
        except Invalid as invalid:
            faults = _faults(invalid)
    shown = {"outline": outline, "fields": fields, "faults": faults, "as_typed": _as_typed}
    return await visit.page("trigger", http_status=400 if faults else 200, **shown)


@routes.route("*", pipeline.PATH + "/backfill")
async def backfill(request: web.Request) -> web.Response:
    visit, fields, faults, dates = Visit(request), await _fields(request), {}, None
    outline, limit = await pipelines.outline_in(visit.session, visit.name), fields.get("maxActiveRuns", "").strip()
    if limit and not (limit.isascii() and limit.isdecimal() and len(limit) < 10):
        faults = {"maxActiveRuns": "must be a whole number"}
    elif "from" in fields or request.method == "POST":
        typed = fields.get("from", "").strip(), fields.get("to", "").strip(), fields.get("rerun", "Missing")
        try:
            wanted = await asyncio.to_thread(
                pipelines.new_backfill,
                visit.name,
                outline,
                *typed,
                int(limit) if limit else None,
                _params(outline, fields),
            )
            if request.method == "POST":
                await visit.client.create(BACKFILLS, visit.session.namespace, wanted.manifest)
                return go_to(url(visit.namespace, "backfills"))
            dates = await asyncio.to_thread(list, wanted.dates(await pipelines.past_of(visit.session, visit.name)))
        except Invalid as invalid:
            faults = _faults(invalid)
    shown = {"outline": outline, "zone": outline.zone, "fields": fields, "faults": faults, "as_typed": _as_typed}
    shown |= {"dates": dates and list(islice(dates, _SHOWN)), "total": len(dates or ())}
    shown |= {"would_run": sum(runs for *_, runs in dates or ())}
    return await visit.page("backfill", http_status=400 if faults else 200, **shown)


@routes.post(pipeline.PATH + "/{verb:pause|resume}")
async def pause(request: web.Request) -> web.Response:
    visit = Visit(request)
    await pipelines.set_paused(visit.session, visit.name, request.match_info["verb"] == "pause")
    return go_to((await _fields(request)).get("then", url(visit.namespace, "pipelines", visit.name)))


@routes.post("/ns/{namespace}/backfills/{name}/cancel")
async def cancel_backfill(request: web.Request) -> web.Response:
    visit = Visit(request)
    await pipelines.cancel_backfill(visit.session, visit.name)
    return go_to(url(visit.namespace, "backfills"))


@routes.route("*", run.PATH + "/{action:clear|mark|cancel|approve|reject}")
async def ask(request: web.Request) -> web.Response:
    visit, fields, action = Visit(request), await _fields(request), request.match_info["action"].title()
    found, effects, problems = await run_to_change(visit.session, visit.name), None, []
    chosen: dict[str, object] = {key: fields.get(key) for key in ("task", "comment")}
    chosen |= {key: key in fields for key in _SWITCHES} if action == "Clear" else {}
    chosen |= {"phase": fields.get("phase", "Succeeded")} if action == "Mark" else {}
    try:
        written = requests.request_of(action, found, **chosen)
        if request.method == "POST":
            if fields.get("uid", found["metadata"]["uid"]) != found["metadata"]["uid"]:
                raise Refusal("another run has this name now; look at it first")
            await requests.ask(visit.session, found, written)
            return go_to(url(visit.namespace, "runs", visit.name))
        if action in ("Clear", "Mark"):
            effects = await requests.preview(visit.session, found, written)
        elif action != "Cancel":
            await requests.preview(visit.session, found, written)
    except (Invalid, Refusal) as refusal:
        problems = [str(refusal)]
    asked = next((each for each in approvals_of(found) if each["task"] == fields.get("task")), {})
    shown = {
        "question": asked.get("message", ""),
        "run": found,
        "action": action,
        "fields": fields,
        "effects": effects,
        "problems": problems,
    }
    return await visit.page("ask", http_status=400 if problems else 200, **shown)
