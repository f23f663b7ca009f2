"""Previews a request with the controller's own `decide`, so that the two cannot disagree."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from dagwright.api.fields import Json
from dagwright.api.problems import parse
from dagwright.api.requests import Request
from dagwright.api.run import Phase, PipelineRunStatus, RunPhase
from dagwright.api.state import PipelineStateSpec
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.revision import Revision, read_revision, revision_data, revision_name
from dagwright.engine.requests.effects import Effect, digest_of, effects_of
from dagwright.engine.run.decide import decide
from dagwright.engine.run.facts import Decision, Facts, Neighbour, Pinned, World
from dagwright.engine.run.needs import Need
from dagwright.engine.task.observations import NotCreated
from dagwright.engine.task.outputs import Stored
from dagwright.engine.task.path import entries_of
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.remote.entries import as_refusal, with_stored
from dagwright.remote.pipelines import outline_in
from dagwright.remote.session import Refusal, Session


class Preview(NamedTuple):
    # These are in the order in which the tasks are written.
    effects: list[Effect]
    # This says what becomes of the run itself, if anything.
    of_run: str | None
    # A request that has this in `previewed` is refused if it would do anything else.
    digest: str


async def _revision(session: Session, run: Json) -> Revision | None:
    pinned = await session.config_map(run["status"].get("revision"))
    with as_refusal():
        return await asyncio.to_thread(read_revision, pinned) if pinned else None


def _decided(facts: Facts) -> Decision:
    if isinstance(decision := decide(facts, datetime.now(UTC)), Need):
        raise decision
    return decision


class _Standstill(World):
    """Nothing that the run waits for happens, and a child that is being stopped has gone."""

    def __init__(self, status: PipelineRunStatus) -> None:
        self._going = {entry.child for _, entry in entries_of(status) if entry.stopping or status.stopping}

    def neighbour(self, pipeline: str) -> Neighbour:
        return Neighbour(None, PipelineStateSpec(), ())

    def run(self, name: str) -> Json | None:
        return None if name in self._going else {"metadata": {}, "spec": {}, "status": {"phase": "Running"}}


def _once_stopped(facts: Facts) -> PipelineRunStatus:
    """Goes on as if the pods that are to stop had gone at once."""
    status = facts.status
    pods = (str(e.pod) for _, e in entries_of(status) if e.has_open_pod and (e.stopping or status.stopping))
    # The run's own parent is not known here, and must not seem to be gone.
    body = facts.body | {"metadata": facts.body["metadata"] | {"annotations": {}}}
    facts = replace(facts, body=body, world=_Standstill(status), observations=dict.fromkeys(pods, NotCreated()))
    while (decision := _decided(facts)).is_partial:
        facts = facts.after(decision)
    return decision.status


def _effects(before: PipelineRunStatus, facts: Facts, request: Request) -> list[Effect]:
    """Adds to the answer's own effects what is certain to follow from stopping the run, or from failing a task."""
    after = facts.status
    if facts.revision and after.stopping and not (before.stopping or before.finished_at):
        return effects_of(before, _once_stopped(facts))
    effects = effects_of(before, after, request)
    if after.phase is RunPhase.RUNNING and (request.action == "Reject" or request.phase == "Failed"):
        listed, doomed = {each.path for each in effects}, f"becomes {Phase.UPSTREAM_FAILED}"
        effects += (e for e in effects_of(after, _once_stopped(facts)) if e.then == doomed and e.path not in listed)
    return effects


async def _latest(session: Session, pipeline: str) -> Pinned:
    """Has the name that the controller would pin it under, which changes with any part of it."""
    outline = await outline_in(session, pipeline)
    variables, files = dict[str, str](), dict[str, str]()
    for name in outline.vars_from:
        variables |= await session.config_map(name)
    for name in outline.files_from:
        files |= await session.config_map(name)

    def pinned() -> Pinned:
        return Pinned(
            Revision(revision_name(revision_data(outline.spec, variables, files)), define(outline.spec), variables)
        )

    with as_refusal():
        return await asyncio.to_thread(pinned)


def _of_run(before: PipelineRunStatus, facts: Facts, request: Request) -> str | None:
    after, definition = facts.status, facts.definition
    if request.action in ("Cancel", "Mark") and request.task is None:
        has_datasets = request.action == "Mark" and definition and definition.produces
        return f"ends as {request.phase or 'Cancelled'}" + "; what its datasets cover stays as it is" * bool(
            has_datasets
        )
    return "is queued again" if after.reopened > before.reopened else None


async def preview(session: Session, run: Json, written: Json) -> Preview:
    """Returns what a request would change. A refusal is raised."""
    status, latest = PipelineRunStatus.model_validate(run["status"]), None
    if written.get("latest") and status.tasks:
        latest = await _latest(session, run["spec"]["pipeline"])
    body = run | {"spec": run["spec"] | {"requests": [written]}}
    revision = await _revision(session, run)
    nodes = shown.definition.nodes if (shown := latest.revision if latest else revision) else {}
    request = parse(Request, written, at=())
    places = {name: place for place, name in enumerate(nodes)}

    def previewed(stored: Stored) -> Preview:
        facts = Facts(body, RunIdentity.of(run, ""), status, revision=revision, latest=latest, stored=stored)
        before = status
        while written["id"] not in facts.status.requests:
            before, facts = facts.status, facts.after(_decided(facts))
        if (answer := facts.status.requests[written["id"]]).startswith("refused"):
            raise Refusal(f"{run['metadata']['name']}: would be {answer}")
        effects = _effects(before, facts, request)
        effects.sort(key=lambda each: (places.get(each.path.task, len(places)), each.path.indexes, each.path.key))
        return Preview(effects, _of_run(before, facts, request), digest_of(before, facts.status, request))

    return await with_stored(session, previewed)
