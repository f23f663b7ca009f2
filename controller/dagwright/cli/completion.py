"""Offers names for the shell to complete. Whatever goes wrong, it offers none and says nothing."""

from collections.abc import Callable

import click

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _completer(kind: str) -> Completer:
    def complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        from dagwright.api.packing import tasks_in
        from dagwright.cli.cluster import against_cluster
        from dagwright.kube.client import DATASETS, PIPELINES, RUNS
        from dagwright.remote.runs import find_run
        from dagwright.remote.session import Session

        async def look(session: Session) -> list[str]:
            if kind == "tasks":
                return list(tasks_in((await find_run(session, context.params["run"])).run["status"]))
            return await session.names_of({"runs": RUNS, "datasets": DATASETS}.get(kind, PIPELINES))

        try:
            found = against_cluster(context.params.get("context"), context.params.get("namespace"), look)
        except click.ClickException:
            return []
        return [name for name in found if name.startswith(start)]

    return complete


runs, pipelines, datasets, tasks = map(_completer, ("runs", "pipelines", "datasets", "tasks"))
