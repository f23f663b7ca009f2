"""Does the work of `why` and `logs`."""

import contextlib
from collections.abc import AsyncIterator

import click
from rich.text import Text

from dagwright import archive
from dagwright.api.fields import Json
from dagwright.api.needs import reference_from
from dagwright.cli.cluster import waiting
from dagwright.cli.display import console, verdict
from dagwright.cli.options import backfill_named
from dagwright.kube.client import BACKFILLS, PIPELINES, RUNS
from dagwright.remote.attempts import Wanted, wait_for_start
from dagwright.remote.errors import with_error
from dagwright.remote.history import Choice, page_of
from dagwright.remote.logs import Log, open_log
from dagwright.remote.runs import FoundRun, find_run, note_on, stored_run
from dagwright.remote.session import Missing, Refusal, Session, of_pipeline
from dagwright.remote.why import Culprit, Finding, Fix, Inquiry, Tail, Verdict
from dagwright.remote.wording import error_of


def _why_no_next_run(status: Json) -> str | None:
    ready = status.get("conditions", [{}])[0]
    is_held = ready.get("status") == "False" or ("schedule" in status and "nextRun" not in status)
    return ready.get("message") if is_held else None


async def _run_meant(session: Session, name: str) -> FoundRun:
    """A Pipeline stands for its earliest run that has not ended, or else for its latest run."""
    if run := await session.client.get(RUNS, session.namespace, name):
        return FoundRun(run, session)
    pipeline = await session.client.get(PIPELINES, session.namespace, name)
    if pipeline and (error := error_of((await with_error(session, pipeline))["status"])):
        console().print(Text(f"For the Pipeline {name}, {error}"))
    for awaited in pipeline["status"].get("awaitedUpdates", ()) if pipeline else ():
        console().print(Text(f"A trigger of {name} waits for an update of {awaited}"))
    # Runs that are restored, or that wait for their Pipeline, have no date yet.
    undated = session.client.list(RUNS, session.namespace, labelSelector=of_pipeline(name))
    live = await session.runs_of(name) or [run async for run in undated]
    if run := next((run for run in live if "finishedAt" not in run["status"]), None):
        return FoundRun(run, session)
    if not (pipeline or live) and (found := await stored_run(session, name)):
        return found
    # The cluster may have kept an old failure longer than the success that came after it.
    page = await page_of(session, Choice(name), 1, live)
    if page.trouble:
        click.echo(f"Warning: {page.trouble}", err=True)
    for latest in page.runs:
        if pipeline and (held := _why_no_next_run(pipeline["status"])):
            console().print(Text(f"The Pipeline {name} has no next run: {held}"))
        return await find_run(session, latest.handle) if latest.is_stored else FoundRun(latest.run, session)
    if not pipeline:
        return FoundRun(await session.existing(RUNS, name), session)
    status = pipeline["status"]
    told = status.get("conditions", [{}])[0].get("message", "it has no status yet")
    due = f"; the next is due at {status['nextRun']}" if "nextRun" in status else ""
    raise Refusal(f"the Pipeline {name} has no runs ({told}){due}")


async def _findings(session: Session, name: str, task: str | None) -> AsyncIterator[Finding]:
    if backfill := backfill_named(name):
        if task:
            raise click.UsageError("a backfill has no tasks; name one of its runs")
        return Inquiry(session).of_backfill(await session.existing(BACKFILLS, backfill))
    if (parts := name.partition("/"))[0] in ("dataset", "dwd") and parts[2] and not task:
        return Inquiry(session).of_dataset(parts[2])
    found = await _run_meant(session, name)
    if found.is_stored:
        click.echo(f"({note_on(found)})", err=True)
    return Inquiry(session).of_found(found, task)


async def why(session: Session, name: str, task: str | None) -> None:
    screen, fixes = console(), []
    async for finding in await _findings(session, name, task):
        if isinstance(finding, Fix):
            fixes.append(finding)
        elif isinstance(finding, Verdict):
            screen.print(verdict(reference_from(session.namespace, (finding.namespace, finding.run)), finding.status))
        elif isinstance(finding, Culprit):
            entry = finding.entry
            screen.print(Text(f"  {finding.path} is {entry.phase}" + f": {entry.message}" * bool(entry.message)))
        elif isinstance(finding, Tail):
            screen.print(Text("\n".join(f"  │ {line}" for line in finding.lines), "dim"))
        else:
            screen.print(Text(f"  {finding}"))
    if fixes:
        screen.print("\nTo put it right:", style="bold")
    for fix in dict.fromkeys(fixes):
        screen.print(Text.assemble(f"  {fix.command}", (f"  # {fix.note}" if fix.note else "", "dim")))


async def _log(session: Session, wanted: Wanted, follow: bool) -> Log:
    try:
        found = await find_run(session, wanted.run)
    except Refusal:
        if archive.is_configured():
            with contextlib.suppress(Missing):
                return await open_log(session, None, wanted)
        raise
    run = await wait_for_start(session, found.run, wanted) if follow and not found.is_stored else found.run
    return await open_log(found.session, run, wanted, follow=follow)


async def logs(session: Session, wanted: Wanted, follow: bool) -> None:
    log = await _log(waiting(session) if follow else session, wanted, follow)
    told = [*log.notes]
    for note in told:
        click.echo(f"({note})", err=True)
    async for piece in log.pieces:
        click.echo(piece, nl=False)
    for note in log.notes[len(told) :]:
        click.echo(f"({note})", err=True)
