"""These commands only read a cluster."""

from typing import Any

import click

from dagwright.cli import completion
from dagwright.cli.options import cluster_options


@click.command()
@click.argument(
    "words", nargs=-1, metavar="[pipelines|runs|backfills|datasets|pools] [NAME] [TASK]", shell_complete=completion.runs
)
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print the resources themselves.")
@click.option("-w", "--watch", is_flag=True, help="Show it again at each change. For one run, until it ends.")
@click.option("-A", "--all-namespaces", "everywhere", is_flag=True, help="List across all namespaces.")
@click.option(
    "--phase",
    "phases",
    multiple=True,
    type=click.Choice(["queued", "running", "succeeded", "failed", "cancelled"], case_sensitive=False),
    help="List only runs in this phase. It can be repeated.",
)
@click.option("--from", "start", metavar="DATE", help="List every run whose logical date is this or later.")
@click.option("--to", "end", metavar="DATE", help="List only runs whose logical date is this or earlier.")
@click.option("--before", metavar="RUN", help="List only runs that come before this one.")
@click.option("--limit", type=click.IntRange(1), help="List only so many runs, the latest by logical date.")
@cluster_options
def get(
    words: tuple[str, ...],
    output: str | None,
    watch: bool,
    everywhere: bool,
    context: str | None,
    namespace: str | None,
    **chosen: Any,
) -> None:
    """List pipelines, runs, backfills, datasets or pools, or show a run's tasks.

    A NAME alone is a run, or a Pipeline whose runs to list. TASK is any path in a run, such as customer[3].load.
    Runs that have left the cluster come from the store, where a run's UID also finds it.
    """
    from dagwright.cli import listing
    from dagwright.cli.cluster import against_cluster
    from dagwright.cli.run_list import Filters

    filters = Filters(**chosen)
    against_cluster(context, namespace, lambda session: listing.get(session, words, output, watch, everywhere, filters))


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.argument("task", required=False, shell_complete=completion.tasks)
@cluster_options
def why(run: str, task: str | None, context: str | None, namespace: str | None) -> None:
    """Find the first cause of a failed or stuck run, and its fix.

    RUN may also be a Pipeline, backfill/NAME or dataset/NAME. With TASK, it looks only at that path.
    """
    from dagwright.cli import explaining
    from dagwright.cli.cluster import against_cluster

    against_cluster(context, namespace, lambda session: explaining.why(session, run, task))


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.argument("task", default="", shell_complete=completion.tasks)
@click.option("--attempt", type=click.IntRange(1), help="Default: the latest.")
@click.option("--index", type=click.IntRange(0), help="Which item of a forEach.")
@click.option(
    "--callback", type=click.Choice(["failure", "retry", "success", "late"]), help="That of TASK, or of the run."
)
@click.option("--firing", type=click.IntRange(0), help="Which time that the callback fired. Default: the latest.")
@click.option("-f", "--follow", is_flag=True, help="Wait for the attempt to start, and stream its log.")
@cluster_options
def logs(
    run: str,
    task: str,
    attempt: int | None,
    index: int | None,
    callback: str | None,
    firing: int | None,
    follow: bool,
    context: str | None,
    namespace: str | None,
) -> None:
    """Print the log of any attempt of a task, or of a path such as customer[3].load.

    It comes from the store and the pod, or else from the archive, or else from the tail that is kept of a failure.
    """
    from dagwright.cli import explaining
    from dagwright.cli.cluster import against_cluster
    from dagwright.remote.attempts import Wanted

    if not task and not callback:
        raise click.UsageError("Missing argument 'TASK'.")
    if firing is not None and not callback:
        raise click.UsageError("--firing goes with --callback")
    against_cluster(
        context,
        namespace,
        lambda session: explaining.logs(session, Wanted(run, task, attempt, index, callback, firing), follow),
    )
