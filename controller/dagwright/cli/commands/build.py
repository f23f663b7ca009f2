import sys
from pathlib import Path

import click

from dagwright.cli.options import EXISTING_PATH


@click.command()
@click.argument("path", type=EXISTING_PATH)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, allow_dash=True, path_type=Path),
    metavar="FOLDER",
    help="Where the YAML goes, or - to print it. Default: beside each Python file.",
)
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if the YAML is not what would be written.")
@click.option("--git", is_flag=True, help="Refer to the code in this checkout's remote, instead of holding its files.")
@click.option("--ref", help="With --git: a branch or a tag. Default: the last commit that changed the project.")
@click.option("--connection", metavar="SECRET", help="With --git: the Secret that has the repository's login.")
def build(path: Path, output: Path | None, check: bool, git: bool, **of_git: str | None) -> None:
    """Write the Pipelines of Python files as YAML."""
    from dagwright.authoring.building import built, difference, refers_to_git, stale
    from dagwright.authoring.writing import BuildOptions
    from dagwright.cli.files import read_files

    printing = output == Path("-")
    if printing and check:
        raise click.UsageError("--check compares files, so it cannot go with -o -")
    if (given := {name: value for name, value in sorted(of_git.items()) if value is not None}) and not git:
        raise click.UsageError(f"--{min(given)} goes with --git")
    target = None if printing else output
    wanted = built(read_files(path, (), build=BuildOptions(given if git else None)), path, target, git=git)
    if printing:
        click.echo("---\n".join(wanted.values()), nl=False)
    changes = {} if printing else wanted | dict.fromkeys(stale(path, target, wanted), "")
    if not wanted and not changes:
        raise click.ClickException(f"no Python file at {path} makes a Pipeline")
    if not (git or printing) and (file := next(filter(refers_to_git, wanted), None)):
        raise click.ClickException(
            f"{file} was built with --git; give that again, or delete the file to inline the code"
        )
    try:
        drifts = {file: drift for file, text in changes.items() if (drift := difference(file, text))}
    except FileExistsError as error:
        raise click.ClickException(
            f"{error} was not made by build; move it, or choose another folder with -o"
        ) from None
    for file, drift in drifts.items():
        if check:
            click.echo(drift, nl=False)
        elif changes[file]:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(changes[file], encoding="utf-8", newline="\n")
            click.echo(f"wrote {file}")
        else:
            file.unlink()
            click.echo(f"removed {file}, whose source is gone")
    if check and drifts:
        sys.exit("The YAML is out of date; run the same command without --check.")
    if not drifts and not printing:
        click.echo("The YAML is up to date.")
