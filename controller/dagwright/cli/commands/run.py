import contextlib
import json
import os
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from dagwright.cli.options import EXISTING_PATH, cluster_options, local_run_options, pairs, python_option


@click.command()
@click.argument("file", type=EXISTING_PATH)
@local_run_options
@click.option(
    "--mock",
    "mocks",
    metavar="TASK=JSON",
    multiple=True,
    callback=pairs,
    help="Do not run the task, but let it succeed with this output. '*' stands for every other task and callback. "
    "In place of JSON, @PATH is a file or folder, and polars@PATH, pandas@PATH or arrow@PATH a table from Parquet.",
)
@click.option("--fail", "failures", metavar="TASK", multiple=True, help="Do not run the task, but let it fail.")
@click.option(
    "--only",
    metavar="TASK",
    multiple=True,
    help="Run only this task or group. Give the outputs that it reads with --mock, or use --from.",
)
@click.option(
    "--from", "origin", metavar="RUN", help="Give the task of --only the inputs that it had in this run of a cluster."
)
@cluster_options
@click.option(
    "--poll", metavar="[NAME]", is_flag=False, flag_value="", help="Run one check of the poll, and list its events."
)
@click.option("--cursor", metavar="JSON", help="The cursor that the check of --poll is given.")
@click.option("--pdb", is_flag=True, help="Start the debugger where a python task raises an exception.")
@click.option("--approve", "approved", metavar="TASK", multiple=True, help="Approve an approval task.")
@click.option(
    "--workspace", type=click.Path(file_okay=False, path_type=Path), help="Keep the workspace in this folder."
)
@click.option(
    "--code",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The checkout that stands in for spec.code.git. Default: the one that holds FILE.",
)
@click.option(
    "--outputs",
    "kept_in",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each task's output to this folder.",
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write what the run leaves for later ones to this file, for the next run's --with.",
)
@python_option("The Python for python tasks that name an image. Default: Dagwright's own.")
@click.option("--json", "as_json", is_flag=True, help="Print the PipelineRun. Progress goes to standard error.")
def run(
    file: Path,
    mocks: dict[str, str],
    failures: tuple[str, ...],
    only: tuple[str, ...],
    origin: str | None,
    context: str | None,
    namespace: str | None,
    pdb: bool,
    approved: tuple[str, ...],
    workspace: Path | None,
    code: Path | None,
    kept_in: Path | None,
    save: Path | None,
    python: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a pipeline on this machine, with no cluster.

    Each task is a process here, with your rights. Exits 0 only if the run succeeded.
    """
    from dagwright.api import names
    from dagwright.cli.local_setup import mock_endings, set_up
    from dagwright.cli.progress import Progress
    from dagwright.engine.definition.compile import Definition
    from dagwright.engine.definition.graph import drawn_edges
    from dagwright.engine.task.observations import Ended, Outcome
    from dagwright.engine.task.path import INDEX
    from dagwright.local import narrowing
    from dagwright.local.outputs import LocalOutputs
    from dagwright.local.run import LocalRun
    from dagwright.local.terminal import serving_debuggers

    def adapt(definition: Definition) -> None:
        if only:
            narrowing.narrow(definition, only, {*mocks, *"*" * bool(origin)}, failures)
        if pdb:
            narrowing.drop_timeouts(definition)

    if kept_in and kept_in.exists() and any(kept_in.iterdir()):
        raise click.BadParameter(f"{kept_in} is not empty; name a new folder", param_hint="--outputs")
    scratch = tempfile.TemporaryDirectory(prefix="dagwright-", ignore_cleanup_errors=True)
    folder, replay = Path(click.get_current_context().with_resource(scratch)), None
    if origin:
        from dagwright.cli.replaying import Replay

        if len(only) != 1 or failures or options["date"] or any(INDEX.search(name) for name in mocks):
            raise click.UsageError("--from takes one --only, and no --date, --fail, or --mock with an index")
        is_named = bool(options["pipeline"])
        replay = Replay(origin, only[0], context, namespace, folder / "store", mocks.keys(), bool(workspace), is_named)
        only = (INDEX.sub("", only[0]),)
    elif context or namespace:
        raise click.UsageError("--namespace and --context are for --from; a local run uses no cluster")
    if options["cursor"] is not None and options["poll"] is None:
        raise click.UsageError("--cursor goes with --poll")
    if origin and (options["state"] or options["poll"] is not None):
        raise click.UsageError("--from gives the task its state, so it takes no --state or --poll")
    setup = set_up(file, adapt=adapt, code=code, replay=replay, **options)
    paths = (*mocks.keys() - {"*"}, *failures, *approved)
    setup.check_names(*(path if path in setup.facts.view.definition.nodes else INDEX.sub("", path) for path in paths))
    setup.world.approved, setup.world.workspace, setup.world.python = approved, workspace, python
    definition = setup.facts.view.definition
    setup.world.store = (outputs := LocalOutputs(folder / "store", setup.facts.run.uid)).store
    endings = mock_endings(mocks, definition, outputs)
    endings |= dict.fromkeys(failures, Ended(Outcome.INVALID, "Mocked", "failed by --fail"))
    if only or "*" in endings:
        # The key * also keeps callbacks from running.
        rest = endings.setdefault("*", narrowing.NOT_RUN)
        endings = dict.fromkeys(narrowing.others(definition, only, endings.keys()), rest) | endings
    if any(task.depends_on_past or task.wait_for_downstream for task in definition.tasks.values()):
        click.echo("note: earlier runs are known only on a cluster, so no task waits for the past here", err=True)
    if definition.spec.needs:
        click.echo("note: datasets are known only on a cluster, so the run does not wait for them here", err=True)
    with (
        Progress(list(definition.nodes), stderr=as_json) as progress,
        # With no terminal, a breakpoint would wait for ever.
        serving_debuggers(progress.paused) if pdb or os.isatty(0) else contextlib.nullcontext() as debugger,
    ):
        setup.world.debugger, setup.world.post_mortem = debugger, pdb
        local = LocalRun(replace(setup.facts, mocks=endings), setup.world, progress, folder)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: local.interrupt())
        status = narrowing.with_skips(local.run())
    progress.summarise(setup.facts.run.pipeline, status.to_json(), drawn_edges(definition.nodes.values()))
    if (owner := definition.spec.polls_for) and options["poll"] is not None and status.phase == "Succeeded":
        from dagwright.cli.local_poll import show_events

        show_events(local.outputs(), setup.world.definition(owner), stderr=as_json)
    if save:
        setup.save(save)
    if kept_in:
        from dagwright.cli.exporting import write_all

        write_all(local.outputs(), outputs.fetch, kept_in)
    elif any(entry.output_in_store for entry in status.tasks.values()):
        click.echo("note: the tables and files that tasks have output are not kept; add --outputs FOLDER", err=True)
    if as_json:
        resource = {"apiVersion": names.API_VERSION, "kind": "PipelineRun", "metadata": {"name": setup.facts.run.name}}
        click.echo(json.dumps(resource | {"spec": setup.spec, "status": status.to_json()}, indent=2))
    sys.exit(0 if status.phase == "Succeeded" else 1)
