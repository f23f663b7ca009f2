import json
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import click

from dagwright.cli.options import EXISTING_PATH, pipeline_option


@click.command()
@click.argument("file", type=EXISTING_PATH)
@click.option("--now", metavar="TIME", help="When the Pipeline is applied. Default: now.")
@click.option("--count", type=click.IntRange(1, 100_000), default=10, show_default=True, help="How many runs to show.")
@click.option("--json", "as_json", is_flag=True, help="Print a list of runAfter, logicalDate and dataInterval, in UTC.")
@pipeline_option
def schedule(file: Path, now: str | None, count: int, as_json: bool, pipeline: str | None) -> None:
    """Show the runs that a new Pipeline would get."""
    from dagwright.api.problems import Invalid
    from dagwright.api.timeline import moment_at
    from dagwright.cli.files import choose_pipeline, read_files
    from dagwright.engine.datasets.windows import time_of, window
    from dagwright.engine.schedule.cron import in_words
    from dagwright.engine.schedule.dates import parse_date, shown
    from dagwright.engine.schedule.position import upcoming
    from dagwright.engine.schedule.timetable import Interval

    chosen = choose_pipeline(read_files(file, ()), file, pipeline)
    if (timetable := chosen.definition.timetable) is None:
        raise click.ClickException(f"{chosen.name} has no schedule; set spec.schedule.cron or spec.schedule.every")
    try:
        moment = datetime.now(UTC) if now is None else parse_date(now, ("--now",), timetable.zone)
    except Invalid as invalid:
        raise click.ClickException(str(invalid)) from None
    intervals = list(islice(upcoming(timetable, moment), count))

    def needed(interval: Interval) -> Iterator[tuple[str, datetime, datetime]]:
        for need in chosen.definition.spec.needs:
            start, end = window(timetable, time_of(timetable, interval), need.seconds)
            yield need.dataset, moment_at(start), moment_at(end)

    def as_data(interval: Interval) -> dict[str, object]:
        span = {"start": shown(interval.start), "end": shown(interval.end)}
        needs = [{"dataset": name, "start": shown(start), "end": shown(end)} for name, start, end in needed(interval)]
        more = {"needs": needs} if needs else {}
        return {"runAfter": span["end"], "logicalDate": span["start"], "dataInterval": span, **more}

    if as_json:
        click.echo(json.dumps(list(map(as_data, intervals)), indent=2))
        return

    def local(instant: datetime) -> str:
        return instant.astimezone(timetable.zone).strftime("%a %Y-%m-%d %H:%M:%S %z")

    words = f" ({'; '.join(map(in_words, crons))})" if (crons := chosen.definition.spec.schedule.cron) else ""
    click.echo(f"{chosen.name}: {timetable.summary}{words}, catchup {'on' if timetable.catchup else 'off'}")
    click.secho(f"{'LOGICAL DATE':31}RUNS AT", bold=True)
    for interval in intervals:
        click.echo(f"{local(interval.start)}  {local(interval.end)}{'  (due)' if interval.end <= moment else ''}")
        for dataset, start, end in needed(interval):
            click.secho(f"  needs {dataset} from {local(start)} to {local(end)}", dim=True)
    if len(intervals) < count:
        click.echo(
            "The schedule ends there." if intervals else "No run: no tick is left between the dates, or catchup is off."
        )
