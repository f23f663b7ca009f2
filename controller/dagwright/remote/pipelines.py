"""Triggers, pauses and backfills a Pipeline."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from dagwright.api import names
from dagwright.api.backfill import BackfillSpec, BackfillStatus
from dagwright.api.fields import Json
from dagwright.api.pipeline import PipelineStatus
from dagwright.api.problems import Invalid, parse
from dagwright.api.run import PipelineRunSpec, Trigger
from dagwright.api.state import PipelineStateSpec, spec_of_state
from dagwright.engine.datasets.staleness import Flow
from dagwright.engine.definition.extends import flatten
from dagwright.engine.definition.outline import Outline, outline_of
from dagwright.engine.definition.params import resolve_params, typed_params
from dagwright.engine.schedule import backfill as engine
from dagwright.engine.schedule.dates import in_utc
from dagwright.engine.schedule.position import lost_tick
from dagwright.engine.schedule.run_dates import given_date
from dagwright.engine.schedule.timetable import Timetable
from dagwright.kube.client import BACKFILLS, PIPELINES, RUNS, STATES, ApiError, Resource
from dagwright.kube.lookup import with_bases
from dagwright.remote.identity import signature, user_of
from dagwright.remote.session import Refusal, Session, Used

_ADDED_LATER = ("requests", "cancel", "cancelledBy", "cancelComment")


async def outline_in(session: Session, name: str) -> Outline:
    found = await with_bases(session.client, session.namespace, name) or {name: await session.existing(PIPELINES, name)}
    specs = {each: pipeline["spec"] for each, pipeline in found.items()}
    try:
        return await asyncio.to_thread(lambda: outline_of(flatten(name, specs[name], specs.get, list)))
    except Invalid as invalid:
        raise Refusal(f"the Pipeline {name} is not valid: {invalid}") from None


def _manifest(kind: str, pipeline: str, spec: Json, prefix: int) -> Json:
    labels = {names.PIPELINE: names.label_value(pipeline)}
    metadata = {"generateName": f"{pipeline[:prefix].rstrip('.-')}-", "labels": labels}
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": {"pipeline": pipeline} | spec}


def new_run(pipeline: str, outline: Outline, date: str | None, params: Mapping[str, str]) -> Json:
    """Builds a PipelineRun from what a person typed. Raises Invalid."""
    spec: Json = {"params": typed_params(outline.params, params)} if params else {}
    resolve_params(outline.params, spec.get("params", {}))
    if date:
        spec["logicalDate"] = given_date(in_utc(date), outline.timetable, outline.zone).isoformat()
    run = _manifest("PipelineRun", pipeline, spec, 50)
    run["metadata"]["labels"][names.TRIGGER] = Trigger.MANUAL.label
    return run


async def create(session: Session, resource: Resource, body: Json, comment: str | None, once: str = "") -> Json:
    """Creates a run or a Backfill in the caller's name. With an id in `once`, asking again returns the same object."""
    body = body | {"spec": body["spec"] | await signature(session.client, comment)}
    parse(PipelineRunSpec if resource == RUNS else BackfillSpec, body["spec"])
    if once:
        body["metadata"] = {"name": name_for(body, once), "labels": body["metadata"]["labels"]}
    try:
        return await session.client.create(resource, session.namespace, body)
    except ApiError as error:
        if not (once and error.reason == "AlreadyExists"):
            raise
    made = await session.existing(resource, body["metadata"]["name"])
    if {key: value for key, value in made["spec"].items() if key not in _ADDED_LATER} != body["spec"]:
        raise Used(f"{made['metadata']['name']} has been made under this id already, with other values")
    return made


def name_for(body: Json, once: str) -> str:
    return str(body["metadata"]["generateName"]) + names.digest(body["spec"]["pipeline"], once, length=8)


async def set_paused(session: Session, name: str, paused: bool) -> None:
    pipeline = await session.existing(PIPELINES, name)
    if not paused and pipeline["spec"].get("paused"):
        raise Refusal(f"{name} is paused by spec.paused; change that where the Pipeline is kept")
    patch = {"metadata": {"annotations": {names.PAUSED: "true" if paused else None}}}
    await session.client.patch(PIPELINES, session.namespace, name, patch)


async def past_of(session: Session, pipeline: str) -> engine.Past:
    state = await session.client.get(STATES, session.namespace, pipeline)
    statuses = [run["status"] for run in await session.runs_of(pipeline) if "standsUntil" in run["status"]]
    in_progress = {
        (datetime.fromisoformat(status["logicalDate"]), datetime.fromisoformat(status["standsUntil"]))
        for status in statuses
        if "finishedAt" not in status
    }
    spec = spec_of_state(state) if state else PipelineStateSpec()
    body = await session.client.get(PIPELINES, session.namespace, pipeline) or {}
    flow = Flow(stale=PipelineStatus.model_validate(body.get("status", {})).packed_stale)
    return engine.Past(spec, lambda start, end: in_progress, lost_tick(spec, body), flow)


@dataclass(frozen=True)
class NewBackfill:
    manifest: Json
    status: BackfillStatus
    timetable: Timetable

    def dates(self, past: engine.Past) -> Iterator[tuple[datetime, str, bool]]:
        """Yields each date, how it has gone so far, and whether it would run."""
        rerun = self.manifest["spec"]["rerun"]
        for date in engine.remaining(self.status, self.timetable):
            outcome = past.as_seen_by(rerun, date, self.timetable)
            yield date.astimezone(self.timetable.zone), outcome, engine.wants(rerun, outcome)


def new_backfill(
    pipeline: str,
    outline: Outline,
    start: str,
    end: str,
    rerun: str,
    max_active_runs: int | None,
    params: Mapping[str, str],
) -> NewBackfill:
    """Builds a Backfill from what a person typed. Raises Invalid."""
    given = {"maxActiveRuns": max_active_runs, "params": typed_params(outline.params, params) or None}
    fields = {"from": in_utc(start), "to": in_utc(end), "rerun": rerun.title()}
    manifest = _manifest("Backfill", pipeline, fields | {k: v for k, v in given.items() if v is not None}, 40)
    spec = parse(BackfillSpec, manifest["spec"])
    resolve_params(outline.params, spec.params)
    engine.check_rerun(spec, outline.needs)
    status = engine.begun(BackfillStatus(), spec, outline.timetable, datetime.now(UTC))
    assert outline.timetable
    return NewBackfill(manifest, status, outline.timetable)


async def cancel_backfill(session: Session, backfill: Json, comment: str | None) -> None:
    """Cancels it in the caller's name, unless someone has already."""
    metadata = backfill["metadata"]
    if backfill["spec"].get("cancel"):
        return
    if "finishedAt" in backfill["status"]:
        raise Refusal(f"{metadata['name']} has ended already")
    change = {"cancel": True, "cancelledBy": await user_of(session.client), "cancelComment": comment or None}
    parse(BackfillSpec, backfill["spec"] | change)
    patch = {"metadata": {"uid": metadata["uid"]}, "spec": change}
    await session.client.patch(BACKFILLS, session.namespace, metadata["name"], patch)
