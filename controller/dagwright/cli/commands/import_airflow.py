import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dagwright.cli.options import EXISTING_PATH, python_option

if TYPE_CHECKING:
    from dagwright.airflow.importing import Import
    from dagwright.airflow.loading import Layout

_NOT_WHOLE = 3


def _passes_its_check(done: "Import", layout: "Layout", python: str, extras: tuple[Path, ...]) -> bool:
    from dagwright.airflow.check.check import check
    from dagwright.cli.files import read_files
    from dagwright.local.environment import Sources

    bundle = read_files(extras[0], extras[1:]) if extras else None
    given = Sources(bundle.secrets, bundle.config_maps) if bundle else None
    findings = check(done.manifests, layout, done.files, python, given, done.taken)
    click.echo("\n".join(["", *findings.lines()]), err=True)
    return findings.is_clean


@click.command()
@click.argument("path", type=EXISTING_PATH)
@python_option("The Python that has your Airflow. Default: Dagwright's own.")
@click.option("--image", metavar="IMAGE", help="Your Airflow image. Default: Apache's, of the same version.")
@click.option("--git", "url", metavar="URL", help="Have tasks fetch the project from here, and not from ConfigMaps.")
@click.option("--ref", metavar="REF", help="The branch, tag or commit for --git. Default: the default branch.")
@click.option("--git-connection", metavar="SECRET", help="The Secret with the login for --git.")
@click.option("--service-account", metavar="NAME", help="Run Airflow's classes with this account of yours.")
@click.option(
    "--moved", metavar="DAG", multiple=True, help="Do not pause this DAG, as it has been cut over. * matches any text."
)
@click.option(
    "--secrets",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the passwords that are found in the source to this file, as a Secret. Keep it out of Git.",
)
@click.option("--check", "checks", is_flag=True, help="Compare each task's rendered fields with Airflow's own.")
@click.option(
    "--with",
    "extras",
    type=EXISTING_PATH,
    multiple=True,
    help="Secrets and ConfigMaps for --check. Default: what Airflow has.",
)
def import_airflow(
    path: Path,
    python: str | None,
    image: str | None,
    url: str | None,
    ref: str | None,
    git_connection: str | None,
    service_account: str | None,
    moved: tuple[str, ...],
    secrets: Path | None,
    checks: bool,
    extras: tuple[Path, ...],
) -> None:
    """Print Airflow DAGs as Pipelines, with a report.

    The report goes to standard error. Exits 3 if something could not be kept, and 1 if nothing was imported.
    """
    from dagwright.airflow.loading import CannotLoad, Layout, describing
    from dagwright.authoring.project.ignoring import CannotShip

    if (ref or git_connection) and not url:
        raise click.UsageError("--ref and --git-connection go with --git")
    if extras and not checks:
        raise click.UsageError("--with goes with --check")
    layout, python = Layout.of(path := path.resolve()), python or sys.executable
    try:
        with describing(path, layout, python) as records:
            # These modules load while Airflow does.
            from dagwright.airflow.batch import Options
            from dagwright.airflow.importing import import_dags
            from dagwright.airflow.project import git_for
            from dagwright.airflow.rights import USUAL_ACCOUNTS
            from dagwright.authoring.writing import to_yaml

            accounts = (service_account, service_account) if service_account else USUAL_ACCOUNTS
            git = git_for(layout, url, ref, git_connection) if url else None
            done = import_dags(records, layout, Options(image, git, accounts, moved))
        click.echo("---\n".join(map(to_yaml, done.manifests)), nl=False)
        if secrets:
            secrets.touch(0o600)
            secrets.write_text(to_yaml(done.secret))
        if not done.manifests and not done.report.failures:
            raise click.ClickException(f"Airflow found no DAG at {path}")
        click.echo("\n".join(done.report.lines()), err=True)
        has_passed = not (checks and done.manifests) or _passes_its_check(done, layout, python, extras)
    except (CannotLoad, CannotShip) as error:
        raise click.ClickException(str(error)) from None
    sys.exit(1 if not done.manifests else 0 if done.report.is_whole and has_passed else _NOT_WHOLE)
