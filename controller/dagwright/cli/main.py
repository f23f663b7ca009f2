"""Assembles the `dagwright` command from its subcommands."""

import click

from dagwright.cli.commands import (
    acting,
    backfill,
    build,
    controller,
    cut_over,
    datasets,
    history,
    import_airflow,
    lint,
    looking,
    output,
    render,
    run,
    schedule,
    top,
    ui,
)
from dagwright.runner.protocol import collect_seldom

_SECTIONS: dict[str, list[click.Command]] = {
    "With no cluster": [
        lint.lint,
        run.run,
        render.render,
        schedule.schedule,
        build.build,
        import_airflow.import_airflow,
    ],
    "Looking at a cluster": [looking.get, looking.why, looking.logs, output.output, top.top, datasets.lineage, ui.ui],
    "Acting on it": [
        acting.trigger,
        acting.clear,
        acting.mark,
        acting.cancel,
        acting.approve,
        acting.pause,
        acting.resume,
        backfill.backfill,
        datasets.dataset,
        cut_over.cut_over,
    ],
}


class _InSections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(str(command.name), command.get_short_help_str(70)) for command in commands])


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script, for eval."""
    from click.shell_completion import get_completion_class

    if script := get_completion_class(shell):
        click.echo(script(main, {}, "dagwright", "_DAGWRIGHT_COMPLETE").source())


_SECTIONS["Setting up"] = [
    controller.controller,
    controller.store,
    controller.webhooks,
    history.adopt_history,
    history.delete_history,
    controller.release_pods,
    completion,
]


@click.group(
    cls=_InSections,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="dagwright")
def main() -> None:
    """Run data pipelines on Kubernetes, or try them on this machine."""
    # Most commands end before they have made this many. The servers set a lower number again.
    collect_seldom(300_000)
