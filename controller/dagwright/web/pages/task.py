"""A task of a run: its attempts, items, log, output, rendered fields and events."""

import asyncio
import contextlib
from typing import Any, cast

from aiohttp import web

from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import Invalid
from dagwright.api.run import PipelineRunStatus, TaskStatus
from dagwright.authoring.writing import to_yaml
from dagwright.engine import ranges
from dagwright.engine.agenda import Agenda
from dagwright.engine.definition.revision import read_revision
from dagwright.engine.run.facts import Facts, World
from dagwright.engine.scopes import Scopes, reads_of
from dagwright.engine.task.outputs import OUTPUT_KEY, Outputs, output_of, places_of
from dagwright.engine.task.path import Instance
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.kube.client import EVENTS, ApiError
from dagwright.remote.logs import Wanted, instance_in, open_log, pod_name
from dagwright.remote.session import Refusal, advice
from dagwright.runner.protocol import TaskError
from dagwright.web import log_views
from dagwright.web.pages import run
from dagwright.web.visit import Visit

routes = web.RouteTableDef()
PATH = run.PATH + "/task"
_ITEMS = 300
_MOST_STORED_PARTS = 20
_TABS = ("log", "output", "rendered", "events")


def _wanted(visit: Visit) -> Wanted:
    query = visit.query
    return Wanted(
        visit.name, query.get("task", ""), visit.number("attempt"), visit.number("index"), query.get("callback")
    )


def _item_phases(status: Json, task: str) -> list[str]:
    fan = status["tasks"][task].get("forEach", {"count": 0})
    phases = ["Waiting"] * fan["count"]
    for phase in ("Succeeded", "Skipped", "Failed"):
        for first, last in ranges.spans(fan.get(phase.lower(), "")):
            phases[first : last + 1] = [phase] * (last - first + 1)
    for key, entry in status.get("items", {}).items():
        if (item := Instance("items", key)).task == task and item.position < len(phases):
            phases[item.position] = entry["phase"]
    return phases


async def _stored(visit: Visit, entries: list[TaskStatus]) -> dict[str, str]:
    if len(places := [place for entry in entries for place in places_of(entry)]) > _MOST_STORED_PARTS:
        raise Refusal(f"that needs outputs from {len(places)} ConfigMaps, which is too much for a page")
    found = await asyncio.gather(*map(visit.session.config_map, places))
    return {session: data[OUTPUT_KEY] for session, data in zip(places, found, strict=True) if data}


async def _output(visit: Visit, about: Json, instance: Instance) -> str | None:
    if instance.group == "callbacks":
        return None
    entry = TaskStatus.model_validate(about["tasks"][instance.task])
    if not (entry.for_each or entry.output or entry.output_config_map):
        return None
    value = output_of(instance.task, entry, await _stored(visit, [entry]))
    return compact_json(value[instance.position] if instance.group == "items" else value)


async def _rendered(visit: Visit, about: Json, instance: Instance, attempt: int) -> str:
    if not about["pinned"]:
        raise Refusal("the pinned definition is gone, or not for you to read")
    revision = await asyncio.to_thread(read_revision, about["pinned"])
    definition, status = revision.definition, PipelineRunStatus.model_validate(about["status"])
    stored = await _stored(visit, [status.tasks[source] for source in reads_of(definition, instance)])
    identity = RunIdentity.of(about["run"], str(visit.request.url.with_path(visit.request.path.removesuffix("/task"))))
    # Nothing that is rendered looks outside its run.
    facts = Facts(identity, definition, revision.variables, status, cast(World, None))
    entry = (
        getattr(status, instance.group).get(instance.key, TaskStatus.waiting()).model_copy(update={"attempt": attempt})
    )
    scopes = Scopes(facts, Outputs(identity, Agenda(definition, status.tasks), stored, {}))
    task = await asyncio.to_thread(scopes.rendered, instance, entry)
    return to_yaml(task.model_dump(by_alias=True, exclude_defaults=True))


async def _events(visit: Visit, about: Json, wanted: Wanted) -> list[Json]:
    pod = await pod_name(visit.session, about["run"], wanted)
    listed = visit.client.list(EVENTS, visit.namespace, fieldSelector=f"involvedObject.name={pod}")
    return sorted([event async for event in listed], key=lambda event: int(event["metadata"]["resourceVersion"]))


async def _log(visit: Visit, about: Json, wanted: Wanted, entry: Json) -> dict[str, Any]:
    if needle := visit.query.get("q"):
        log = await open_log(visit.session, about["run"], wanted)
        return {"source": log.source, "found": await log_views.search(log, needle)}
    if line := visit.number("line"):
        log = await open_log(visit.session, about["run"], wanted)
        return {"source": log.source, "around": await log_views.around(log, line)}
    if entry.get("phase") == "Running" and wanted.attempt in (None, entry.get("attempt")):
        return {"streaming": entry["pod"]}
    log = await open_log(visit.session, about["run"], wanted, tail=log_views.LINES)
    return {"source": log.source, "tail": await log_views.tail(log)}


async def _tab(visit: Visit, tab: str, about: Json, wanted: Wanted, instance: Instance, entry: Json) -> dict[str, Any]:
    try:
        if tab == "output":
            return {"output": await _output(visit, about, instance)}
        if tab == "rendered":
            return {"rendered": await _rendered(visit, about, instance, wanted.attempt or entry.get("attempt", 1))}
        if instance.group != "items" and not any("pod" in each for each in (entry, *entry.get("history", ()))):
            return {"absent": "Choose an item." if "forEach" in entry else "It has had no pod."}
        if tab == "events":
            return {"events": await _events(visit, about, wanted)}
        return await _log(visit, about, wanted, entry)
    except (Invalid, Refusal, TaskError, ApiError) as error:
        told = advice(error) if isinstance(error, ApiError) else str(error)
        return {"absent": f"{told[:1].upper()}{told[1:]}."}


@routes.get(PATH)
async def task(request: web.Request) -> web.Response:
    visit = Visit(request)
    about, wanted = await run.about_run(visit), _wanted(visit)
    status, tab = about["status"], visit.query["tab"] if visit.query.get("tab") in _TABS else "log"
    whole_fan = wanted.index is None and not wanted.callback and "forEach" in about["tasks"].get(wanted.task, {})
    instance = Instance.of_task(wanted.task) if whole_fan else instance_in(about["run"], wanted)
    phases = [] if wanted.callback else _item_phases(status, wanted.task)
    if instance.group == "items" and instance.position >= len(phases):
        raise Refusal(f"{wanted.task} has no item {instance.position}")
    entry = status.get(instance.group, {}).get(instance.key) or {"phase": phases[instance.position]}
    chosen = [(position, phase) for position, phase in enumerate(phases) if visit.query.get("only", phase) == phase]
    items, paging = visit.paged(chosen, _ITEMS)
    # An attempt that waits for its retry is already in the history.
    attempts = {each["attempt"]: each for each in (entry, *entry.get("history", ())) if each.get("attempt")}
    shown: Json = {"wanted": wanted, "instance": instance, "entry": entry, "tab": tab, "tabs": _TABS, "items": items}
    shown |= {"paging": paging, "item_phases": sorted(set(phases)), "attempts": dict(sorted(attempts.items()))}
    shown["item_count"] = len(phases)
    return await visit.page("task", **about, **shown, **await _tab(visit, tab, about, wanted, instance, entry))


@routes.get(PATH + "/log")
async def whole_log(request: web.Request) -> web.StreamResponse:
    """All of it as a file, or with `follow` its end as it grows."""
    visit, follow = Visit(request), "follow" in request.query
    about = await run.about_run(visit)
    log = await open_log(
        visit.session, about["run"], _wanted(visit), tail=log_views.LINES * follow or None, follow=follow
    )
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
            async for text in log_views.paced(log) if follow else log.text:
                await response.write(text.encode())
        except (ApiError, Refusal) as error:
            await response.write(f"\n[{error}]\n".encode())
    return response
