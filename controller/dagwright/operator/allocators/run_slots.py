"""Whose turn it is among the runs of a pipeline, and what the run before one did."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.api.problems import Invalid
from dagwright.api.run import Phase, PipelineRunStatus
from dagwright.engine.definition.outline import Outline
from dagwright.engine.schedule.run_dates import dated
from dagwright.engine.schedule.siblings import WAITING_FOR_PAST, Hold, Previous, Sibling, holds, previous_of
from dagwright.engine.schedule.timetable import Timetable
from dagwright.kube.cache import Key, key_of
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster, annotations, pipeline_key
from dagwright.operator.caches.states import States


def _dates(run: Json, outline: Outline | None) -> tuple[datetime, datetime | None] | None:
    status = run.get("status", {})
    if "logicalDate" in status:
        until = status.get("standsUntil")
        return datetime.fromisoformat(status["logicalDate"]), until and datetime.fromisoformat(until)
    try:
        fresh = dated(PipelineRunStatus(), run, outline.timetable, outline.zone) if outline else None
    except Invalid:
        return None
    return (fresh.logical_date, fresh.stands_until) if fresh and fresh.logical_date else None


class RunSlots:
    """Counted from the runs themselves, so nothing is stored that could leak. Only reservations are in memory."""

    def __init__(self, cluster: Cluster, catalog: Catalog, states: States) -> None:
        self._cluster, self._catalog, self._states = cluster, catalog, states
        # Runs that have been given their turn, until the cache shows it.
        self.reserved: set[Key] = set()
        # Runs to wake when anything happens to a pipeline's runs or state.
        self.watchers: defaultdict[Key, set[Key]] = defaultdict(set)

    def _group(self, run: Json, limit: int) -> tuple[str, int]:
        if backfill := self._cluster.backfill_of(run):
            return backfill["metadata"]["uid"], backfill["spec"].get("maxActiveRuns", limit)
        return "", limit

    def siblings(self, pipeline: Key) -> Iterator[Sibling]:
        outline, runs = self._catalog.find(pipeline), self._cluster.open_runs[pipeline]
        for run in runs:
            if dates := _dates(run, outline):
                status, reserved = run.get("status", {}), key_of(run) in self.reserved
                running = status.get("phase") == "Running"
                yield Sibling(
                    run["metadata"]["name"],
                    run["metadata"]["creationTimestamp"],
                    dates[0],
                    "logicalDate" in run["spec"],
                    dates[1],
                    # With its Pipeline gone, a live run has no limit left to keep.
                    *self._group(run, outline.max_active_runs if outline else len(runs)),
                    running=running or reserved,
                    blocked=running and status.get("reason") == WAITING_FOR_PAST and not reserved,
                )

    def hold_on(self, run: Json, outline: Outline | None = None) -> Hold | None:
        pipeline = pipeline_key(run)
        if (
            outline
            and "logicalDate" not in run["spec"]
            and len(self._cluster.open_runs[pipeline]) <= outline.max_active_runs
        ):
            return None
        return holds(self.siblings(pipeline)).get(run["metadata"]["name"])

    def next_in_line(self, pipeline: Key) -> list[Key]:
        queued = {
            run["metadata"]["name"]
            for run in self._cluster.open_runs[pipeline]
            if run.get("status", {}).get("phase") == "Queued"
        }
        decided = holds(self.siblings(pipeline)) if queued else {}
        return [(pipeline[0], name) for name, hold in decided.items() if hold is None and name in queued]

    def previous(self, run: Json, date: datetime, timetable: Timetable | None) -> Previous | None:
        if "logicalDate" not in run["spec"] or names.IGNORE_PAST in annotations(run):
            return None
        pipeline = pipeline_key(run)
        self.watchers[pipeline].add(key_of(run))
        found = previous_of(date, self.siblings(pipeline), self._states.cached(pipeline), timetable)
        if not isinstance(found, Sibling):
            return found
        tasks = tasks_in((self._cluster.runs.get((pipeline[0], found.name)) or {}).get("status", {}))
        behind = {name: Phase(task["phase"]) for name, task in tasks.items() if task["phase"] != "Succeeded"}
        return Previous(found.date, found.name, behind if tasks else None)
