"""Has the commands with which administrators look after the store's data."""

import re

import click

from dagwright.cli.options import cluster_options


def _checked_store(_context: click.Context, _option: click.Parameter, store: str) -> str:
    if not re.fullmatch(r"[-a-z0-9]+/[-a-z0-9]+", store):
        raise click.BadParameter(f"{store!r} is not of the form NAMESPACE/NAME")
    return store


_store = click.option(
    "--store",
    metavar="NAMESPACE/NAME",
    default="dagwright/dagwright-store",
    show_default=True,
    callback=_checked_store,
    help="The store's Service.",
)


@click.command()
@click.option("--from", "uid", metavar="UID", help="Which of the earlier namespaces, if there were several.")
@_store
@cluster_options
def adopt_history(uid: str | None, store: str, namespace: str | None, context: str | None) -> None:
    """Give a namespace the stored runs of a deleted one of the same name.

    It is for administrators, as it reads the store's Secret.
    If it is interrupted, run it again.
    """
    from dagwright.cli.cluster import against_cluster
    from dagwright.remote.administering import adopt

    click.echo(against_cluster(context, namespace, lambda session: adopt(session, store, uid)))


@click.command()
@click.argument("run")
@_store
@cluster_options
def delete_history(run: str, store: str, namespace: str | None, context: str | None) -> None:
    """Delete a run from the store for good, with its logs and outputs.

    It is for administrators, as it reads the store's Secret.
    The run must have left the cluster.
    """
    from dagwright.cli.cluster import against_cluster
    from dagwright.remote.administering import delete

    click.echo(against_cluster(context, namespace, lambda session: delete(session, store, run)))
