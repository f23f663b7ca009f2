import sys
from pathlib import Path

import click

from dagwright.cli.options import EXISTING_PATH, python_option

_NOT_WHOLE = 3


@click.command()
@click.argument("path", type=EXISTING_PATH)
@python_option("The Python that has your Airflow. Default: Dagwright's own.")
@click.option("--image", metavar="IMAGE", help="Your Airflow image. Default: Apache's, of the same version.")
def import_airflow(path: Path, python: str | None, image: str | None) -> None:
    """Print Airflow DAGs as Pipelines, with a report.

    The report goes to standard error. Exits 3 if something could not be kept, and 1 if nothing was imported.
    """
    from dagwright.airflow.loading import CannotLoad, Layout, describing

    layout = Layout.of(path := path.resolve())
    try:
        with describing(path, layout, python or sys.executable) as records:
            # These modules load while Airflow does.
            from dagwright.airflow.importing import import_dags
            from dagwright.authoring.writing import to_yaml

            manifests, report = import_dags(records, layout, image)
    except CannotLoad as error:
        raise click.ClickException(str(error)) from None
    click.echo("---\n".join(map(to_yaml, manifests)), nl=False)
    if not manifests and not report.failures:
        raise click.ClickException(f"Airflow found no DAG at {path}")
    click.echo("\n".join(report.lines()), err=True)
    sys.exit(1 if not manifests else 0 if report.is_whole else _NOT_WHOLE)
