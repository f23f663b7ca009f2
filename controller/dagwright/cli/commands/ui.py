import logging
from typing import TYPE_CHECKING

import click

from dagwright.cli.options import context_option

if TYPE_CHECKING:
    from dagwright.remote.session import Session
    from dagwright.runner.protocol import collect_seldom

    collect_seldom()


async def _serve(
    session: "Session", port: int, shared: bool, offer: tuple[str, ...], namespace: str | None, context: str | None
) -> None:
    from dagwright.web.access import OwnAccess, SharedAccess
    from dagwright.web.formats import url
    from dagwright.web.server import serve
    from dagwright.web.viewer import Offer

    if shared:
        shared_access = SharedAccess(session.client, Offer(context, offer))
        await serve(shared_access, "", "", port, lambda port: click.echo(f"Listening on port {port}"))
        return

    def announce(port: int) -> None:
        click.echo(f"The dashboard is at http://127.0.0.1:{port}{url(namespace, token=access.token)}")

    access = OwnAccess(session.client, Offer(context))
    await serve(access, f" --context {context}" if context else "", "127.0.0.1", port, announce)


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 takes any free one.")
@click.option("--shared", is_flag=True, help="Listen on every address, and act only with each viewer's own token.")
@click.option(
    "--offer",
    metavar="NAMESPACE",
    multiple=True,
    help="With --shared: one to offer to viewers who may see it. Default: all that the dashboard's own login can list.",
)
@click.option("-n", "--namespace", metavar="NAME", help="The one to open. Default: all that you may see.")
@context_option
def ui(port: int, shared: bool, offer: tuple[str, ...], namespace: str | None, context: str | None) -> None:
    """Serve the dashboard. It acts with your kubeconfig."""
    from dagwright.cli.cluster import against_cluster

    if offer and not shared:
        raise click.UsageError("--offer goes with --shared")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    against_cluster(
        context, namespace, lambda session: _serve(session, port, shared, offer, namespace, context), anonymous=shared
    )
