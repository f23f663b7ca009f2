"""Declares `dagwright top`."""

from typing import Any

import click

from dagwright.cli import completion
from dagwright.cli.options import cluster_options


@click.command()
@click.argument("pipeline", required=False, shell_complete=completion.pipelines)
@click.option(
    "--since", metavar="DURATION", default="30d", show_default=True, help="Count runs that ended within this."
)
@click.option(
    "--by",
    type=click.Choice(["time", "cpu", "memory", "unused-cpu", "unused-memory"]),
    default="time",
    show_default=True,
    help="What to rank by.",
)
@click.option("--limit", type=click.IntRange(1), help="List only so many tasks. Default: 20, and with -o all.")
@click.option("--suggest", is_flag=True, help="Print the resources that would fit each task, as YAML.")
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print the figures and the suggestions.")
@click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="Rank across all namespaces.")
@cluster_options
def top(context: str | None, namespace: str | None, **chosen: Any) -> None:
    """Rank tasks by time, use or unused requests, and suggest resources.

    It covers the runs of one PIPELINE or of all, in the cluster and in the store.
    """
    from dagwright.cli import top as ranking
    from dagwright.cli.cluster import against_cluster

    against_cluster(context, namespace, lambda session: ranking.top(session, ranking.Options(**chosen)))
