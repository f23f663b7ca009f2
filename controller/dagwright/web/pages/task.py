"""Shows any path of a run: its attempts, items, log, output, rendered fields and events."""

import asyncio
import contextlib
from typing import Any

from aiohttp import web

from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import FINAL, PipelineRunStatus, TaskStatus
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
from dagwright.kube.client import EVENTS, RUNS, ApiError
from dagwright.remote.attempts import Wanted, pod_name, pods_of_item, wanted_entry
from dagwright.remote.entries import Found, with_stored
from dagwright.remote.runs import stored_run
from dagwright.remote.session import Missing, Refusal, advice
from dagwright.remote.spans import attempts_of, second_at
from dagwright.remote.store import BRIEFLY, StoreAway
from dagwright.runner.protocol import TaskError
from dagwright.web.formats import sentence
from dagwright.web.pages import run
from dagwright.web.pages.items import about_items, value_of_item
from dagwright.web.pages.logs import about_log, wanted_in
from dagwright.web.pages.output import about_output
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
_TABS = ("log", "output", "rendered", "events")


async def _attempts(visit: Visit, about: Json, found: Found) -> dict[int, Json]:
    """An item forgets its attempts when it ends, so those are found by their pods and logs."""
    attempts, entry = attempts_of(found.entry.to_json()), found.entry
    if found.path.indexes and not (entry.for_each or entry.members) and len(attempts) < max(entry.attempt, 1):
        with contextlib.suppress(StoreAway):
            pods = await pods_of_item(visit.session, about["run"], found.path)
            known: dict[int, Json] = {number: {"pod": pod} for number, pod in pods.items()}
            if pods and not attempts and entry.phase in FINAL:
                known[max(pods)] |= {"phase": entry.phase, "message": entry.message}
            attempts = dict(sorted((known | attempts).items()))
    return attempts


def _check_definition(about: Json, attempt: Json) -> None:
    began = second_at(attempt, "openedAt") or second_at(attempt, "startedAt")
    moves = (second_at(act, "at") or 0 for act in about["status"].get("timeline", ()) if act.get("latest"))
    if began and any(began < int(moment) for moment in moves):
        raise Refusal("this attempt ran under an earlier definition, which a clear has since replaced")


async def _rendered(visit: Visit, about: Json, found: Found, number: int, attempt: Json) -> str:
    """Renders the task again, and refuses if what the attempt was made from is no longer there."""
    if not about["pinned"]:
        raise Refusal("the pinned definition is gone, or not for you to read")
    _check_definition(about, attempt)
    revision = await asyncio.to_thread(read_revision, about["pinned"])
    if (instance := instance_at(revision.definition, found.path)) is None:
        raise Refusal("the pinned definition no longer has it")
    identity = RunIdentity.of(about["run"], str(visit.request.url.with_path(visit.request.path.removesuffix("/task"))))
    status = PipelineRunStatus.model_validate(about["status"])
    entry = changed(found.entry, attempt=number, pod=attempt.get("pod", found.entry.pod))

    def entries(path: Path) -> TaskStatus | None:
        return entry if path == found.path else found.get(path)

    def render(stored: Stored) -> Task:
        view, read = RunView(identity, revision, status, stored, entries=entries), attempt.get("inputs", {})
        if instance.is_for_each:
            return instance.task
        for name, node in instance.node.reads.items() if attempt and not instance.is_callback else ():
            version, source = view.input_version(instance, node), found.get(instance.near(node).path)
            if name in read and read[name] != version:
                raise Refusal(f"this attempt read an output of {name} that a clear has since replaced")
            if name not in read and source and any(each.phase == "Succeeded" for each in source.history):
                raise Refusal(f"{name} has given several outputs, and which this item read is not on record")
        return view.rendered(instance)

    return to_yaml((await with_stored(visit.session, render)).model_dump(by_alias=True, exclude_defaults=True))


async def _events(visit: Visit, about: Json, wanted: Wanted) -> list[Json]:
    pod = await pod_name(visit.session, about["run"], wanted)
    listed = visit.client.list(EVENTS, visit.namespace, fieldSelector=f"involvedObject.name={pod}")
    return sorted([event async for event in listed], key=lambda event: int(event["metadata"]["resourceVersion"]))


async def _tab(visit: Visit, tab: str, about: Json, found: Found, attempts: dict[int, Json]) -> dict[str, Any]:
    entry, wanted = found.entry, wanted_in(visit)
    latest = max([entry.attempt, *attempts])
    try:
        if tab == "output" and wanted.attempt not in (None, latest):
            raise Refusal(f"only the output of the latest attempt is kept, which is attempt {latest}")
        if tab == "output":
            return await about_output(visit, about["run"], found)
        if tab == "rendered":
            number = wanted.attempt or (latest + 1 if entry.cleared else latest) or 1
            return {"rendered": await _rendered(visit, about, found, number, attempts.get(number, {}))}
        if entry.for_each or entry.members:
            return {"absent": "Choose an item." if entry.for_each else "Choose a task."}
        has_had_a_pod = entry.pod or any(each.pod for each in entry.history)
        if not (found.path.indexes or has_had_a_pod or entry.reason == Reason.PREPARATION_FAILED):
            return {"absent": "It has had no pod." if entry.phase in FINAL else "It has had no pod yet."}
        if tab == "events":
            return {"events": await _events(visit, about, wanted)}
        return await about_log(visit, about["run"], wanted, entry)
    except (Invalid, Refusal, TaskError, ApiError) as error:
        if isinstance(error, ApiError) and error.code == 401:
            raise
        if isinstance(error, Missing) and tab == "log" and not attempts:
            return {"absent": "It has had no pod, or its log is gone."}
        return {"absent": sentence(advice(error) if isinstance(error, ApiError) else str(error))}


async def _has_child(visit: Visit, entry: TaskStatus) -> bool:
    """An entry has its child's name before that run exists, and also if it could never be made."""
    with contextlib.suppress(StoreAway):
        if name := entry.child:
            return bool(
                await visit.client.get(RUNS, visit.namespace, name) or await stored_run(visit.session, name, BRIEFLY)
            )
    return False


@routes.get(run.PATH + "/task")
async def task(request: web.Request) -> web.Response:
    visit = Visit(request)
    about, wanted = await run.about_run(visit), wanted_in(visit)
    if not (about["tasks"] or about["status"].get("finishedAt") or wanted.callback):
        return await visit.page("unstarted_task", path=wanted.task, **about)
    tab = visit.query["tab"] if visit.query.get("tab") in _TABS else "log"
    found = await wanted_entry(visit.session, about["run"], wanted)
    attempts = await _attempts(visit, about, found)
    shown: Json = {"wanted": wanted, "path": str(found.path), "entry": found.entry.to_json(), "tab": tab, "tabs": _TABS}
    shown |= {"attempts": attempts, "members": [(str(path), each.to_json()) for path, each in found.members()]}
    shown |= {"item": await value_of_item(visit.session, found), "has_child": await _has_child(visit, found.entry)}
    shown |= {"whole": found.path.indexes and str(found.path).rpartition("[")[0]} | await about_items(visit, found)
    return await visit.page("task", **about, **shown, **await _tab(visit, tab, about, found, attempts))
