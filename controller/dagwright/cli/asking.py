"""Does the work of `cancel`, `clear`, `mark` and `approve`."""

from datetime import datetime

import click

from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.cli.cluster import waiting
from dagwright.cli.options import backfill_named
from dagwright.cli.pipelines import follow_run
from dagwright.engine.requests.clear import CLEARED_AS_FAILED
from dagwright.engine.schedule.dates import in_utc, parse_end, parse_start
from dagwright.kube.client import BACKFILLS
from dagwright.remote.pipelines import cancel_backfill, outline_in
from dagwright.remote.preview import preview
from dagwright.remote.requests import ask, request_of
from dagwright.remote.runs import run_to_change
from dagwright.remote.session import Refusal, Session


async def _ask(session: Session, run: Json, request: Json) -> Json:
    run, answer = await ask(waiting(session), run, request)
    click.echo(f"{run['metadata']['name']}: {answer}")
    return run


async def _preview(session: Session, run: Json, request: Json) -> None:
    name, (effects, of_run, _) = run["metadata"]["name"], await preview(session, run, request)
    if request["action"] == "Mark" and "task" not in request:
        click.echo(f"{name} is {run['status'].get('phase')}, and would end as {request['phase']}")
    else:
        click.echo(f"{name} would have these tasks run again or be marked:" if effects else f"{name} {of_run}")
    for effect in effects:
        click.echo(f"  {effect.path}  {effect.phase}, {effect.then}")


async def ask_run(
    session: Session, name: str, action: str, *, dry_run: bool = False, wait: bool = False, **fields: object
) -> bool:
    run = await run_to_change(session, name)
    request = request_of(action, run, **fields)
    if dry_run:
        await _preview(session, run, request)
        return True
    run = await _ask(session, run, request)
    return not wait or (await follow_run(session, run))["status"]["phase"] == "Succeeded"


async def clear_dates(
    session: Session, pipeline: str, start: str, end: str, *, dry_run: bool, wait: bool, **fields: object
) -> bool:
    """Clears the oldest first and one at a time, so that tasks which depend on the past keep their order."""
    zone = (await outline_in(session, pipeline)).zone
    first, last = parse_start(in_utc(start), ("--from",), zone), parse_end(in_utc(end), ("--to",), zone)
    if first > last:
        raise click.UsageError("--from is later than --to")
    runs = sorted(await session.runs_of(pipeline), key=lambda run: run["metadata"]["creationTimestamp"])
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
            asked += [] if dry_run else [await _ask(session, run, request)]
            if dry_run:
                await _preview(session, run, request)
        except Refusal as refusal:
            click.ClickException(str(refusal)).show()
            fine = False
    endings = [(await follow_run(session, run))["status"]["phase"] for run in asked if wait]
    return fine and all(phase == "Succeeded" for phase in endings)


async def cancel(session: Session, name: str, comment: str | None) -> bool:
    if not (backfill := backfill_named(name)):
        return await ask_run(session, name, "Cancel", comment=comment)
    await cancel_backfill(session, await session.existing(BACKFILLS, backfill), comment)
    click.echo(f"{backfill}: cancelled the backfill")
    return True
