"""Works out each task's `dependsOn` from the arrows and from the outputs that are passed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from dagwright.authoring.python.graph import Edge, Misuse, Task

# Maps each task to the tasks of its own graph that it waits for, and each of those to the edge that asked for it.
Parents = dict[Task, dict[Task, Edge]]


def lifted(first: Task, second: Task) -> tuple[Task, Task] | None:
    """Returns the two tasks, or the groups around them, that share a graph. Returns None if one holds the other."""
    return next(((a, b) for a, b in zip(first.lineage, second.lineage, strict=False) if a is not b), None)


def _ends(edge: Edge) -> tuple[Task, Task]:
    if ends := lifted(edge.upstream, edge.downstream):
        return ends
    group, member = sorted((edge.upstream, edge.downstream), key=lambda task: len(task.lineage))
    message = f"{member.title} is inside the group {group.title}, so neither can wait for the other; remove this edge"
    raise Misuse(edge.line, message)


def _reached(starts: Iterable[Task], steps: Mapping[Task, Iterable[Task]]) -> set[Task]:
    """Returns the starts and every task that the steps lead to."""
    found = set(pending := list(starts))
    while pending:
        new = set(steps.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _refuse_lifted_cycle(parents: Parents) -> None:
    """Explains a cycle that the file does not show. The checks of the manifest report any other."""
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        cycle: list[Task] = error.args[1]
        edges = [parents[after][before] for before, after in pairwise(cycle)]
        if crossing := [edge for edge in edges if edge.upstream.graph is not edge.downstream.graph]:
            last = max(crossing, key=lambda edge: edge.line)
            raise Misuse(
                last.line,
                f"the edge from {last.upstream.title} to {last.downstream.title} crosses a group's border, so it "
                f"holds for the whole group and makes a cycle: {' -> '.join(str(task.name) for task in cycle)}; "
                "move the tasks in between into the group, or split the group",
            ) from None


def _set_ups(teardown: Task) -> list[Task]:
    names = teardown.fields["teardown"].get("of", ())
    return [task for task in teardown.graph.tasks if task.name in names]


def _waited_for_by_default(teardown: Task, parents: Parents) -> set[Task]:
    """Returns the tasks that have ended when a teardown with no `dependsOn` starts."""
    children = defaultdict(list)
    for task in teardown.graph.tasks:
        for parent in parents[task]:
            children[parent].append(task)
    work = _reached(_set_ups(teardown), children) if "of" in teardown.fields["teardown"] else teardown.graph.tasks
    return _reached(set(work) - _reached([teardown], children), parents)


def parents_of(named: Iterable[Edge], reads: Iterable[Edge]) -> Parents:
    """Lifts each edge to the graph that its ends share. `named` are the edges that the file spells out.

    A teardown's `dependsOn` replaces its default, so an output that it reads never starts that list.
    """
    parents: Parents = defaultdict(dict)
    for edge in named:
        if edge.upstream is not edge.downstream:
            before, after = _ends(edge)
            parents[after].setdefault(before, edge)
    by_default = []
    for edge in reads:
        before, after = _ends(edge)
        if after.fields.get("teardown") is not None and not parents[after]:
            by_default.append((before, after, edge))
        else:
            parents[after].setdefault(before, edge)
    _refuse_lifted_cycle(parents)
    for before, teardown, edge in by_default:
        if before not in _waited_for_by_default(teardown, parents):
            raise Misuse(
                edge.line,
                f"the teardown {teardown.title} reads the output of {before.title}, which it does not wait for; put "
                f"{before.title} upstream or downstream of the set-up, or name all that it waits for with >>",
            )
    return parents
