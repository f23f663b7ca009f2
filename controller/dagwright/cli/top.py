"""Prints the tasks that have used the most, and the `resources` that would fit them."""

from collections.abc import Sequence
from dataclasses import dataclass

import click

from dagwright.api.fields import Json
from dagwright.cli import display
from dagwright.cli.documents import print_as
from dagwright.engine.cost import Row, average_cpu, ranked
from dagwright.kube.client import PIPELINES
from dagwright.remote import cost_wording
from dagwright.remote.cost import Report, parse_since, report_of
from dagwright.remote.session import Session

_FIGURES = ("runs", "attempts", "seconds", "cpuSeconds", "peakMemory", "unusedCpuSeconds", "unusedByteSeconds")
_FIGURES_OF_KILLS = ("killedAt", "raisedTo")
_ROWS = 20


@dataclass(frozen=True)
class Options:
    """Holds the options of `top`, as they were typed."""

    pipeline: str | None
    since: str
    by: str
    limit: int | None
    suggest: bool
    output: str | None
    everywhere: bool


def _row_as_json(row: Row) -> Json:
    figures = {name: row.tally.get(name) for name in (*_FIGURES, *_FIGURES_OF_KILLS)}
    figures |= {"averageCpu": average_cpu(row.tally)} | {
        name: row.tally.get(name, 0) for name in ("kills", "unmeasured")
    }
    named = {"namespace": row.namespace, "pipeline": row.pipeline, "task": row.task}
    rounded = {name: value and round(value, 4) for name, value in figures.items()}
    return named | rounded | {"resources": row.resources, "suggested": row.suggestion}


def _as_json(report: Report, rows: Sequence[Row]) -> Json:
    covered = {"since": f"{report.since:%Y-%m-%dT%H:%M:%SZ}", "earliest": report.earliest, "runs": report.runs}
    return covered | {"fromStore": report.from_store, "warnings": report.warnings, "tasks": [*map(_row_as_json, rows)]}


def _print_table(rows: Sequence[Row], options: Options) -> None:
    first = 0 if options.everywhere else 2 if options.pipeline else 1
    notes = ["; ".join(cost_wording.notes_on(row.tally)) for row in rows]
    headings = [*Row._fields[first:3], *(each.heading for each in cost_wording.COLUMNS), "note" * any(notes)]
    cells = (
        [
            *(row.namespace, row.pipeline, row.task)[first:],
            *(each.words(row.tally) for each in cost_wording.COLUMNS),
            note,
        ]
        for row, note in zip(rows, notes, strict=True)
    )
    display.console().print(display.table(headings, cells))


def _print_suggestions(rows: Sequence[Row], options: Options) -> None:
    for number, row in enumerate(rows):
        where = f"{row.namespace}/" * options.everywhere + row.pipeline
        comment = "; ".join([f"{where}: {row.task}", *cost_wording.notes_on(row.tally)])
        suggested = cost_wording.suggested_yaml(row) or "# There is nothing to suggest."
        click.echo("---\n" * bool(number) + f"# {display.printable(comment)}\n{suggested}")


def _tell_about(report: Report, shown: Sequence[Row], total: int, options: Options) -> None:
    lines = [cost_wording.coverage(report), None if options.suggest else cost_wording.about_unknowns(shown)]
    if len(shown) < total:
        lines.append(f"these are {len(shown):,} of {total:,} tasks; --limit shows more")
    if not options.suggest and any(row.suggestion for row in shown):
        lines.append("--suggest prints resources that would fit")
    if report.runs and not total:
        lines.append("no attempt with a pod has ended in them")
    for line in filter(None, lines):
        click.echo(f"{line[0].upper()}{line[1:]}.", err=True)


async def top(session: Session, options: Options) -> None:
    """Fails if the store is away, so that no script takes the figures for whole."""
    length = parse_since(options.since, "--since")
    report = await report_of(session, length, options.pipeline, everywhere=options.everywhere)
    if options.pipeline and not (report.runs or report.is_store_away or options.everywhere):
        await session.existing(PIPELINES, options.pipeline)
    rows = ranked(report.by_namespace, options.by)
    shown = rows[: options.limit or (None if options.output else _ROWS)]
    if options.output:
        print_as(_as_json(report, shown), options.output)
    else:
        if shown:
            (_print_suggestions if options.suggest else _print_table)(shown, options)
        _tell_about(report, shown, len(rows), options)
    for warning in report.warnings:
        click.echo(f"Warning: {warning}", err=True)
    if report.is_store_away:
        raise click.exceptions.Exit(1)
