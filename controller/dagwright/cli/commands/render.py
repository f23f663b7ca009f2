from pathlib import Path
from typing import Any

import click

from dagwright.cli.options import EXISTING_PATH, local_run_options, pairs


@click.command()
@click.argument("file", type=EXISTING_PATH)
@click.argument("task")
@local_run_options
@click.option("--output", "outputs", metavar="TASK=JSON", multiple=True, callback=pairs, help="An upstream output.")
@click.option("--index", type=click.IntRange(0), default=0, help="Which item of a forEach. Default: the first.")
@click.option("--pod", "as_pod", is_flag=True, help="Print the pod that the controller would create.")
def render(file: Path, task: str, outputs: dict[str, str], index: int, as_pod: bool, **options: Any) -> None:
    """Print a task with its defaults merged in and its templates filled.

    An upstream output that is not given with --output stays as its template. A task of a group is GROUP.TASK.
    """
    from dagwright.authoring.writing import to_yaml
    from dagwright.cli.local_setup import json_options, set_up
    from dagwright.cli.rendering import rendered

    setup = set_up(file, **options)
    setup.check_names(task)
    click.echo(
        to_yaml(rendered(setup.facts.view, task, json_options("--output", outputs), index, as_pod=as_pod)), nl=False
    )
