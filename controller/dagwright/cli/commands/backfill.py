import sys
from typing import Any

import click

from dagwright.cli import completion
from dagwright.cli.options import cluster_options, comment_option, param_option


@click.command()
@click.argument("pipeline", shell_complete=completion.pipelines)
@click.option("--from", "start", metavar="DATE", required=True, help="The earliest logical date.")
@click.option("--to", "end", metavar="DATE", required=True, help="The latest. A date alone includes its whole day.")
@click.option(
    "--rerun",
    type=click.Choice(["missing", "failed", "stale", "all"], case_sensitive=False),
    default="missing",
    show_default=True,
    help="Run the dates that never ran, also those that failed, only the stale ones, or all.",
)
@click.option("--downstream", is_flag=True, help="Then run again all that this makes stale, down the whole lineage.")
@click.option("--max-active-runs", type=click.IntRange(1), help="How many runs at once. Default: as in the Pipeline.")
@param_option
@comment_option
@click.option("--dry-run", is_flag=True, help="Show which dates would run, and create nothing.")
@click.option("--wait/--no-wait", default=True, help="Follow the progress, and exit 0 only if every run succeeded.")
@cluster_options
def backfill(context: str | None, namespace: str | None, **options: Any) -> None:
    """Run a pipeline for each interval in a range of dates."""
    from dagwright.cli.backfilling import run_backfill
    from dagwright.cli.cluster import against_cluster

    sys.exit(0 if against_cluster(context, namespace, lambda session: run_backfill(session, **options)) else 1)
