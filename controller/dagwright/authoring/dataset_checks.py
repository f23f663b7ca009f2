"""Finds what is wrong between the Pipelines and Datasets of a set of files. Others may exist that it does not know."""

from collections.abc import Iterator, Mapping
from functools import cache

from dagwright.api.dataset import DatasetSpec
from dagwright.api.fields import Key
from dagwright.api.needs import key_in, reference_from
from dagwright.api.problems import Problem, suggestion
from dagwright.api.timeline import moment_at
from dagwright.engine.datasets.graph import DataGraph, Member
from dagwright.engine.datasets.lineage import cycles
from dagwright.engine.datasets.windows import interval_at, owed_time, time_of, window
from dagwright.engine.definition.compile import Definition
from dagwright.engine.schedule.dates import shown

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
            elsewhere = (each for each in near if each[1] == dataset[1] and "" not in (each[0], dataset[0]))
            hint = next((f"; did you mean {reference_from(namespace, each)!r}?" for each in elsewhere), hint)
            return f"nothing in these files produces {name}{hint}" if hint else None
        if namespace not in ("", dataset[0]) and dataset in datasets and namespace not in datasets[dataset].shared_with:
            return f"{name} is not shared with {namespace}; add that to its sharedWith"
        if is_needed and producers and not any(definitions[each].timetable for each in producers):
            return f"{producers[0][1]} has no schedule, so it covers no interval of {name}; use a datasets trigger"
        return None

    def early_start(key: Key) -> Iterator[str]:
        definition = definitions[key]
        if not ((timetable := definition.timetable) and timetable.start and (owed := owed_time(timetable))):
            return
        first = time_of(timetable, interval_at(timetable, owed.bounds[0]))
        for need in definition.spec.needs:
            start = starts(key_in(key[0], need.dataset))
            if start is not None and window(timetable, first, need.seconds)[1] <= start:
                yield (
                    f"{need.dataset} is produced from {shown(moment_at(start), timetable.zone)}, so the runs for "
                    "earlier intervals will go ahead with none of it; start no earlier than its producer"
                )

    @cache
    def starts(dataset: Key) -> int | None:
        timetables = filter(None, (definitions[each].timetable for each in graph.producers.get(dataset, ())))
        return min((owed.bounds[0] for owed in map(owed_time, timetables) if owed), default=None)

    for key, member in graph.members.items():
        if key in on_cycles:
            yield key, Problem(("spec", "needs" if member.needs else "triggers"), on_cycles[key])
        for early in early_start(key) if member.needs else ():
            yield key, Problem(("spec", "schedule", "startDate"), early, warning=True)
        for dataset in member.reads:
            if message := warning(key[0], dataset, is_needed=(is_needed := dataset in member.needs)):
                yield key, Problem(("spec", "needs" if is_needed else "triggers"), message, warning=True)
