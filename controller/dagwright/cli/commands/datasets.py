from pathlib import Path
from typing import Any

import click

from dagwright.cli import completion
from dagwright.cli.options import EXISTING_PATH, cluster_options


@click.group()
def dataset() -> None:
    """Speak for a producer outside."""


@dataset.command()
@click.argument("name", shell_complete=completion.datasets)
@click.option("--from", "start", metavar="DATE", help="The first instant that was written.")
@click.option(
    "--to", "end", metavar="DATE", help="The instant at which that ends. A date alone includes its whole day."
)
@click.option("--id", "given_id", metavar="ID", help="An update that is sent again with the same id counts once.")
@cluster_options
def update(context: str | None, namespace: str | None, **options: Any) -> None:
    """Say that a dataset has been written.

    With --from and --to, it then covers that time, and what was made from it before is stale.
    Without them, it only gets a new version, which starts the runs of triggers and makes it fresh.
    """
    from dagwright.cli.cluster import against_cluster, waiting
    from dagwright.remote.datasets import update_dataset

    if (options["start"] is None) != (options["end"] is None):
        raise click.UsageError("--from and --to go together")
    answer = against_cluster(context, namespace, lambda session: update_dataset(waiting(session), **options))
    click.echo(f"{options['name']}: {answer}")


@click.command()
@click.argument("name", required=False, shell_complete=completion.datasets)
@click.option(
    "-f", "--file", "paths", type=EXISTING_PATH, multiple=True, help="Read this file or folder, and no cluster."
)
@click.option("-o", "--output", type=click.Choice(["json", "dot"]), help="Print JSON, or a graph for Graphviz.")
@cluster_options
def lineage(
    name: str | None, paths: tuple[Path, ...], output: str | None, context: str | None, namespace: str | None
) -> None:
    """Print how datasets and pipelines are made from each other.

    With the NAME of a dataset or a Pipeline, it prints only what is upstream and downstream of that.
    Write dataset/NAME or pipeline/NAME if both exist. It follows shared datasets as far as you may read.
    """
    from dagwright.cli import lineage as work

    if paths:
        known = work.from_files(paths, namespace or "")
    else:
        from dagwright.cli.cluster import against_cluster
        from dagwright.remote.lineage import read_lineage

        known = against_cluster(context, namespace, read_lineage)
    work.show(known, name, output)
