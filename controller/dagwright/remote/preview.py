"""Previews a request with the controller's own `decide`, so that the two cannot disagree."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from dagwright.api.fields import Json
from dagwright.api.run import PipelineRunStatus
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.revision import Revision, read_revision
from dagwright.engine.requests.effects import Effect, digest_of, effects_of
from dagwright.engine.run.decide import decide
from dagwright.engine.run.facts import Decision, Facts, Pinned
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


def _once_stopped(facts: Facts) -> PipelineRunStatus:
    """Goes on with a run that is being stopped, as if its pods had gone at once."""
    pods = (str(entry.pod) for _, entry in entries_of(facts.status) if entry.has_open_pod)
    facts = replace(facts, observations=dict.fromkeys(pods, NotCreated()))
    while (decision := _decided(facts)).is_partial:
        facts = facts.after(decision)
    return decision.status


def _of_run(before: PipelineRunStatus, after: PipelineRunStatus, written: Json) -> str | None:
    if written["action"] in ("Cancel", "Mark") and "task" not in written:
        return f"ends as {written.get('phase', 'Cancelled')}"
    return "is queued again" if after.reopened > before.reopened else None


async def preview(session: Session, run: Json, written: Json) -> Preview:
    """Returns what a request would change. A refusal is raised."""
    status, latest = PipelineRunStatus.model_validate(run["status"]), None
    if written.get("latest") and status.tasks:
        spec = (await outline_in(session, run["spec"]["pipeline"])).spec
        latest = Pinned(Revision("latest", await asyncio.to_thread(define, spec), {}))
    body = run | {"spec": run["spec"] | {"requests": [written]}}
    revision = await _revision(session, run)
    nodes = shown.definition.nodes if (shown := latest.revision if latest else revision) else {}
    places = {name: place for place, name in enumerate(nodes)}

    def previewed(stored: Stored) -> Preview:
        facts = Facts(body, RunIdentity.of(run, ""), status, revision=revision, latest=latest, stored=stored)
        before = status
        while written["id"] not in facts.status.requests:
            before, facts = facts.status, facts.after(_decided(facts))
        if (answer := facts.status.requests[written["id"]]).startswith("refused"):
            raise Refusal(f"{run['metadata']['name']}: would be {answer}")
        stops_the_run = revision and facts.status.stopping and not (before.stopping or before.finished_at)
        effects = effects_of(before, _once_stopped(facts) if stops_the_run else facts.status)
        effects.sort(key=lambda each: (places.get(each.path.task, len(places)), each.path.indexes, each.path.key))
        return Preview(effects, _of_run(before, facts.status, written), digest_of(before, facts.status))

    return await with_stored(session, previewed)
