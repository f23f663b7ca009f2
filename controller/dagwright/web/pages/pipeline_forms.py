"""Serves the forms that trigger, backfill, pause and resume a Pipeline."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from datetime import datetime

from aiohttp import web

from dagwright.api import names
from dagwright.api.fields import compact_json
from dagwright.api.params import Param
from dagwright.api.problems import Invalid, Problem
from dagwright.engine.definition.outline import Outline, is_paused
from dagwright.kube.client import BACKFILLS, PIPELINES, RUNS
from dagwright.remote import pipelines
from dagwright.remote.runs import stored_run
from dagwright.remote.session import Used
from dagwright.remote.store import BRIEFLY, StoreAway
from dagwright.web.formats import url
from dagwright.web.pages import pipeline
from dagwright.web.pages.forms import Form
from dagwright.web.visit import Visit, go_to

routes = web.RouteTableDef()
_PARAM = "param."
_SHOWN = 300
_CHANGED = "The Pipeline has changed since the form was shown, so nothing was done. Check it, and send it again."


def _as_typed(param: Param, value: object) -> str:
    """A browser has only one kind of line break, so a default with another would come back as if it had been edited."""
    if value is None or param.value_type != "string":
        return "" if value is None else compact_json(value)
    return re.sub(r"\r\n?", "\n", str(value))


def _params(outline: Outline, fields: Mapping[str, str]) -> dict[str, str]:
    """Returns the parameters that were changed. Raises Invalid if one that is no text was emptied."""
    declared = outline.params
    typed = {name: fields[_PARAM + name] for name in declared if _PARAM + name in fields}
    if empty := [name for name, text in typed.items() if not text.strip() and declared[name].value_type != "string"]:
        hints = {"array": "; an empty list is []", "object": "; an empty map is {}"}
        raise Invalid(
            [Problem(("spec", "params", name), f"is empty{hints.get(declared[name].value_type, '')}") for name in empty]
        )
    return {name: text for name, text in typed.items() if text != _as_typed(declared[name], declared[name].default)}


def _faults(invalid: Invalid) -> dict[str, str]:
    faults: dict[str, str] = {}
    for problem in invalid.problems:
        match problem.path:
            case ("spec", "params", name):
                faults[f"{_PARAM}{name}"] = problem.message
            case ("spec", "logicalDate" | "from" | "to" | "maxActiveRuns" | "comment" as field):
                faults[field] = problem.message
            case _:
                faults[""] = str(problem).removeprefix("spec.")
    return faults


def _basis(outline: Outline) -> str:
    """Sums up what gives a form's fields their meaning: the parameters with their defaults, and the schedule."""
    declared = {name: param.model_dump() for name, param in outline.params.items()}
    return names.digest(compact_json(declared), outline.zone, outline.timetable and outline.timetable.summary)


async def _run_made(visit: Visit, form: Form, outline: Outline) -> str | None:
    """Creates the run unless this form has already, and returns what finds it. Raises Invalid or Used."""
    day = form.fields.get("logicalDate", "").strip()
    wanted = pipelines.new_run(visit.name, outline, day, _params(outline, form.fields))
    name = pipelines.name_for(wanted, form.once)
    if not await visit.client.get(RUNS, visit.namespace, name):
        # The run may have ended and been pruned since the form was first sent.
        with contextlib.suppress(StoreAway):
            if await stored_run(visit.session, name, BRIEFLY):
                return name
        if not form.has_shown(_basis(outline)):
            return None
    await pipelines.create(visit.session, RUNS, wanted, form.comment, form.once)
    return name


@routes.route("*", pipeline.PATH + "/trigger")
async def trigger(request: web.Request) -> web.Response:
    form = await Form.of(visit := Visit(request), "trigger")
    outline = await pipelines.outline_in(visit.session, visit.name)
    if not outline.tasks:
        form.faults[""] = "It has no tasks, so it is only a base for others."
    elif form.is_sent:
        try:
            if name := await _run_made(visit, form, outline):
                return go_to(url(visit.namespace, "runs", name))
            form.start_again(_CHANGED)
        except Invalid as invalid:
            form.faults = _faults(invalid)
        except Used as used:
            form.start_again(f"Nothing was done, as {used}. Send it again for another run.")
    return await form.page("trigger", outline=outline, basis=_basis(outline), as_typed=_as_typed)


async def _backfill_in(visit: Visit, form: Form, outline: Outline) -> pipelines.NewBackfill:
    """Raises Invalid."""
    fields, limit = form.fields, form.fields.get("maxActiveRuns", "").strip()
    if limit and not (limit.isascii() and limit.isdecimal() and len(limit) < 10):
        raise Invalid([Problem(("spec", "maxActiveRuns"), "must be a whole number")])
    typed = fields.get("from", "").strip(), fields.get("to", "").strip(), fields.get("rerun", "Missing")
    given = int(limit) if limit else None, _params(outline, fields)
    return await asyncio.to_thread(pipelines.new_backfill, visit.name, outline, *typed, *given)


@routes.route("*", pipeline.PATH + "/backfill")
async def backfill(request: web.Request) -> web.Response:
    form = await Form.of(visit := Visit(request), "backfill")
    outline, basis = await pipelines.outline_in(visit.session, visit.name), ""
    dates: list[tuple[datetime, str, bool]] = []
    try:
        if "from" in form.fields or form.is_sent:
            wanted = await _backfill_in(visit, form, outline)
            dates = await asyncio.to_thread(list, wanted.dates(await pipelines.past_of(visit.session, visit.name)))
            to_run = (each for each, _, runs in dates if runs)
            basis = await asyncio.to_thread(names.digest, _basis(outline), compact_json(wanted.manifest), *to_run)
        if form.is_sent:
            name = pipelines.name_for(wanted.manifest, form.once)
            if form.has_shown(basis) or await visit.client.get(BACKFILLS, visit.namespace, name):
                await pipelines.create(visit.session, BACKFILLS, wanted.manifest, form.comment, form.once)
                return go_to(url(visit.namespace, "backfills", name))
            form.start_again("What would run has changed since the preview, so nothing was done. This is a new one.")
    except Invalid as invalid:
        form.faults = _faults(invalid)
    except Used as used:
        form.start_again(f"Nothing was done, as {used}. Send it again for another backfill.")
    shown = {"dates": dates[:_SHOWN], "total": len(dates), "would_run": sum(runs for *_, runs in dates)}
    return await form.page("backfill", outline=outline, zone=outline.zone, basis=basis, as_typed=_as_typed, **shown)


@routes.route("*", pipeline.PATH + "/{verb:pause|resume}")
async def pause(request: web.Request) -> web.Response:
    form, pauses = await Form.of(visit := Visit(request), "pause"), request.match_info["verb"] == "pause"
    found = await visit.session.existing(PIPELINES, visit.name)
    then = form.fields.get("then") or url(visit.namespace, "pipelines", visit.name)
    if form.is_sent and form.has_shown(found["metadata"]["uid"]):
        await pipelines.set_paused(visit.session, visit.name, pauses)
        return go_to(then)
    if form.is_sent:
        form.start_again(_CHANGED)
    return await form.page("pause", pipeline=found, pauses=pauses, is_paused=is_paused(found), then=then)
