"""Shows the log of an attempt: its end, what a search finds, or as it grows. It can also be downloaded."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from aiohttp import web

from dagwright.api.fields import Json
from dagwright.api.run import Phase, TaskStatus
from dagwright.kube.client import ApiError
from dagwright.kube.patience import Patience
from dagwright.remote.attempts import Wanted
from dagwright.remote.logs import open_log
from dagwright.remote.outputs import plain_name
from dagwright.remote.session import Refusal
from dagwright.web import log_views
from dagwright.web.pages import run
from dagwright.web.visit import LiveLog, Visit

routes = web.RouteTableDef()


def wanted_in(visit: Visit) -> Wanted:
    attempt, index, firing = map(visit.number, ("attempt", "index", "firing"))
    return Wanted(visit.name, visit.query.get("task", ""), attempt, index, visit.query.get("callback"), firing)


async def about_log(visit: Visit, found: Json, wanted: Wanted, entry: TaskStatus) -> dict[str, Any]:
    """Returns what the task's page shows under its tab for the log."""
    if needle := visit.query.get("q"):
        log = await open_log(visit.session, found, wanted)
        return {"notes": log.notes, "found": await log_views.search(log, needle)}
    if line := visit.number("line"):
        log = await open_log(visit.session, found, wanted)
        return {"notes": log.notes, "around": await log_views.around(log, line)}
    if entry.phase is Phase.RUNNING and wanted.attempt in (None, entry.attempt):
        # The page says itself when the cluster is away.
        session = replace(visit.session, client=visit.client.with_patience(Patience(tell=lambda _: None)))
        visit.log = LiveLog(
            f"log-{entry.pod}", partial(open_log, session, found, wanted, tail=log_views.LINES, follow=True)
        )
        return {}
    log = await open_log(visit.session, found, wanted, tail=log_views.LINES)
    return {"notes": log.notes, "tail": await log_views.tail(log)}


@routes.get(run.PATH + "/task/log")
async def download(request: web.Request) -> web.StreamResponse:
    """Sends all of the log as a file. What may be missing from it is noted at its end."""
    about, wanted = await run.about_run(visit := Visit(request)), wanted_in(visit)
    log = await open_log(visit.session, about["run"], wanted)
    steps = (
        about["run"]["metadata"]["name"],
        wanted.task,
        wanted.index,
        wanted.callback,
        wanted.attempt and f"attempt-{wanted.attempt}",
    )
    name = plain_name(*(step for step in steps if step not in (None, "")))
    headers = {
        "Content-Type": "text/plain; charset=utf-8",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}.log",
        "X-Accel-Buffering": "no",
    }
    await (response := web.StreamResponse(headers=headers)).prepare(request)
    with contextlib.suppress(ConnectionError):
        try:
            async for piece in log.pieces:
                await response.write(piece)
            for note in log.notes:
                await response.write(f"\n[{note}]\n".encode())
        except (ApiError, Refusal) as error:
            await response.write(f"\n[the log broke off: {error}]\n".encode())
    return response
