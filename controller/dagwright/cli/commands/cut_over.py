import sys
from datetime import timedelta
from pathlib import Path

import click

from dagwright.cli.options import cluster_options, python_option

_NOT_WHOLE = 3


def _duration(_: click.Context, __: click.Parameter, text: str) -> timedelta:
    from dagwright.api.fields import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("dags", metavar="[DAG]...", nargs=-1)
@python_option("The Python that has your Airflow. Default: Dagwright's own.")
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Copy the settings: Secrets to the cluster, and the rest to this folder.",
)
@click.option(
    "--secrets",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the Secrets to this private file instead.",
)
@click.option("--plain", metavar="PATTERN", multiple=True, help="Variables that are not secret, and may go to DIR.")
@click.option("--env", metavar="PATTERN", multiple=True, help="Further variables of this environment that tasks need.")
@click.option(
    "--wait",
    metavar="DURATION",
    default="10m",
    show_default=True,
    callback=_duration,
    help="How long to wait for Airflow's runs to end.",
)
@click.option(
    "--prefer", type=click.Choice(["airflow", "cluster"]), help="Whose value counts if both have changed a variable."
)
@click.option("--dry-run", is_flag=True, help="Print the report, and change nothing.")
@cluster_options
def cut_over(
    *,
    dags: tuple[str, ...],
    python: str | None,
    out: Path | None,
    secrets: Path | None,
    plain: tuple[str, ...],
    env: tuple[str, ...],
    wait: timedelta,
    prefer: str | None,
    dry_run: bool,
    namespace: str | None,
    context: str | None,
) -> None:
    """Copy Airflow's settings, and hand DAGs over to their Pipelines.

    Run it with the environment of Airflow's scheduler. A DAG can be a pattern, such as 'sales_*'.
    Exits 1 if a DAG was not moved, and 3 if something could not be kept.
    """
    from dagwright.airflow.cut_over.asking import airflow_in
    from dagwright.airflow.cut_over.carrying import Carrier
    from dagwright.airflow.cut_over.copying import check_secrets_file, copy_settings
    from dagwright.airflow.cut_over.handing_over import Handover
    from dagwright.airflow.cut_over.report import Report
    from dagwright.airflow.cut_over.settings import Choices
    from dagwright.cli.cluster import against_cluster
    from dagwright.remote.session import Session

    if bool(out) == bool(dags):
        raise click.UsageError("either give --out to copy the settings, or name the DAGs to move")
    if not out and (secrets or plain or env):
        raise click.UsageError("--secrets, --plain and --env need --out")
    report = Report()

    async def work(session: Session) -> None:
        if out and secrets:
            check_secrets_file(secrets, out)
        with airflow_in(python or sys.executable) as airflow:
            if out:
                await copy_settings(session, airflow, Choices(env, plain), out, secrets, report, is_dry_run=dry_run)
            else:
                handover = Handover(Carrier(session, airflow, report, prefer, dry_run))
                await handover.run(dags, wait, lambda text: click.echo(text, err=True))

    try:
        against_cluster(context, namespace, work)
    finally:
        for line in report.lines(is_dry_run=dry_run):
            click.echo(line)
    sys.exit(1 if report.refused else _NOT_WHOLE if report.lost else 0)
