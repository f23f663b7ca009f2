"""Changes a definition for `dagwright run --only` and `--pdb`."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator

from dagwright.api.problems import listing, suggestion
from dagwright.api.run import Phase, PipelineRunStatus
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.graph import Node
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.path import INDEX
from dagwright.runner.protocol import TaskError

# To the engine this is a success, so that the run goes on to the chosen tasks.
NOT_RUN = Ended(Outcome.SUCCEEDED, Reason.NOT_RUN, "not run, for --only")


def _chosen(definition: Definition, only: Collection[str]) -> tuple[set[Node], set[Node]]:
    """Returns the named tasks with all that is within them, and the groups around those."""
    for name in only:
        if name not in definition.nodes and (whole := INDEX.sub("", name)) in definition.nodes:
            raise TaskError(f"--only takes no index; name {whole} and mock its list, or add --from RUN")
        if name not in definition.nodes:
            raise TaskError(f"--only: there is no task named {name!r}{suggestion(name, definition.nodes)}")
    within = {each for name in only for each in definition.nodes[name].with_members()}
    return within, {group for node in within for group in node.with_groups()} - within


def _unknown(source: Node, known: Collection[str]) -> Iterator[str]:
    """Yields the tasks that would have to be mocked for this one's output to be known."""
    if source.name in known or source.task.empty is not None:
        return
    if source.members and (not source.task.for_each or _has_known(source, known)):
        for member in source.members.nodes.values():
            yield from _unknown(member, known)
    else:
        yield source.name


def _has_known(group: Node, known: Collection[str]) -> bool:
    return any(each.name in known for each in group.with_members())


def narrow(definition: Definition, only: Collection[str], mocked: Collection[str], failed: Collection[str]) -> None:
    """Makes the run reach the named tasks, whatever the others would have decided. Raises TaskError."""
    within, around = _chosen(definition, only)
    if both := [name for name in (*mocked, *failed) if name in only or definition.nodes.get(name) in around]:
        raise TaskError(f"--only would not run its task, as {both[0]} is mocked")
    known = {*mocked, *failed, *(node.name for node in within)}
    # A repeated group works out its list as soon as one of its tasks is to be mocked by name.
    opened = [n for n in definition.nodes.values() if n.members and n.name not in known and _has_known(n, known)]
    for node in () if "*" in mocked else sorted({*within, *around, *opened}, key=lambda each: each.place):
        sources = (*node.reads.values(), *node.list_reads.values()) if node.name not in (*mocked, *failed) else ()
        if names := list(dict.fromkeys(name for source in sources for name in _unknown(source, known))):
            options = " ".join(f"--mock {shlex.quote(name + '=JSON')}" for name in names)
            raise TaskError(
                f"{node.name} reads the output of {listing(names)}, which --only does not run; add {options}"
            )
    for node in definition.nodes.values():
        if node.graph.group in within:
            continue
        changes: dict[str, object] = {} if failed and node in within else {"trigger_rule": "all_success"}
        if node not in within:
            changes |= {"branch": False, "short_circuit": False} | ({} if node in around else {"when": None})
            node.graph.branches.discard(node.task.name)
        node.task = node.task.model_copy(update=changes)


def others(definition: Definition, only: Collection[str], mocked: Collection[str]) -> list[str]:
    """Returns the tasks that are not to run. With no `only`, that is all of them."""
    within, around = _chosen(definition, only)

    def is_replaced(node: Node) -> bool:
        if node.members:
            # The list of a repeated group may come from a task that does not run.
            return bool(only and node.task.for_each) and not _has_known(node, mocked)
        return node.task.empty is None or bool(only)

    return [
        name
        for name, node in definition.nodes.items()
        if node not in within and node not in around and is_replaced(node)
    ]


def with_skips(status: PipelineRunStatus) -> PipelineRunStatus:
    """Shows as skipped each task that `--only` has left out, and each group that has no other tasks."""
    left_out = {name for name, entry in status.tasks.items() if entry.reason == Reason.NOT_RUN}
    if not left_out:
        return status
    # A longer name comes first, so an inner group is judged before the one around it.
    for name in sorted(status.tasks, key=len, reverse=True):
        if (members := status.tasks[name].members) and all(f"{name}.{each}" in left_out for each in members):
            left_out.add(name)
    skipped = {"phase": Phase.SKIPPED, "reason": NOT_RUN.reason, "message": NOT_RUN.message}
    tasks = status.tasks | {name: status.tasks[name].model_copy(update=skipped) for name in left_out}
    if status.phase != "Succeeded":
        return status.model_copy(update={"tasks": tasks})
    counts = Counter(entry.phase.lower() for entry in tasks.values())
    message = ", ".join(f"{count} {phase}" for phase, count in sorted(counts.items(), reverse=True))
    conditions = [each.model_copy(update={"message": message}) for each in status.conditions]
    return status.model_copy(update={"tasks": tasks, "message": message, "conditions": conditions})


def as_one_item(definition: Definition, node: Node) -> None:
    """Makes a task, and each group around it, run just once. Its templates must be given the item."""
    for each in node.with_groups():
        changes = {"for_each": None} | ({} if each is node else {"when": None})
        each.task, each.list_reads = each.task.model_copy(update=changes), {}
    # The tasks of those groups now have entries of their own, so this cached property is out of date.
    vars(definition).pop("tasks", None)


def drop_timeouts(definition: Definition) -> None:
    """Keeps a task from being stopped while someone looks at it."""
    for node in definition.nodes.values():
        node.task = node.task.model_copy(update={"timeout": None})
