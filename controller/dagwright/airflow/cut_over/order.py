"""Tells which DAGs must leave Airflow with or before another, so that none waits in vain or runs in the wrong place."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from dagwright.api.fields import Json


class Tie(NamedTuple):
    other: str
    # This says why a DAG cannot move without the other. It ends with the other's name.
    reason: str


def is_computed(dag: str) -> bool:
    return "{{" in dag or "{%" in dag


def _ties(dags: Mapping[str, Json], moved: Collection[str]) -> Iterator[tuple[str, Tie]]:
    producers = defaultdict(set)
    for name, dag in dags.items():
        for asset in dag["produces"]:
            producers[asset].add(name)

    def tie(dag: str, other: str, reason: str, *, even_if_paused: bool = False) -> Iterator[tuple[str, Tie]]:
        is_there = other in dags and other != dag and other not in moved
        if is_there and (even_if_paused or not dags[other]["is_paused"]):
            yield dag, Tie(other, reason)

    for name, dag in dags.items():
        for target in dag["waits_for"]:
            yield from tie(target, name, "A DAG in Airflow waits for these, and would wait for ever. Move it first")
        for target in dag["triggers"]:
            yield from tie(target, name, "A DAG in Airflow triggers these, which would not run. Move it with them")
            reason = "These trigger a DAG that has not moved, which would run in both places. Move it with them"
            yield from tie(name, target, reason, even_if_paused=True)
        for source in dag["pulls_from"]:
            yield from tie(source, name, "A DAG in Airflow pulls the XComs of these. Move it with them")
            yield from tie(
                name, source, "These pull the XComs of a DAG in Airflow. Move it with them", even_if_paused=True
            )
        for producer in sorted({each for asset in dag["consumes"] for each in producers[asset]}):
            yield from tie(producer, name, "A DAG in Airflow runs on the assets of these. Move it with them")
            yield from tie(name, producer, "These run on the assets of a DAG in Airflow. Move it with them")


def ties_of(dags: Mapping[str, Json], moved: Collection[str]) -> dict[str, list[Tie]]:
    """Returns, for each DAG, those that must not stay in Airflow if it leaves."""
    found = defaultdict(list)
    for dag, tie in _ties(dags, moved):
        found[dag].append(tie)
    return found


def held_back(leaving: Collection[str], ties: Mapping[str, list[Tie]], gone: Collection[str] = ()) -> dict[str, Tie]:
    """Returns those of the leaving DAGs that are tied to one that stays, directly or through others."""
    held: dict[str, Tie] = {}
    while new := {
        dag: tie
        for dag in leaving
        for tie in ties.get(dag, ())
        if dag not in held and tie.other not in gone and (tie.other not in leaving or tie.other in held)
    }:
        held |= new
    return held


def assets_from_outside(dag: Json, dags: Mapping[str, Json]) -> bool:
    """Tells whether the DAG runs on assets, and no DAG updates any of them."""
    return bool(dag["consumes"]) and not any({*dag["consumes"]} & {*each["produces"]} for each in dags.values())
