"""These commands start, stop or change work in a cluster."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

import click

from dagwright.cli import completion
from dagwright.cli.options import cluster_options, comment_option, param_option

_run = click.argument("run", shell_complete=completion.runs)
_pipeline = click.argument("pipeline", shell_complete=completion.pipelines)
_dry_run = click.option("--dry-run", is_flag=True, help="Show what would happen, and change nothing.")
_wait = click.option("--wait", is_flag=True, help="Follow the run, and exit 0 only if it succeeds.")


def _do(options: dict[str, Any], work: Callable[..., Awaitable[bool | None]], *args: Any) -> None:
    from dagwright.cli.cluster import against_cluster

    context, namespace = options.pop("context"), options.pop("namespace")
    sys.exit(1 if against_cluster(context, namespace, lambda session: work(session, *args, **options)) is False else 0)


@click.command()
@_pipeline
@click.option("--date", metavar="DATE", help="The logical date, such as 2025-01-05.")
@param_option
@click.option("--name", help="The run's name. Default: made from the Pipeline's.")
@comment_option
@_wait
@_dry_run
@click.option("--json", "as_json", is_flag=True, help="Print the PipelineRun. Progress goes to standard error.")
@cluster_options
def trigger(**options: Any) -> None:
    """Start a run of a pipeline."""
    from dagwright.cli import pipelines

    _do(options, pipelines.trigger)


@click.command()
@_pipeline
@cluster_options
def pause(pipeline: str, **options: Any) -> None:
    """Make no more scheduled runs. GitOps tools leave this alone."""
    from dagwright.cli import pipelines

    _do(options, pipelines.pause, pipeline, True)


@click.command()
@_pipeline
@cluster_options
def resume(pipeline: str, **options: Any) -> None:
    """Undo pause."""
    from dagwright.cli import pipelines

    _do(options, pipelines.pause, pipeline, False)


@click.command()
@_run
@comment_option
@cluster_options
def cancel(run: str, **options: Any) -> None:
    """Stop a run, or backfill/NAME. Only teardowns start after that."""
    from dagwright.cli import asking

    _do(options, asking.cancel, run)


@click.command()
@_run
@click.argument("task", required=False, shell_complete=completion.tasks)
@click.option("--downstream", is_flag=True, help="Also everything downstream of TASK.")
@click.option("--failed", is_flag=True, help="Only what failed, could not run or was cancelled.")
@click.option("--all", "everything", is_flag=True, help="Every task.")
@click.option("--latest", is_flag=True, help="Use the Pipeline as it is now, not as the run pinned it.")
@click.option(
    "--from", "start", metavar="DATE", help="With --to: RUN is a Pipeline, whose runs of these dates to clear."
)
@click.option("--to", "end", metavar="DATE", help="The last of those dates.")
@comment_option
@_wait
@_dry_run
@cluster_options
def clear(run: str, everything: bool, start: str | None, end: str | None, **options: Any) -> None:
    """Run tasks of a run again. Earlier attempts stay on record.

    TASK is any path: a task, a group, an item such as customer[3], or customer[3].load.
    """
    from dagwright.cli import asking

    if everything == bool(options["task"] or options["failed"]):
        raise click.UsageError("say what to clear: a TASK, --failed, or --all")
    if bool(start) != bool(end):
        raise click.UsageError("--from and --to go together")
    if start:
        _do(options, asking.clear_dates, run, start, end)
    _do(options, asking.ask_run, run, "Clear")


@click.command()
@_run
@click.argument("task", nargs=-1, metavar="[TASK]", shell_complete=completion.tasks)
@click.argument(
    "phase", type=click.Choice(["succeeded", "success", "failed"], case_sensitive=False), metavar="succeeded|failed"
)
@comment_option
@_wait
@_dry_run
@cluster_options
def mark(run: str, task: tuple[str, ...], phase: str, **options: Any) -> None:
    """Set how a task or a whole run ended, without running it."""
    from dagwright.cli import asking

    if len(task) > 1:
        raise click.UsageError("mark takes one TASK")
    _do(
        options | {"task": "".join(task), "phase": "Failed" if phase == "failed" else "Succeeded"},
        asking.ask_run,
        run,
        "Mark",
    )


@click.command()
@_run
@click.argument("task", shell_complete=completion.tasks)
@click.option("--reject", is_flag=True, help="Fail the task instead.")
@click.option("--all", is_flag=True, help="Answer every item or task that is asking within TASK.")
@comment_option
@_wait
@cluster_options
def approve(run: str, reject: bool, **options: Any) -> None:
    """Answer an approval task, or one item of it such as sign_off[2]."""
    from dagwright.cli import asking

    _do(options, asking.ask_run, run, "Reject" if reject else "Approve")
