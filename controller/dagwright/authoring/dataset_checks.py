"""Finds what is wrong between the Pipelines and Datasets of a set of files. Others may exist that it does not know."""

from collections.abc import Iterator, Mapping

from dagwright.api.dataset import DatasetSpec
from dagwright.api.fields import Key
from dagwright.api.needs import reference_from
from dagwright.api.problems import Problem, suggestion
from dagwright.engine.datasets.graph import DataGraph, Member
from dagwright.engine.datasets.lineage import cycles
from dagwright.engine.definition.compile import Definition

_MOST_SUGGESTED_FROM = 300


def graph_of(definitions: Mapping[Key, Definition]) -> DataGraph:
    def member(namespace: str, definition: Definition) -> Member:
        triggered_by = (name for trigger in definition.spec.triggers for name in trigger.dataset_names)
        return Member.of(namespace, definition.produces, (need.dataset for need in definition.spec.needs), triggered_by)

    return DataGraph({key: member(key[0], each) for key, each in definitions.items() if each.tasks})


def problems_between(
    definitions: Mapping[Key, Definition], datasets: Mapping[Key, DatasetSpec]
) -> Iterator[tuple[Key, Problem]]:
    graph = graph_of(definitions)
    known, on_cycles = {*graph.producers, *datasets}, cycles(graph.edges)
    near = sorted(known) if len(known) + len(graph.readers) <= _MOST_SUGGESTED_FROM else []

    def warning(namespace: str, dataset: Key, *, is_needed: bool) -> str | None:
        name, producers = reference_from(namespace, dataset), graph.producers.get(dataset, ())
        if dataset not in known:
            hint = suggestion(name, [reference_from(namespace, each) for each in near if each[0] == dataset[0]])
            return f"nothing in these files produces {name}{hint}" if hint else None
        if namespace not in ("", dataset[0]) and dataset in datasets and namespace not in datasets[dataset].shared_with:
            return f"{name} is not shared with {namespace}; add that to its sharedWith"
        if is_needed and producers and not any(definitions[each].timetable for each in producers):
            return f"{producers[0][1]} has no schedule, so it covers no interval of {name}; use a datasets trigger"
        return None

    for key, member in graph.members.items():
        if key in on_cycles:
            yield key, Problem(("spec", "needs" if member.needs else "triggers"), on_cycles[key])
        for dataset in member.reads:
            if message := warning(key[0], dataset, is_needed=(is_needed := dataset in member.needs)):
                yield key, Problem(("spec", "needs" if is_needed else "triggers"), message, warning=True)
