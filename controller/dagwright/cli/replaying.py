"""Starts a local run of one task with the inputs that it had in the cluster, for `run --only TASK --from RUN`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import click

from dagwright.api.fields import Json
from dagwright.cli.cluster import against_cluster
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.graph import Node
from dagwright.engine.run.facts import Facts
from dagwright.engine.task.parts import in_words, parts_in
from dagwright.engine.templating.rendering import Scope
from dagwright.local.narrowing import as_one_item
from dagwright.local.outputs import LocalOutputs
from dagwright.local.world import LocalWorld
from dagwright.remote.inputs import inputs_of
from dagwright.remote.outputs import fetcher
from dagwright.remote.runs import find_run, note_on
from dagwright.remote.session import Refusal, Session
from dagwright.runner.protocol import TaskError


@dataclass(frozen=True)
class Replay:
    run: str
    task: str
    context: str | None
    namespace: str | None
    # The parts of the inputs are fetched into this folder, which is the local run's store.
    store: Path
    mocked: Collection[str]
    has_workspace: bool
    # A Pipeline can have another name in the cluster, as with Kustomize. The user must then name the file's.
    may_be_renamed: bool

    async def _fetch(self, session: Session, pipeline: str, definition: Definition) -> tuple[Json, Node, Scope]:
        if (found := await find_run(session, self.run)).is_stored:
            click.echo(f"note: {note_on(found)}", err=True)
        if (theirs := found.run["spec"]["pipeline"]) != pipeline and not self.may_be_renamed:
            raise Refusal(f"{self.run} is a run of {theirs}; if {pipeline} is the same, add --pipeline {pipeline}")
        node, scope = await inputs_of(found, self.task, definition, self.mocked)
        if definition.spec.workspace and node.task.body.uses_the_workspace and not self.has_workspace:
            raise Refusal(f"{self.task} had a workspace, which cannot be fetched; name a folder with --workspace")
        uid, parts = found.run["metadata"]["uid"], {(each.pod, each.number): each for _, each in parts_in(scope)}
        if parts:
            click.echo(f"note: fetching {in_words([*parts.values()])}", err=True)
        for part in parts.values():
            await LocalOutputs(self.store, uid).keep(part, fetcher(session, uid)(part))
        return found.run, node, scope

    def start(self, world: LocalWorld, spec: Json, adapt: Callable[[Definition], None]) -> Facts:
        """`spec` has only the parameters that are to differ from the run's. Raises Invalid or TaskError."""
        definition = world.definition(spec["pipeline"])
        try:
            run, node, scope = against_cluster(
                self.context, self.namespace, lambda session: self._fetch(session, spec["pipeline"], definition)
            )
        except OSError as error:
            raise TaskError(f"the inputs cannot be written to {self.store}: {error.strerror}") from None
        as_one_item(definition, node)
        adapt(definition)
        declared = {name: value for name, value in scope.pop("params").items() if name in definition.spec.params}
        spec |= {"logicalDate": scope["logical_date"].isoformat(), "params": declared | spec.get("params", {})}
        world.variables = scope.pop("vars")
        del scope["workspace"]
        facts = world.admitted({"metadata": {key: run["metadata"][key] for key in ("name", "uid")}, "spec": spec})
        return replace(facts, run=replace(facts.run, given=scope))
