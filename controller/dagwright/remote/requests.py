"""Adds a request to a run and waits for the answer."""

import asyncio
import uuid

from dagwright.api.fields import Json
from dagwright.api.problems import parse
from dagwright.api.requests import Request
from dagwright.engine.requests.listing import with_request
from dagwright.kube.client import RUNS, ApiError
from dagwright.remote.entries import as_refusal
from dagwright.remote.identity import signature
from dagwright.remote.session import Refusal, Session, Used
from dagwright.remote.wording import error_of

_PATIENCE = 20
_TRIES = 20


class Unanswered(Refusal):
    """The run has the request, which will be carried out when the controller gets to it."""


def request_of(action: str, run: Json, **fields: object) -> Json:
    quoted = {"runUid": run["metadata"]["uid"]} if action in ("Mark", "Approve", "Reject") else {}
    request = (
        {"id": uuid.uuid4().hex[:8], "action": action} | quoted | {key: value for key, value in fields.items() if value}
    )
    parse(Request, request, at=())
    return request


def _has(run: Json, request: Json) -> bool:
    """Tells whether the request has been made already. Raises Used if another has its id."""
    if any(each.get("id") == request["id"] and each != request for each in run["spec"].get("requests", ())):
        raise Used("something else has been asked under this id already")
    return request in run["spec"].get("requests", ()) or request["id"] in run["status"].get("requests", ())


async def _add(session: Session, run: Json, request: Json) -> None:
    name, uid = run["metadata"]["name"], run["metadata"]["uid"]
    for tries_left in reversed(range(_TRIES)):
        if run["metadata"]["uid"] != uid:
            raise Refusal(f"{name} was deleted, and another run has its name now")
        if _has(run, request):
            return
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
    """Returns the run as it was when it answered, and the answer. A refusal is raised.

    The request is made in the caller's name, and only once however often it is sent.
    """
    name = run["metadata"]["name"]
    await _add(session, run, request := request | await signature(session.client, None))
    try:
        async with asyncio.timeout(_PATIENCE):
            async for seen in session.client.follow(RUNS, run):
                if (answer := seen["status"].get("requests", {}).get(request["id"])) is not None:
                    if answer.startswith("refused"):
                        raise Refusal(f"{name}: {answer}")
                    return seen, answer
    except TimeoutError:
        error = error_of((await session.existing(RUNS, name))["status"])
        raise Unanswered(f"{name} has the request, but {error or 'no controller has answered yet'}") from None
    raise Refusal(f"{name} was deleted")
