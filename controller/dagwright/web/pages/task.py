"""Shows any path of a run: its attempts, items, log, output, rendered fields and events."""

import asyncio
import contextlib
from dataclasses import replace
from typing import Any

from aiohttp import web

from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import PipelineRunStatus, TaskStatus
from dagwright.api.task import Task
from dagwright.authoring.writing import to_yaml
from dagwright.engine.definition.revision import read_revision
from dagwright.engine.run.view import RunView
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.instance import instance_at
from dagwright.engine.task.outputs import Stored
from dagwright.engine.task.path import Path
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.kube.client import EVENTS, ApiError
from dagwright.kube.patience import Patience
from dagwright.remote.attempts import Wanted, pod_name, wanted_entry
from dagwright.remote.entries import Found, item_phases, with_stored
from dagwright.remote.logs import open_log
from dagwright.remote.session import Refusal, advice
from dagwright.runner.protocol import TaskError
from dagwright.web import log_views
from dagwright.web.pages import run
from dagwright.web.pages.output import about_output
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
PATH = run.PATH + "/task"
_ITEMS = 300
_TABS = ("log", "output", "rendered", "events")


def _wanted(visit: Visit) -> Wanted:
    attempt, index, firing = map(visit.number, ("attempt", "index", "firing"))
    return Wanted(visit.name, visit.query.get("task", ""), attempt, index, visit.query.get("callback"), firing)


async def _rendered(visit: Visit, about: Json, found: Found, attempt: int) -> str:
    if not about["pinned"]:
        raise Refusal("the pinned definition is gone, or not for you to read")
    revision = await asyncio.to_thread(read_revision, about["pinned"])
    if (instance := instance_at(revision.definition, found.path)) is None:
        raise Refusal("the pinned definition no longer has it")
    identity = RunIdentity.of(about["run"], str(visit.request.url.with_path(visit.request.path.removesuffix("/task"))))
    status, entry = PipelineRunStatus.model_validate(about["status"]), changed(found.entry, attempt=attempt)

    def entries(path: Path) -> TaskStatus | None:
        return entry if path == found.path else found.get(path)

    def render(stored: Stored) -> Task:
        view = RunView(identity, revision, status, stored, entries=entries)
        return instance.task if instance.is_for_each else view.rendered(instance)

    return to_yaml((await with_stored(visit.session, render)).model_dump(by_alias=True, exclude_defaults=True))


async def _events(visit: Visit, about: Json, wanted: Wanted) -> list[Json]:
    pod = await pod_name(visit.session, about["run"], wanted)
    listed = visit.client.list(EVENTS, visit.namespace, fieldSelector=f"involvedObject.name={pod}")
    return sorted([event async for event in listed], key=lambda event: int(event["metadata"]["resourceVersion"]))


async def _log(visit: Visit, about: Json, wanted: Wanted, entry: Json) -> dict[str, Any]:
    if needle := visit.query.get("q"):
        log = await open_log(visit.session, about["run"], wanted)
        return {"notes": log.notes, "found": await log_views.search(log, needle)}
    if line := visit.number("line"):
        log = await open_log(visit.session, about["run"], wanted)
        return {"notes": log.notes, "around": await log_views.around(log, line)}
    if entry.get("phase") == "Running" and wanted.attempt in (None, entry.get("attempt")):
        return {"streaming": entry["pod"]}
    log = await open_log(visit.session, about["run"], wanted, tail=log_views.LINES)
    return {"notes": log.notes, "tail": await log_views.tail(log)}


async def _tab(visit: Visit, tab: str, about: Json, wanted: Wanted, found: Found) -> dict[str, Any]:
    entry = found.entry
    try:
        if tab == "output":
            return await about_output(visit, found)
        if tab == "rendered":
            return {"rendered": await _rendered(visit, about, found, wanted.attempt or entry.attempt or 1)}
        if entry.for_each or entry.members:
            return {"absent": "Choose an item." if entry.for_each else "Choose a task."}
        has_had_a_pod = entry.pod or any(each.pod for each in entry.history)
        if not (found.path.indexes or has_had_a_pod or entry.reason == Reason.PREPARATION_FAILED):
            return {"absent": "It has had no pod."}
        if tab == "events":
            return {"events": await _events(visit, about, wanted)}
        return await _log(visit, about, wanted, entry.to_json())
    except (Invalid, Refusal, TaskError, ApiError) as error:
        told = advice(error) if isinstance(error, ApiError) else str(error)
        return {"absent": f"{told[:1].upper()}{told[1:]}."}


@routes.get(PATH)
async def task(request: web.Request) -> web.Response:
    visit = Visit(request)
    about, wanted = await run.about_run(visit), _wanted(visit)
    tab = visit.query["tab"] if visit.query.get("tab") in _TABS else "log"
    found = await wanted_entry(visit.session, about["run"], wanted)
    whole = (
        found if wanted.index is None else await wanted_entry(visit.session, about["run"], replace(wanted, index=None))
    )
    entry, phases = found.entry.to_json(), item_phases(whole)
    chosen = [(position, phase) for position, phase in enumerate(phases) if visit.query.get("only", phase) == phase]
    items, paging = visit.paged(chosen, _ITEMS)
    # An attempt that waits for its retry is already in the history.
    attempts = {each["attempt"]: each for each in (entry, *entry.get("history", ())) if each.get("attempt")}
    shown: Json = {"wanted": wanted, "path": str(found.path), "entry": entry, "tab": tab, "tabs": _TABS, "items": items}
    shown |= {"paging": paging, "item_phases": sorted(set(phases)), "attempts": dict(sorted(attempts.items()))}
    shown |= {"item_count": len(phases), "members": [(str(path), each.to_json()) for path, each in found.members()]}
    return await visit.page("task", **about, **shown, **await _tab(visit, tab, about, wanted, found))


@routes.get(PATH + "/log")
async def whole_log(request: web.Request) -> web.StreamResponse:
    """Sends all of the log as a file, or with `follow` its end as it grows."""
    visit, follow = Visit(request), "follow" in request.query
    about = await run.about_run(visit)
    session = visit.session
    if follow:
        # The page says itself when the cluster is away.
        session = replace(session, client=session.client.with_patience(Patience(tell=lambda _: None)))
    log = await open_log(session, about["run"], _wanted(visit), tail=log_views.LINES * follow or None, follow=follow)
    disposition = "inline" if follow else 'attachment; filename="task.log"'
    headers = {
        "Content-Type": "text/plain; charset=utf-8",
        "Content-Disposition": disposition,
        "X-Accel-Buffering": "no",
    }
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    with contextlib.suppress(ConnectionError):
        try:
            async for piece in (text.encode() async for text in log_views.paced(log)) if follow else log.pieces:
                await response.write(piece)
            for note in log.notes:
                await response.write(f"\n[{note}]\n".encode())
        except (ApiError, Refusal) as error:
            await response.write(f"\n[{error}]\n".encode())
    return response
