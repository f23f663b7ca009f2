"""Does the work of `lineage`."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from dagwright.api.fields import Json, Key, compact_json
from dagwright.api.needs import key_in, reference_from
from dagwright.api.problems import suggestion
from dagwright.engine.datasets.graph import DataGraph
from dagwright.remote.lineage import Lineage

# A branch that is deeper than this goes on as a tree of its own, so that lines stay short.
_DEEPEST = 20


class _Node(NamedTuple):
    is_dataset: bool
    key: Key


def from_files(paths: Sequence[Path], namespace: str) -> Lineage:
    from dagwright.authoring.dataset_checks import graph_of
    from dagwright.cli.files import read_files

    bundle = read_files(paths[0], paths[1:])
    graph = graph_of({(space or namespace, name): each for (space, name), each in bundle.definitions.items()})
    return Lineage(namespace, graph, datasets={(space or namespace, name): {} for space, name in bundle.datasets})


def _chosen(known: Lineage, name: str | None) -> tuple[set[Key], set[Key]]:
    """Returns the datasets and the pipelines that are asked about."""
    graph, namespace = known.graph, known.namespace
    datasets, pipelines = {*known.datasets, *graph.producers, *graph.readers}, set(graph.members)
    if name is None:
        own = {key for key in datasets | pipelines if namespace in ("", key[0])}
        return own & datasets, own & pipelines
    kind, _, rest = name.partition("/")
    kind, name = (kind, rest) if kind in ("dataset", "pipeline") and rest else ("", name)
    own = {key_in(namespace, name)}
    found = own & datasets if kind != "pipeline" else set(), own & pipelines if kind != "dataset" else set()
    if not any(found):
        hint = suggestion(name, [reference_from(namespace, each) for each in sorted(datasets | pipelines)[:2000]])
        raise click.ClickException(f"no dataset, and no Pipeline that has any, is named {name!r}{hint}")
    return found


def _note(known: Lineage, node: _Node) -> str:
    status = (known.datasets if node.is_dataset else known.pipelines).get(node.key, {})
    ready: Json = status.get("conditions", [{}])[0]
    closed = [each for each in known.shared_with.get(node.key, ()) if each in known.closed] if node.is_dataset else []
    notes = [
        "in a namespace that you may not read" if node.key[0] in known.closed else None,
        ready.get("message") if ready.get("status") == "False" else None,
        "coverage" in status and f"covers {status['coverage']}".replace("covers none", "covers nothing"),
        status.get("schedule"),
        status.get("paused") and "paused",
        status.get("freshness") == "Overdue" and "overdue",
        "stale" in status and f"stale from {status['stale'][0]['start']}",
        closed and f"shared with {', '.join(closed)}, which you may not read",
    ]
    return "; ".join(map(str, filter(None, notes)))


def _lines(known: Lineage, graph: DataGraph, datasets: set[Key]) -> Iterator[str]:
    """Draws each node under all that it is made from, and its own branches the first time only."""
    nodes = [*(_Node(False, key) for key in graph.members), *(_Node(True, key) for key in sorted(datasets))]
    sources = [n for n in nodes if not (graph.producers.get(n.key) if n.is_dataset else graph.members[n.key].reads)]
    drawn: set[_Node] = set()
    # A cycle has no source, so any node that is left over starts a tree.
    roots = [*reversed(nodes), *reversed(sources)]
    while roots:
        waiting: list[tuple[_Node, _Node | None, str, str]] = (
            [] if (root := roots.pop()) in drawn else [(root, None, "", "")]
        )
        while waiting:
            node, parent, lead, indent = waiting.pop()
            name = reference_from(known.namespace, node.key)
            is_triggered = parent and not node.is_dataset and parent.key in graph.members[node.key].triggered_by
            title = lead + (f"[{name}]" if node.is_dataset else name) + " (triggered)" * bool(is_triggered)
            if node in drawn:
                yield f"{title}  see above"
            elif len(indent) >= 3 * _DEEPEST:
                roots.append(node)
                yield f"{title}  see below"
            else:
                drawn.add(node)
                yield f"{title}  {_note(known, node)}".rstrip()
                after = graph.readers.get(node.key, []) if node.is_dataset else graph.members[node.key].produces
                for place, key in enumerate(reversed(after)):
                    joint, rail = ("├─ ", "│  ") if place else ("└─ ", "   ")
                    waiting.append((_Node(not node.is_dataset, key), node, indent + joint, indent + rail))


def _dot(known: Lineage, graph: DataGraph, datasets: set[Key]) -> Iterator[str]:
    def named(key: Key, *, is_dataset: bool = True) -> str:
        name = reference_from(known.namespace, key)
        return compact_json(f"[{name}]" if is_dataset else name)

    yield "digraph lineage {\n  rankdir=LR"
    yield from (f"  {named(key)} [shape=cylinder]" for key in sorted(datasets))
    for key, member in graph.members.items():
        pipeline = named(key, is_dataset=False)
        yield f"  {pipeline} [shape=box]"
        yield from (f"  {named(each)} -> {pipeline}" for each in member.needs)
        yield from (f"  {named(each)} -> {pipeline} [style=dashed]" for each in member.triggered_by)
        yield from (f"  {pipeline} -> {named(each)}" for each in member.produces)
    yield "}"


def _as_json(known: Lineage, graph: DataGraph, datasets: set[Key]) -> Json:
    def named(key: Key) -> str:
        return reference_from(known.namespace, key)

    fields = "produces", "needs", "triggeredBy"
    return {
        "pipelines": {
            named(key): {field: list(map(named, keys)) for field, keys in zip(fields, member, strict=True)}
            for key, member in graph.members.items()
        },
        "datasets": {named(key): known.datasets.get(key, {}) for key in sorted(datasets)},
    }


def show(known: Lineage, name: str | None, output: str | None) -> None:
    graph, datasets = known.graph.around(*_chosen(known, name))
    if output == "json":
        click.echo(json.dumps(_as_json(known, graph, datasets), indent=2))
    else:
        click.echo("\n".join((_dot if output else _lines)(known, graph, datasets)) or "No datasets.")
