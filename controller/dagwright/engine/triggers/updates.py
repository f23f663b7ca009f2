"""Decides when updates of datasets start a run. Several updates may share one run, and none goes without."""

import json
from collections.abc import Iterable, Mapping

from dagwright.api import names
from dagwright.api.fields import Json, compact_json
from dagwright.api.run import Trigger
from dagwright.api.triggers import TriggerSpec
from dagwright.engine.schedule.run_dates import undated_run

Versions = Mapping[str, int]
# This is the version of a dataset that is not shared.
UNSEEN = -1


def versions_in(run: Json, trigger: TriggerSpec) -> Versions:
    """Returns the versions that started the run, if this trigger made it."""
    try:
        versions = json.loads(run["metadata"]["annotations"][names.UPDATES])[trigger.title]
        return {name: version for name, version in versions.items() if isinstance(version, int)}
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError):
        return {}


def taken(known: Versions, current: Versions, runs: Iterable[Versions], earlier: Versions) -> dict[str, int]:
    """Returns the versions that have had their run. `earlier` has those from before the trigger, which get none."""
    found = {name: earlier[name] if known.get(name, UNSEEN) == UNSEEN else known[name] for name in current}
    for versions in runs:
        for name in versions.keys() & found.keys():
            # Whoever can create a run can write any version in it.
            found[name] = max(found[name], min(versions[name], current[name]))
    return found


def has_any(known: Versions, current: Versions) -> bool:
    return any(current[name] > known[name] for name in current)


def is_due(trigger: TriggerSpec, known: Versions, current: Versions) -> bool:
    assert trigger.datasets
    return all(current[name] > known[name] for name in current) if trigger.datasets.all else has_any(known, current)


def run_for_updates(pipeline: str, trigger: TriggerSpec, known: Versions, current: Versions) -> Json:
    """Its name follows from the versions before, so that updates which come during a crash make no second run."""
    cause = compact_json([trigger.title, sorted(known.items())])
    return undated_run(pipeline, cause, Trigger.DATASET, {names.UPDATES: compact_json({trigger.title: dict(current)})})
