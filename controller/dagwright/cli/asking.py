"""The work of `cancel`, `clear`, `mark` and `approve`: add a request to a run, and wait for the answer."""

import asyncio
import uuid
from datetime import UTC, datetime

import click

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.api.problems import Invalid, parse
from dagwright.api.requests import Request
from dagwright.api.run import PipelineRunStatus
from dagwright.cli.cluster import Place
from dagwright.cli.options import in_utc
from dagwright.cli.pipelines import follow_run, outline_in
from dagwright.engine.definition import Definition, define
from dagwright.engine.operations import CLEARED_AS_FAILED, operate, redefined
from dagwright.engine.revision import read_revision
from dagwright.engine.timing.dates import parse_end, parse_start
from dagwright.kube.client import BACKFILLS, RUNS, ApiError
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


async def _add(place: Place, run: Json, request: Json) -> None:
    name = run["metadata"]["name"]
    for tries_left in reversed(range(_TRIES)):
        if len(earlier := run["spec"].get("requests", [])) >= limits.REQUESTS:
            raise click.ClickException(f"{name} has had its {limits.REQUESTS} requests; start another run")
        # The version keeps two people's requests from replacing each other.
        guard = {key: run["metadata"][key] for key in ("uid", "resourceVersion")}
        try:
            await place.client.patch(
                RUNS, place.namespace, name, {"metadata": guard, "spec": {"requests": [*earlier, request]}}
            )
            return
        except ApiError as error:
            if error.code != 409 or not tries_left:
                raise
        run = await place.existing(RUNS, name)


async def ask(place: Place, run: Json, request: Json) -> Json:
    """The run as it was when it answered. A refusal is raised."""
    name = run["metadata"]["name"]
    await _add(place, run, request)
    try:
        async with asyncio.timeout(_PATIENCE):
            async for seen in place.client.follow(RUNS, run):
                if (answer := seen["status"].get("requests", {}).get(request["id"])) is not None:
                    if answer.startswith("refused"):
                        raise click.ClickException(f"{name}: {answer}")
                    click.echo(f"{name}: {answer}")
                    return seen
    except TimeoutError:
        raise click.ClickException(f"{name} has the request, but no controller has answered yet") from None
    raise click.ClickException(f"{name} was deleted")


async def _preview(place: Place, run: Json, written: Json) -> None:
    """By the controller's own function, so the two cannot disagree."""
    name, request, status = (
        run["metadata"]["name"],
        parse(Request, written),
        PipelineRunStatus.model_validate(run["status"]),
    )
    definition: Definition | None
    try:
        if request.latest and status.tasks:
            definition = define((await outline_in(place, run["spec"]["pipeline"])).spec)
            status = redefined(status, definition, run["spec"].get("params", {}))
        else:
            pinned = await place.config_map(status.revision)
            definition = read_revision(pinned).definition if pinned else None
        after, _ = operate(status, definition, request, run["metadata"]["uid"], datetime.now(UTC))
    except (Invalid, TaskError) as error:
        raise click.ClickException(f"{name}: would be refused: {error}") from None
    if request.action == "Mark" and request.task is None:
        click.echo(f"{name} is {status.phase}, and would end as {request.phase}")
        return
    click.echo(f"{name} would have these tasks run again or be marked:")
    for task in definition.tasks if definition else ():
        if (now := after.tasks[task]) is not (old := status.tasks[task]):
            then = (
                "stopped first" if now.stopping else "runs again" if now.phase == "Waiting" else f"becomes {now.phase}"
            )
            click.echo(f"  {task}  {old.phase}, {then}")


async def ask_run(
    place: Place, name: str, action: str, *, dry_run: bool = False, wait: bool = False, **fields: object
) -> bool:
    run = await place.existing(RUNS, name)
    request = request_of(action, run, **fields)
    if dry_run:
        await _preview(place, run, request)
        return True
    run = await ask(place, run, request)
    return not wait or (await follow_run(place, run))["status"]["phase"] == "Succeeded"


async def clear_dates(
    place: Place, pipeline: str, start: str, end: str, *, dry_run: bool, wait: bool, **fields: object
) -> bool:
    """Oldest first, each answered before the next, so that tasks which depend on the past keep their order."""
    zone = (await outline_in(place, pipeline)).zone
    first, last = parse_start(in_utc(start), ("--from",), zone), parse_end(in_utc(end), ("--to",), zone)
    if first > last:
        raise click.UsageError("--from is later than --to")
    runs = sorted(await place.runs_of(pipeline), key=lambda run: run["metadata"]["creationTimestamp"])
    newest = {
        date: run for run in runs if first <= (date := datetime.fromisoformat(run["status"]["logicalDate"])) <= last
    }
    chosen = [newest[date] for date in sorted(newest)]
    if fields["failed"]:
        chosen = [
            run
            for run in chosen
            if any(task["phase"] in CLEARED_AS_FAILED for task in tasks_in(run["status"]).values())
        ]
    click.echo(f"Dates there that still have a run: {len(newest)}. For any others, use dagwright backfill.", err=True)
    asked, fine = [], bool(newest)
    for run in chosen:
        try:
            request = request_of("Clear", run, **fields)
            asked += [] if dry_run else [await ask(place, run, request)]
            if dry_run:
                await _preview(place, run, request)
        except click.ClickException as refusal:
            refusal.show()
            fine = False
    endings = [(await follow_run(place, run))["status"]["phase"] for run in asked if wait]
    return fine and all(phase == "Succeeded" for phase in endings)


async def cancel(place: Place, name: str, comment: str | None) -> bool:
    if not name.startswith(("backfill/", "dwb/")):
        return await ask_run(place, name, "Cancel", comment=comment)
    await place.existing(BACKFILLS, name := name.partition("/")[2])
    await place.client.patch(BACKFILLS, place.namespace, name, {"spec": {"cancel": True}})
    click.echo(f"{name}: cancelled the backfill")
    return True
