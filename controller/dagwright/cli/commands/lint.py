import gc
import sys
from pathlib import Path

import click


@click.command()
@click.argument(
    "paths", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path), metavar="PATH..."
)
@click.option("--allow-none", is_flag=True, help="Pass if the files hold nothing of Dagwright's, as a Git hook needs.")
def lint(paths: tuple[Path, ...], allow_none: bool) -> None:
    """Check the Pipelines and runs in files or folders.

    A PATH of - is standard input. Exits 1 if there is an error. Warnings alone exit 0.
    """
    from dagwright.authoring.bundle import Bundle

    # All that is read stays in use until the end, so looking for garbage would only take a fifth of the time.
    gc.set_threshold(2_000_000)
    bundle = Bundle.read(Path("/dev/stdin") if path == Path("-") else path for path in paths)
    for finding in bundle.findings:
        click.secho(finding.text, fg="red" if finding.error else "yellow")
    if not bundle.resources and not bundle.findings and not allow_none:
        raise click.ClickException(f"found no resource of dagwright.dev in {', '.join(map(str, paths))}")
    errors = sum(finding.error for finding in bundle.findings)
    counts = {"resource": bundle.resources, "error": errors, "warning": len(bundle.findings) - errors}
    click.echo(", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()))
    sys.exit(1 if errors else 0)
