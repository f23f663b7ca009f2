from pathlib import Path

import click

from dagwright.cli import completion
from dagwright.cli.options import cluster_options


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.argument("task", shell_complete=completion.tasks)
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@click.option("--to", "target", type=click.Path(path_type=Path), help="Write it to this file or new folder.")
@cluster_options
def output(
    run: str, task: str, keys: tuple[str, ...], target: Path | None, context: str | None, namespace: str | None
) -> None:
    """Print the output of a task, or of a path such as customer[3].load.

    JSON comes as JSON, a table as Parquet, bytes and a file as they are, and a folder as a tar archive unless --to is
    given. Each KEY goes one level into a map or a list.
    """
    from dagwright.cli import exporting
    from dagwright.cli.cluster import against_cluster

    if target and target.exists() and not target.is_file():
        raise click.BadParameter(f"{target} exists and is no file; name a file, or a new folder", param_hint="--to")
    against_cluster(context, namespace, lambda session: exporting.output(session, run, task, keys, target))
