"""Cancel, clear, mark and approve: add a request to a run and wait for the answer, or foresee it."""

import asyncio
import uuid
from datetime import UTC, datetime
from typing import NamedTuple

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, parse
from dagwright.api.requests import Request
from dagwright.api.run import PipelineRunStatus, TaskStatus
from dagwright.engine.definition.compile import Definition, define
from dagwright.engine.definition.revision import read_revision
from dagwright.engine.requests.clear import operate, redefined
from dagwright.kube.client import RUNS, ApiError
from dagwright.remote.pipelines import outline_in
from dagwright.remote.session import Refusal, Session
from dagwright.runner.protocol import TaskError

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
        if len(earlier := run["spec"].get("requests", [])) >= limits.REQUESTS:
            raise Refusal(f"{name} has had its {limits.REQUESTS} requests; start another run")
        # The version keeps two people's requests from replacing each other.
        guard = {key: run["metadata"][key] for key in ("uid", "resourceVersion")}
        try:
            await session.client.patch(
                RUNS, session.namespace, name, {"metadata": guard, "spec": {"requests": [*earlier, request]}}
            )
            return
        except ApiError as error:
            if error.code != 409 or not tries_left:
                raise
        run = await session.existing(RUNS, name)


async def ask(session: Session, run: Json, request: Json) -> tuple[Json, str]:
    """The run as it was when it answered, and the answer. A refusal is raised."""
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
        raise Refusal(f"{name} has the request, but no controller has answered yet") from None
    raise Refusal(f"{name} was deleted")


class Effect(NamedTuple):
    task: str
    phase: str
    then: str


def _then(task: TaskStatus) -> str:
    return "stopped first" if task.stopping else "runs again" if task.phase == "Waiting" else f"becomes {task.phase}"


async def preview(session: Session, run: Json, written: Json) -> list[Effect]:
    """By the controller's own function, so the two cannot disagree."""
    request, status = parse(Request, written), PipelineRunStatus.model_validate(run["status"])
    definition: Definition | None
    try:
        if request.latest and status.tasks:
            definition = await asyncio.to_thread(define, (await outline_in(session, run["spec"]["pipeline"])).spec)
            status = redefined(status, definition, run["spec"].get("params", {}))
        else:
            pinned = await session.config_map(status.revision)
            definition = (await asyncio.to_thread(read_revision, pinned)).definition if pinned else None
        after, _ = operate(status, definition, request, run["metadata"]["uid"], datetime.now(UTC))
    except (Invalid, TaskError) as error:
        raise Refusal(f"{run['metadata']['name']}: would be refused: {error}") from None
    tasks = definition.tasks if definition and status.tasks else ()
    changed = (name for name in tasks if after.tasks[name] is not status.tasks[name])
    return [Effect(name, status.tasks[name].phase, _then(after.tasks[name])) for name in changed]
