"""The chart runs these commands, or an administrator."""

import json
import logging
import os
import re
import signal
from typing import Any

import click

from dagwright.cli.options import context_option

_namespaces = click.option(
    "-n", "--namespace", "namespaces", metavar="NAME", multiple=True, help="A namespace to serve. Default: all."
)
_role_binding = click.option(
    "--role-binding", metavar="NAME", help="The RoleBinding that gives the controller its rights in each namespace."
)
_log_level = click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning"]), default="info", show_default=True
)
_log_format = click.option("--log-format", type=click.Choice(["json", "text"]), default="json", show_default=True)


def _pod_template(_: click.Context, __: click.Parameter, text: str) -> Any:
    from dagwright.api.problems import Invalid, parse
    from dagwright.api.task import TaskSettings

    try:
        return parse(TaskSettings, {"podTemplate": json.loads(text)}, at=()).pod_template
    except (ValueError, Invalid) as error:
        raise click.BadParameter(str(error)) from None


def _address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None or text == "off":
        return None
    if not (found := re.fullmatch(r"\[?([-\w.:]*)\]?:(\d{1,5})", text, re.ASCII)) or int(found[2]) > 65535:
        raise click.BadParameter(f"{text!r} is not of the form HOST:PORT or :PORT")
    return found[1], int(found[2])


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    from dagwright.api.quantities import exactly

    if text is None:
        return None
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?([kMGTPE]|[KMGTPE]i)?", text) or exactly(text) < 2**20:
        raise click.BadParameter(f"{text!r} is not a size of 1Mi or more, such as 10Gi")
    return int(exactly(text))


def _set_up_logging(level: str, log_format: str) -> None:
    from pythonjsonlogger.json import JsonFormatter

    logging.basicConfig(level=level.upper(), format="%(asctime)s %(levelname)s %(message)s")
    if log_format == "json":
        fields = {"levelname": "level", "name": "logger"}
        logging.root.handlers[0].setFormatter(
            JsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=fields, timestamp="time")
        )
    logging.captureWarnings(True)
    # The archive's client logs each request, and a traceback for each one that fails.
    logging.getLogger("elastic_transport").setLevel(logging.ERROR)


@click.command()
@click.option("--task-image", required=True, metavar="IMAGE", help="Dagwright's image, for tasks that name none.")
@click.option(
    "--task-pod-template", metavar="JSON", default="{}", callback=_pod_template, help="Merged under each task's own."
)
@_namespaces
@_role_binding
@context_option
@click.option("--run-url", metavar="URL", help="What run_url is in templates, with {namespace} and {name} in it.")
@click.option(
    "--lease", metavar="NAME", help="Work only while holding this Lease, so that another replica can stand by."
)
@click.option("--listen", metavar="HOST:PORT", callback=_address, help="Serve /healthz and /metrics there.")
@click.option(
    "--reports",
    metavar="HOST:PORT|off",
    default=":0",
    callback=_address,
    help="Where pods reach this process to report a success. Default: any port of its address towards the cluster.",
)
@click.option("--store", metavar="NAME", help="The store's Secret, in this process's own namespace.")
@_log_level
@_log_format
def controller(log_level: str, log_format: str, **options: Any) -> None:
    """Run the controller."""
    # A container's first process ignores a signal that it has no handler for, and the imports take a while.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from dagwright.cli.cluster import against_cluster
    from dagwright.operator.main import serve
    from dagwright.operator.settings import Settings
    from dagwright.runner.protocol import TaskError, collect_seldom

    collect_seldom()
    _set_up_logging(log_level, log_format)
    try:
        against_cluster(options["context"], None, lambda session: serve(session.client, Settings(**options)))
    except TaskError as error:
        raise click.ClickException(str(error)) from None


@click.command()
@click.option("--url", required=True, metavar="URL", help="Where the data lies: file://, s3://, gs:// or az://.")
@click.option("--name", required=True, metavar="NAME", help="The store's Service and Secret, in its own namespace.")
@click.option("--listen", required=True, metavar="HOST:PORT", callback=_address, help="Serve HTTPS there.")
@click.option("--address", metavar="HOST:PORT", help="Where pods reach this process. Default: at the Service.")
@click.option("--size", metavar="SIZE", callback=_size, help="The most to keep in a folder, such as 10Gi.")
@click.option("--owner", metavar="NAME", help="A ClusterRole with which the viewers' passes are to be removed.")
@click.option("--metrics", metavar="HOST:PORT", callback=_address, help="Serve /healthz and /metrics there.")
@_namespaces
@context_option
@_log_level
@_log_format
def store(context: str | None, log_level: str, log_format: str, **options: Any) -> None:
    """Run the store of logs, finished runs and large outputs."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from dagwright.cli.cluster import against_cluster
    from dagwright.runner.protocol import TaskError
    from dagwright.store.main import Settings, serve

    _set_up_logging(log_level, log_format)
    try:
        against_cluster(context, None, lambda session: serve(session.client, Settings(**options)))
    except TaskError as error:
        raise click.ClickException(str(error)) from None


@click.command()
@click.option("--listen", required=True, metavar="HOST:PORT", callback=_address, help="Serve HTTP there.")
@_namespaces
@context_option
@_log_level
@_log_format
def webhooks(
    listen: tuple[str, int], namespaces: tuple[str, ...], context: str | None, log_level: str, log_format: str
) -> None:
    """Run the receiver of webhooks."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from dagwright.cli.cluster import against_cluster
    from dagwright.runner.protocol import TaskError
    from dagwright.webhooks.main import serve

    _set_up_logging(log_level, log_format)
    try:
        against_cluster(context, None, lambda session: serve(session.client, listen, namespaces))
    except TaskError as error:
        raise click.ClickException(str(error)) from None


@click.command()
@_namespaces
@_role_binding
@click.option(
    "--stop", metavar="DEPLOYMENT", help="First scale the controller's Deployment to zero, and wait for that."
)
@context_option
def release_pods(namespaces: tuple[str, ...], role_binding: str | None, stop: str | None, context: str | None) -> None:
    """Free task pods and runs after the controller is removed.

    Takes Dagwright's finalizers off them, so that they can be deleted.
    No teardown runs after that. `helm uninstall` runs this.
    """
    from dagwright.cli.cluster import against_cluster
    from dagwright.kube.client import ApiError
    from dagwright.operator.housekeeping.uninstall import release, stop_controller
    from dagwright.remote.session import Session

    async def release_all(session: Session) -> None:
        if stop:
            await stop_controller(session.client, stop)
        for namespace in namespaces or [""]:
            try:
                async for line in release(session.client, namespace, role_binding):
                    click.echo(line)
            except ApiError as error:
                # The controller's rights in a listed namespace go when that is deleted.
                if not (stop and error.code == 403):
                    raise
                click.echo(f"Left out {namespace}: {error}")

    against_cluster(context, None, release_all)
