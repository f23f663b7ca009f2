"""Does the work of `dagwright backfill`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import click
from rich import progress
from rich.console import Console

from dagwright.api import names
from dagwright.api.backfill import BackfillStatus
from dagwright.api.fields import Json
from dagwright.api.needs import reference_from
from dagwright.api.problems import Invalid
from dagwright.api.run import RunPhase
from dagwright.cli.cluster import waiting
from dagwright.cli.pipelines import in_flags
from dagwright.cli.progress import paused
from dagwright.kube.client import BACKFILLS, ApiError, Client
from dagwright.remote.downstream import Step, steps_after
from dagwright.remote.pipelines import NewBackfill, create, new_backfill, outline_in, past_of
from dagwright.remote.session import Session, advice


class _Created(NamedTuple):
    session: Session
    body: Json
    total: int


def _preview(step: Step) -> None:
    dates = list(step.backfill.dates(step.past))
    click.secho(f"{'LOGICAL DATE':27}{'SO FAR':11}ACTION", bold=True)
    lines = (f"{date.isoformat():27}{outcome:11}{'run' if runs else 'pass over'}" for date, outcome, runs in dates)
    click.echo("\n".join([*lines, f"{sum(runs for *_, runs in dates)} of {len(dates)} would run"]))


async def _create(session: Session, backfill: NewBackfill, home: str, comment: str | None) -> _Created:
    body = await create(session, BACKFILLS, backfill.manifest, comment)
    where = f" in {session.namespace}" * (session.namespace != home)
    click.echo(f"backfill.{names.GROUP}/{body['metadata']['name']} created{where}")
    return _Created(session, body, backfill.status.total)


async def _carry_out(
    session: Session, backfill: NewBackfill, steps: Sequence[Step], comment: str | None, wait: bool
) -> bool:
    """All are created at once. Each later one waits by itself for those before it."""
    going, is_whole = [await _create(session, backfill, session.namespace, comment)], True
    try:
        for step in steps:
            try:
                going.append(await _create(step.session, step.backfill, session.namespace, comment))
            except ApiError as error:
                if not error.refused:
                    raise
                click.echo(f"Left out: {step.pipeline}, as {advice(error)}", err=True)
                is_whole = False
        while wait and going:
            if steps:
                click.secho(going[0].body["spec"]["pipeline"], bold=True)
            has_succeeded = await _follow(waiting(session).client, going[0].body, going[0].total)
            del going[0]
            if not has_succeeded:
                return False
        going.clear()
        return is_whole
    finally:
        for each in going:
            name = each.body["metadata"]["name"]
            told = f"The backfill of {each.body['spec']['pipeline']} may go" if steps else "The backfill goes"
            click.echo(f"{told} on. To stop it: dagwright cancel backfill/{name}{each.session.flags}", err=True)


async def run_backfill(
    session: Session, pipeline: str, dry_run: bool, wait: bool, downstream: bool, comment: str | None, **fields: Any
) -> bool:
    outline = await outline_in(session, pipeline)
    try:
        backfill = new_backfill(pipeline, outline, **fields)
    except Invalid as invalid:
        raise in_flags(invalid) from None
    first = Step(session, pipeline, backfill, await past_of(session, pipeline)) if dry_run or downstream else None
    steps, notes = await steps_after(first) if first and downstream else ([], [])
    for note in notes:
        click.echo(f"Left out: {note}", err=True)
    if not (first and dry_run):
        return await _carry_out(session, backfill, steps, comment, wait)
    _preview(first)
    for step in steps:
        click.secho(f"\nThen {reference_from(session.namespace, (step.session.namespace, step.pipeline))}", bold=True)
        _preview(step)
    return True


async def _follow(client: Client, backfill: Json, total: int) -> bool:
    console, last_message = Console(highlight=False), None
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        *columns,
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        client.login.around_plugin = lambda: paused(bar.live)
        task = bar.add_task("waiting for the controller", total=total)
        async for seen in client.follow(BACKFILLS, backfill):
            status = BackfillStatus.model_validate(seen.get("status", {}))
            if status.finished_at:
                console.print(f"{status.phase}: {status.message}", markup=False, soft_wrap=True)
                return status.phase is RunPhase.SUCCEEDED
            if status.message and status.message != last_message:
                last_message, done = status.message, status.dealt_with
                bar.update(task, completed=done, total=status.total or total, description=last_message)
                if not console.is_terminal:
                    click.echo(f"{done}/{status.total or total} {last_message}")
    raise click.ClickException("the Backfill was deleted")
