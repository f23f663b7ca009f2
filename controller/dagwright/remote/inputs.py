"""Reads what the templates of one task saw in a run, so that the task can be run again elsewhere."""

import json
from collections.abc import Collection

from dagwright.api import names
from dagwright.api.run import PipelineRunStatus
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.graph import Node
from dagwright.engine.definition.revision import Revision
from dagwright.engine.run.view import RunView
from dagwright.engine.task.instance import Instance, instance_at
from dagwright.engine.task.outputs import Stored
from dagwright.engine.templating.rendering import RunIdentity, Scope, build_scope
from dagwright.remote.entries import entry_at, path_of, with_stored
from dagwright.remote.runs import FoundRun
from dagwright.remote.session import Refusal


def _check_input(view: RunView, reader: Instance, node: Node) -> None:
    source, remedy = (
        reader.near(node),
        f"give it with --mock {node.name}={'@PATH' if node.task.outputs_a_file else 'JSON'}",
    )
    if view.get(source.path) is None:
        raise Refusal(f"{reader} reads the output of {source}, which that run did not have; {remedy}")
    if (version := view.input_version(reader, node)) is None:
        raise Refusal(f"{reader} reads the output of {source}, which is {view[source].phase}; wait, or {remedy}")
    # Of an item that has ended, the inputs are not kept if all came from first attempts.
    entry = view[reader]
    was_first = entry.attempt and reader.indexes and not entry.inputs and not entry.started_at
    if (read := entry.inputs.get(node.name, 1 if was_first else version)) != version:
        raise Refusal(f"{reader} read attempt {read} of {source}, whose output a clear has since replaced; {remedy}")


async def inputs_of(found: FoundRun, task: str, definition: Definition, mocked: Collection[str]) -> tuple[Node, Scope]:
    """Returns the task as the definition has it, and the run's values for all that it reads but the mocked outputs."""
    session, name = found.session, found.run["metadata"]["name"]
    if not (status := PipelineRunStatus.model_validate(found.run["status"])).tasks:
        raise Refusal(f"{name} has not started, so its tasks have no inputs")
    at = await entry_at(session, status, path_of(status, task))
    if fan := at.entry.for_each:
        raise Refusal(f"{at.path} has {fan.count:,} items; name one, as in {at.path}[0]" + ".TASK" * fan.of_groups)
    if at.entry.members:
        raise Refusal(f"{at.path} is a group; name one of its tasks, as in {at.path}.{at.entry.members[0]}")
    instance = instance_at(definition, at.path)
    if instance is None or instance.is_container or instance.is_outside_graph:
        raise Refusal(f"the file has no single task at {at.path}")
    if (pinned := (await session.config_map(status.revision)).get(names.REVISION_KEY)) is None:
        raise Refusal(f"the ConfigMap {status.revision}, which has the variables of {name}, cannot be read")
    revision, run = Revision("", definition, json.loads(pinned)["vars"]), RunIdentity.of(found.run, f"local:{name}")
    reads = {key: node for key, node in instance.node.reads.items() if node.name not in mocked}

    def scope_from(stored: Stored) -> Scope:
        view = RunView(run, revision, status, stored, entries=at.get)
        for node in reads.values():
            _check_input(view, instance, node)
        outputs = {key: view.input(instance, node) for key, node in reads.items()}
        own = {"attempt": at.entry.attempt or 1, "outputs": outputs} | view.item_scope(instance)
        return build_scope(run, status, definition.zone, revision.variables) | own

    return instance.node, await with_stored(session, scope_from)
