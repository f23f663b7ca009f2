"""Chooses the runs that `get` lists, from the cluster and the store."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

import click

from dagwright.api.fields import Json
from dagwright.api.positions import END, digits_of, position_of
from dagwright.remote.history import Choice, Listed, Page, page_of
from dagwright.remote.runs import find_run
from dagwright.remote.session import Refusal, Session
from dagwright.remote.store import BRIEFLY, PATIENTLY

_RUNS = 50
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


@dataclass(frozen=True)
class Filters:
    """Holds the options of `get` that choose among runs, as they were typed."""

    phases: tuple[str, ...] = ()
    start: str | None = None
    end: str | None = None
    before: str | None = None
    limit: int | None = None

    def __bool__(self) -> bool:
        return self != Filters()


async def _zone(session: Session, pipeline: str | None) -> tzinfo:
    from dagwright.remote.pipelines import outline_in

    try:
        return (await outline_in(session, pipeline)).zone if pipeline else UTC
    except Refusal:
        click.echo(f"The Pipeline {pipeline} is gone or not valid, so dates are read as UTC.", err=True)
        return UTC


async def choice_of(session: Session, pipeline: str | None, filters: Filters) -> Choice:
    after, before = "", END
    if filters.start is not None or filters.end is not None:
        from dagwright.engine.schedule.dates import in_utc, parse_end, parse_start

        zone = await _zone(session, pipeline)
        if filters.start is not None:
            after = digits_of(parse_start(in_utc(filters.start), ("--from",), zone))
        if filters.end is not None:
            before = digits_of(parse_end(in_utc(filters.end), ("--to",), zone)) + END
        if after > before:
            raise click.UsageError("--from is later than --to")
    if filters.before is not None:
        before = min(before, position_of((await find_run(session, filters.before)).run))
    return Choice(pipeline, [phase.title() for phase in filters.phases], after, before)


def live_runs(choice: Choice, filters: Filters, live: Sequence[Json]) -> list[Listed]:
    """Chooses among the runs of the cluster alone."""
    chosen = sorted(filter(choice.takes, live), key=position_of if filters else _creation)
    return [Listed(run, False) for run in chosen[-(filters.limit or 0) :]]


def _creation(run: Json) -> str:
    return str(run["metadata"]["creationTimestamp"])


async def live_and_stored_runs(session: Session, choice: Choice, filters: Filters, live: Sequence[Json]) -> Page:
    if filters:
        count = filters.limit or (sys.maxsize if filters.start else _RUNS)
        return await page_of(session, choice, count, live, silence=PATIENTLY)
    stored = await page_of(session, choice, _RUNS, (), hidden=live, silence=BRIEFLY)
    runs = [*stored.runs, *(Listed(run, False) for run in live)]
    return stored._replace(runs=sorted(runs, key=lambda each: _creation(each.run)))


def tell_what_is_left_out(page: Page, filters: Filters) -> None:
    """With a filter, a list that lacks the store's runs is a failure, so that no script takes it for whole."""
    if page.trouble and filters:
        raise click.ClickException(page.trouble)
    if page.trouble:
        click.echo(f"Warning: {page.trouble}", err=True)
    elif page.edge and filters and page.runs:
        click.echo(f"For older runs, add --before {page.runs[0].handle}", err=True)
    elif page.edge:
        click.echo("The store has older runs. Reach them with --limit, or with --from and --to.", err=True)


def age_of(run: Json) -> str:
    seconds = max(0, int((datetime.now(UTC) - datetime.fromisoformat(_creation(run))).total_seconds()))
    return next((f"{seconds // size}{unit}" for unit, size in _UNITS if seconds >= 2 * size), f"{seconds}s")
