"""Adds a request to a run and waits for the answer, or previews it."""

import asyncio
import uuid
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from dagwright.api.fields import Json
from dagwright.api.problems import parse
from dagwright.api.requests import Request
from dagwright.api.run import FINAL, PipelineRunStatus, TaskStatus
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.revision import Revision, read_revision
from dagwright.engine.requests.listing import with_request
from dagwright.engine.run.decide import decide
from dagwright.engine.run.facts import Facts, Pinned
from dagwright.engine.run.needs import Need
from dagwright.engine.status.diff import changed_entries
from dagwright.engine.status.reasons import MARKS
from dagwright.engine.task.outputs import Stored
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.kube.client import RUNS, ApiError
from dagwright.remote.entries import as_refusal, with_stored
from dagwright.remote.pipelines import outline_in
from dagwright.remote.session import Refusal, Session
from dagwright.remote.wording import error_of

_PATIENCE = 20
_TRIES = 20


def request_of(action: str, run: Json, **fields: object) -> Json:
    quoted = {"runUid": run["metadata"]["uid"]} if action in ("Mark", "Approve", "Reject") else {}
    request = (
        {"id": uuid.uuid4().hex[:8], "action": action} | quoted | {key: value for key, value in fields.items() if value}
    )
    parse(Request, request, at=())
    return request


async def _add(session: Session, run: Json, request: Json) -> None:
    name = run["metadata"]["name"]
    for tries_left in reversed(range(_TRIES)):
        with as_refusal():
            requests = with_request(run, request)
        # The version keeps two people's requests from replacing each other.
        guard = {key: run["metadata"][key] for key in ("uid", "resourceVersion")}
        try:
            await session.client.patch(
                RUNS, session.namespace, name, {"metadata": guard, "spec": {"requests": requests}}
            )
            return
        except ApiError as error:
            if error.code != 409 or not tries_left:
                raise
        run = await session.existing(RUNS, name)


async def ask(session: Session, run: Json, request: Json) -> tuple[Json, str]:
    """Returns the run as it was when it answered, and the answer. A refusal is raised."""
    name = run["metadata"]["name"]
    await _add(session, run, request)
    try:
        async with asyncio.timeout(_PATIENCE):
            async for seen in session.client.follow(RUNS, run):
                if (answer := seen["status"].get("requests", {}).get(request["id"])) is not None:
                    if answer.startswith("refused"):
                        raise Refusal(f"{name}: {answer}")
                    return seen, answer
    except TimeoutError:
        error = error_of((await session.existing(RUNS, name))["status"])
        raise Refusal(f"{name} has the request, but {error or 'no controller has answered yet'}") from None
    raise Refusal(f"{name} was deleted")


class Effect(NamedTuple):
    task: str
    phase: str
    then: str


def _then(entry: TaskStatus) -> str:
    return "stopped first" if entry.stopping else "runs again" if entry.phase == "Waiting" else f"becomes {entry.phase}"


async def _revision(session: Session, run: Json) -> Revision | None:
    pinned = await session.config_map(run["status"].get("revision"))
    with as_refusal():
        return await asyncio.to_thread(read_revision, pinned) if pinned else None


def _effects(before: PipelineRunStatus, after: PipelineRunStatus, revision: Revision | None) -> list[Effect]:
    """Returns them in the order in which the tasks are written."""
    effects, places = [], {name: place for place, name in enumerate(revision.definition.nodes if revision else ())}
    changes = changed_entries(before, after)
    for path, old, new in sorted(changes, key=lambda each: (places.get(each[0].task, -1), each[0].indexes)):
        if old.for_each and old.for_each.failed and new.for_each and not new.for_each.failed:
            effects.append(
                Effect(str(path), old.phase, f"runs again what failed in {path}[{old.for_each.failed:.200}]")
            )
        elif path.section in ("tasks", "items") and (
            new.stopping or (old.phase, old.cleared) != (new.phase, new.cleared)
        ):
            is_unchanged = path.entry_in(before) is None and new.phase in FINAL and new.reason not in MARKS
            effects += (
                [] if is_unchanged else [Effect(str(path), old.phase if path.entry_in(before) else "Ended", _then(new))]
            )
        elif new.teardown and new.teardown.again and old.teardown != new.teardown:
            effects.append(Effect(str(path), old.phase, "runs first, and again at the end"))
        elif path.entry_in(before) is None and new.cleared:
            effects.append(Effect(str(path), "Ended", _then(new)))
    return effects


async def preview(session: Session, run: Json, written: Json) -> list[Effect]:
    """Returns what a request would change. It asks the controller's own `decide`, so the two cannot disagree."""
    status, latest = PipelineRunStatus.model_validate(run["status"]), None
    if written.get("latest") and status.tasks:
        spec = (await outline_in(session, run["spec"]["pipeline"])).spec
        latest = Pinned(Revision("latest", await asyncio.to_thread(define, spec), {}))
    body = run | {"spec": run["spec"] | {"requests": [written]}}
    revision = await _revision(session, run)
    facts = Facts(body, RunIdentity.of(run, ""), status, revision=revision, latest=latest)

    def answered(stored: Stored) -> PipelineRunStatus:
        current = replace(facts, stored=stored)
        while written["id"] not in current.status.requests:
            if isinstance(decision := decide(current, datetime.now(UTC)), Need):
                raise decision
            current = current.after(decision)
        return current.status

    after = await with_stored(session, answered)
    if (answer := after.requests[written["id"]]).startswith("refused"):
        raise Refusal(f"{run['metadata']['name']}: would be {answer}")
    return _effects(status, after, latest.revision if latest else revision)
