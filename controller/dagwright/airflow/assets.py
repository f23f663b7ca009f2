"""Translates Airflow's assets, which Airflow 2 calls datasets, into `produces` and `triggers`."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from dagwright.airflow.influences import influence_on
from dagwright.airflow.report import Notes
from dagwright.airflow.source import Source, texts_in
from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.names import digest
from dagwright.runner.airflow.names import object_name, unique_name

_EVENTS = {
    r"triggering_(asset|dataset)_events|consumed_(asset|dataset)_events": "a run is not told which updates started it",
    r"inlet_events": "a task cannot read an asset's past events",
    r"outlet_events|(?<=yield )Metadata": "an update carries no extras, and goes only to the task's own outlets",
}


def dataset_name(asset: Json) -> str:
    """Returns a name that depends on this asset alone, so that separate imports agree."""
    name: str = asset["name"] or asset["uri"]
    return name if object_name(name) == name else unique_name(name)


def _assets_in(value: Any) -> Iterator[Json]:
    if isinstance(value, dict) and "uri" in value:
        yield value
    elif isinstance(value, dict | list):
        yield from (
            found for each in (value.values() if isinstance(value, dict) else value) for found in _assets_in(each)
        )


def hide_computed_names(sources: Sequence[Source]) -> None:
    """Renames, in all the DAGs, each asset whose name may hold the value of a variable."""
    uses = [
        (source, asset, asset["name"] or asset["uri"])
        for source in sources
        for asset in _assets_in([source.dag["timetable"]["assets"], [task["outlets"] for task in source.dag["tasks"]]])
    ]
    hidden = {name for source, _, name in uses if not source.is_written(name) and influence_on(source)}
    for _, asset, name in uses:
        asset["name"] = f"asset-{digest(name)}" if name in hidden else asset["name"]


def produces_of(task: Json, notes: Notes) -> list[str]:
    """Returns the datasets that the task's success updates."""
    found = sorted({dataset_name(each) for each in task["outlets"] if "uri" in each})
    for alias in (each["alias"] for each in task["outlets"] if "alias" in each):
        notes.lost.append((task["id"], f"its outlet {alias}, which is an alias; name the assets themselves"))
    if found and task["expand"] is not None:
        notes.remarks.append((task["id"], "it updates its assets once, when all its instances have ended"))
    return found


def _ways(condition: Json, notes: Notes) -> list[frozenset[str]]:
    """Returns each set of datasets whose updates together meet the condition."""
    if "any" in condition:
        return [way for each in condition["any"] for way in _ways(each, notes)]
    if "all" in condition:
        parts = [_ways(each, notes) for each in condition["all"]]
        return [frozenset[str]().union(*choice) for choice in product(*parts)] if parts else []
    if "uri" not in condition:
        what = f"the alias {condition['alias']}" if "alias" in condition else f"a {condition['other']}"
        notes.lost.append(("", f"its schedule by {what}; name the assets themselves"))
        return []
    if condition.get("is_watched"):
        notes.lost.append(("", f"the watchers of the asset {condition['name']}; add a poll or a webhook as a trigger"))
    if not condition["name"]:
        notes.lost.append(("", f"its reference to {condition['uri']}, if that asset has a name; refer to the name"))
    return [frozenset([dataset_name(condition)])]


def _uses_of_events(source: Source, *, is_triggered: bool) -> Iterator[str]:
    text = "\n".join([source.code, *texts_in([task["fields"] for task in source.dag["tasks"]])])
    for pattern, reason in _EVENTS.items():
        if found := re.search(pattern, text):
            yield f"its use of {found[0]}: {reason}"
    if is_triggered and (found := re.search(r"(?<!prev_)data_interval_(start|end)", text)):
        yield f"its use of {found[0]}: a run that an asset starts does not span the intervals of its producers"


def triggers_of(source: Source, notes: Notes) -> list[Json]:
    """Returns the DAG's `spec.triggers`, and reports each use of assets that is not the same here."""
    condition = source.dag["timetable"]["assets"]
    outlets = [each for task in source.dag["tasks"] for each in task["outlets"] if "uri" in each or "alias" in each]
    if condition or outlets or any(task["fields"].get("inlets") for task in source.dag["tasks"]):
        notes.lost += [("", reason) for reason in _uses_of_events(source, is_triggered=bool(condition))]
    found = set(_ways(condition, notes) if condition else ())
    ways = sorted(sorted(way) for way in found if not any(other < way for other in found))
    alone, together = [way[0] for way in ways if len(way) == 1], [way for way in ways if len(way) > 1]
    conditions = [{"any": alone}] * bool(alone) + [{"all": way} for way in together]
    if own := {dataset_name(each) for each in outlets if "uri" in each} & {name for way in ways for name in way}:
        notes.lost.append(("", f"its schedule by assets, as it updates {min(own)} itself and that is a cycle"))
        return []
    if len(conditions) > limits.TRIGGERS or max(map(len, [alone, *together])) > limits.NEEDS:
        notes.lost.append(("", "its schedule by assets, as the condition is too large for triggers"))
        return []
    if conditions:
        notes.remarks.append(("", "assets do not reach between Airflow and Dagwright, so move it with its producers"))
    if len(conditions) > 1:
        reason = "its mix of & and |: each way to meet it is a trigger, and a run uses up only that trigger's updates"
        notes.lost.append(("", reason))
        return [{"name": f"assets-{number}", "datasets": each} for number, each in enumerate(conditions, 1)]
    return [{"datasets": each} for each in conditions]
