"""Does the work of `trigger`, `pause` and `resume`."""

import asyncio
import json
from collections.abc import Mapping

import click

from dagwright.api import names
from dagwright.api.fields import Json, is_object_name
from dagwright.api.problems import Invalid
from dagwright.api.run import PipelineRunStatus
from dagwright.cli.cluster import waiting
from dagwright.cli.progress import Progress
from dagwright.kube.client import RUNS, ApiError
from dagwright.remote.edges import edges_of
from dagwright.remote.pipelines import create, new_run, outline_in, set_paused
from dagwright.remote.session import Session


def in_flags(invalid: Invalid) -> click.ClickException:
    """Returns the error with the command's options named in place of the spec's fields."""
    message = str(invalid).replace("spec.params.", "--param ").replace("spec.logicalDate", "--date")
    return click.ClickException(message.replace("spec.pipeline: ", "").replace("spec.", "--"))


async def follow_run(session: Session, run: Json, *, stderr: bool = False) -> Json:
    """Shows the run's progress, and returns the run once it has ended."""
    name, before = run["metadata"]["name"], PipelineRunStatus.model_validate(run["status"])
    session = waiting(session)
    with Progress(list(before.tasks), stderr=stderr) as progress:
        session.client.login.around_plugin = progress.paused
        try:
            async for seen in session.client.follow(RUNS, run):
                progress.changed(before, before := PipelineRunStatus.model_validate(seen["status"]))
                if before.finished_at:
                    break
            else:
                raise click.ClickException(f"{name} was deleted")
        except (asyncio.CancelledError, ApiError):
            click.echo(f"The run goes on. To stop it: dagwright cancel {name}{session.flags}", err=True)
            raise
    progress.summarise(name, seen["status"], await edges_of(session, seen))
    return seen


async def trigger(
    session: Session,
    pipeline: str,
    date: str | None,
    params: Mapping[str, str],
    name: str | None,
    comment: str | None,
    wait: bool,
    dry_run: bool,
    as_json: bool,
) -> bool:
    if name and not is_object_name(name):
        raise click.UsageError("--name takes lower-case letters, digits, '-' and '.'")
    outline = await outline_in(session, pipeline)
    try:
        run = new_run(pipeline, outline, date, params)
    except Invalid as invalid:
        raise in_flags(invalid) from None
    if name:
        run["metadata"] = {"name": name, "labels": run["metadata"]["labels"]}
    if dry_run and comment:
        run["spec"]["comment"] = comment
    if not dry_run:
        run = await create(session, RUNS, run, comment)
        click.echo(f"pipelinerun.{names.GROUP}/{run['metadata']['name']} created", err=as_json)
        run = await follow_run(session, run, stderr=as_json) if wait else run
    if as_json or dry_run:
        click.echo(json.dumps(run, indent=2))
    return dry_run or not wait or run["status"]["phase"] == "Succeeded"


async def pause(session: Session, name: str, paused: bool) -> None:
    await set_paused(session, name, paused)
    click.echo(f"{name} {'paused' if paused else 'resumed'}")
