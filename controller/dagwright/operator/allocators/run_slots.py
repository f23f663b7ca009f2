"""Hands out the run slots of each pipeline, and looks up what the run of an earlier date did."""

import sys
from collections import defaultdict
from datetime import UTC, datetime

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.packing import tasks_in
from dagwright.api.problems import Invalid
from dagwright.api.run import Phase, PipelineRunStatus, Trigger
from dagwright.engine.definition.outline import Outline
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.deadlock import Awaited, Obstacles, deadlock
from dagwright.engine.schedule.run_dates import dated
from dagwright.engine.schedule.run_queue import RunQueue
from dagwright.engine.schedule.siblings import Previous, Sibling, previous_of
from dagwright.engine.schedule.timetable import Timetable
from dagwright.engine.status.reasons import OUT_OF_LINE, Hold, Reason
from dagwright.kube.cache import Key, key_of
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster, annotations, is_open, is_unfinished, pipeline_key
from dagwright.operator.caches.leftovers import Leftover, Leftovers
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


def _grouping(backfill: Json | None) -> tuple[str, int | None] | None:
    """Returns the part of a backfill that decides which limit its runs count against."""
    if backfill is None or not is_unfinished(backfill):
        return None
    return backfill["metadata"]["uid"], backfill["spec"].get("maxActiveRuns")


def _group(backfill: Json | None, outline: Outline | None) -> tuple[str, int]:
    """Returns the group that a run of that backfill, or of none, belongs to, and the group's limit."""
    group, limit = ("", 1) if outline and outline.has_state else _grouping(backfill) or ("", None)
    # With its Pipeline gone, a live run has no limit left to keep.
    return group, limit or (outline.max_active_runs if outline else sys.maxsize)


class RunSlots:
    """Counts run slots from the cached runs and the live pods of deleted ones, so nothing is stored that could leak."""

    def __init__(self, cluster: Cluster, catalog: Catalog, states: States) -> None:
        self._cluster, self._catalog, self._states = cluster, catalog, states
        # Runs that have been given a slot, until the cache shows it.
        self._reserved: set[Key] = set()
        # Runs that were out of line and have what they waited for, until the cache shows it.
        self._readied: set[Key] = set()
        # Each queue with the outline that it was built under. One that is dropped is built again from the cache.
        self._queues: dict[Key, tuple[Outline | None, RunQueue]] = {}
        # Runs to wake when anything happens to a pipeline's runs or state.
        self.watchers: defaultdict[Key, set[Key]] = defaultdict(set)
        self.leftovers = Leftovers(cluster)
        self.leftovers.listeners.append(self._leftover_changed)
        cluster.runs.listeners.append(self._run_changed)
        cluster.backfills.listeners.append(self._backfill_changed)

    def _run_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        # A run that was deleted and created again under the same name may be of another pipeline.
        if old and (new is None or pipeline_key(old) != pipeline_key(new)):
            self._update(old, gone=True)
        if new:
            self._update(new)
        elif old:
            self._stop_watching(key_of(old))

    def _stop_watching(self, run: Key) -> None:
        """Forgets a deleted run. Nothing may ever happen to the pipeline that it waited for."""
        for pipeline in [pipeline for pipeline, runs in self.watchers.items() if run in runs]:
            self.watchers[pipeline].remove(run)
            if not self.watchers[pipeline]:
                del self.watchers[pipeline]

    def _backfill_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if _grouping(old) != _grouping(new):
            for backfill in filter(None, (old, new)):
                self._queues.pop(pipeline_key(backfill), None)

    def _leftover_changed(self, pipeline: Key, leftover: Leftover, has_come: bool) -> None:
        if pipeline not in self._queues:
            return
        outline, queue = self._queues[pipeline]
        stand_in = self._stand_in(pipeline, leftover, outline)
        if has_come:
            queue.put(stand_in)
        else:
            queue.remove(stand_in.name)
        if not queue:
            del self._queues[pipeline]

    def _stand_in(self, pipeline: Key, leftover: Leftover, outline: Outline | None) -> Sibling:
        """It has a name of its own, as another run may have taken the deleted one's. It covers no interval."""
        backfills = (b for b in self._cluster.open_backfills[pipeline] if b["metadata"]["uid"] == leftover.backfill)
        return Sibling(
            f"{leftover.name}/{leftover.uid}",
            "",
            leftover.date or datetime.min.replace(tzinfo=UTC),
            leftover.date is not None,
            None,
            *_group(next(backfills, None), outline),
            running=True,
            blocked=False,
            parent=leftover.parent,
            deleted=leftover.name,
        )

    def _update(self, run: Json, *, gone: bool = False) -> None:
        if (pipeline := pipeline_key(run)) not in self._queues:
            return
        outline, queue = self._queues[pipeline]
        if not gone and is_open(run) and (sibling := self._sibling(run, outline)):
            queue.put(sibling)
        else:
            queue.remove(run["metadata"]["name"])
        if not queue:
            del self._queues[pipeline]

    def _sibling(self, run: Json, outline: Outline | None) -> Sibling | None:
        if (dates := _dates(run, outline)) is None:
            return None
        status, reserved = run.get("status", {}), key_of(run) in self._reserved
        running = status.get("phase") == "Running"
        backfill, has_state = self._cluster.backfill_of(run), outline and outline.has_state
        # A later date would move a high-water mark past the data that this run waits for.
        keeps_its_place = key_of(run) in self._readied or (has_state and status.get("trigger") == Trigger.SCHEDULE)
        return Sibling(
            run["metadata"]["name"],
            run["metadata"]["creationTimestamp"],
            dates[0],
            "logicalDate" in run["spec"],
            dates[1],
            *_group(backfill, outline),
            running=running or reserved,
            blocked=running and status.get("reason") == Reason.WAITING_FOR_PAST and not reserved,
            parent=annotations(run).get(names.PARENT_UID, ""),
            has_workspace="workspace" in status,
            lacks_workspace=status.get("reason") == Reason.WORKSPACE_REFUSED,
            is_out_of_line=status.get("reason") in OUT_OF_LINE and not keeps_its_place,
            backfill=backfill["metadata"]["uid"] if backfill else "",
        )

    def queue(self, pipeline: Key) -> RunQueue:
        """Returns the pipeline's unfinished runs. Ask again after an await, as the queue may have been rebuilt.

        Raises NeedsOutline.
        """
        outline, known = self._catalog.find(pipeline), self._queues.get(pipeline)
        if known and known[0] is outline:
            return known[1]
        self._queues.pop(pipeline, None)
        runs = filter(None, (self._sibling(run, outline) for run in self._cluster.open_runs[pipeline]))
        if queue := RunQueue([*runs, *(self._stand_in(pipeline, each, outline) for each in self.leftovers[pipeline])]):
            self._queues[pipeline] = outline, queue
        return queue

    def reserve(self, key: Key) -> None:
        """Counts a run as running until `release`, which covers the time that its status takes to be written."""
        self._reserved.add(key)
        if run := self._cluster.runs.get(key):
            self._update(run)

    def put_in_line(self, run: Json) -> bool:
        """Gives a run its place in line until `release`. Returns False if it has one."""
        if run.get("status", {}).get("reason") not in OUT_OF_LINE or key_of(run) in self._readied:
            return False
        self._readied.add(key_of(run))
        self._update(run)
        return True

    def release(self, key: Key) -> bool:
        """Returns whether the run was put in line, and so may have kept others waiting."""
        self.leftovers.settle(key)
        was_readied = key in self._readied
        if was_readied or key in self._reserved:
            self._reserved.discard(key)
            self._readied.discard(key)
            if run := self._cluster.runs.get(key):
                self._update(run)
        return was_readied

    def count_active(self, pipeline: Key) -> int:
        """Returns how many runs count when `maxActiveRuns` decides whether to make another."""
        return self._cluster.open_runs.count(pipeline) - self.queue(pipeline).count_apart()

    def hold_on(self, run: Json) -> Hold | None:
        """Returns what keeps a queued or blocked run from going on."""
        return self.queue(pipeline_key(run)).hold_on(run["metadata"]["name"])

    def next_in_line(self, pipeline: Key) -> list[Key]:
        """Returns the queued runs that may start now."""
        runs = filter(None, (self._cluster.runs.get((pipeline[0], name)) for name in self.queue(pipeline).admitted()))
        return [key_of(run) for run in runs if run.get("status", {}).get("phase") == "Queued"]

    def first_in_line(self, pipeline: Key) -> list[Key]:
        """Returns the queued runs whose message names a deleted run that is in their way. It builds no queue."""
        known = self._queues.get(pipeline)
        return [(pipeline[0], run.name) for run in known[1].first_in_line()] if known else []

    def deadlock(self, run: Json) -> list[str]:
        """Returns the runs that hold the slot or date of a queued, awaited child if it can never start."""
        namespace, name = key_of(run)
        sibling = self.queue(pipeline_key(run)).get(name)
        if names.AWAITED not in annotations(run) or sibling is None or sibling.running:
            return []
        return deadlock(name, lambda other: self._waits_of((namespace, other)))

    def _waits_of(self, key: Key) -> Obstacles | Awaited:
        cluster = self._cluster
        if (run := cluster.runs.get(key)) is None:
            return Awaited([])
        queue = self.queue(pipeline_key(run))
        if (sibling := queue.get(key[1])) is None:
            return Awaited([])
        if not sibling.running:
            return queue.obstacles(sibling)
        children = (child for child in cluster.child_runs[key] if is_open(child) and cluster.parent_of(child))
        return Awaited([child["metadata"]["name"] for child in children if names.AWAITED in annotations(child)])

    def previous(self, run: Json, date: datetime, timetable: Timetable | None) -> Previous | None:
        """Returns the run of the nearest earlier date, unless this run waits for none."""
        if "logicalDate" not in run["spec"] or names.IGNORE_PAST in annotations(run):
            return None
        pipeline = pipeline_key(run)
        queue, state = self.queue(pipeline), self._states.cached(pipeline)
        found = previous_of(date, queue.nearest_before(date), state, timetable)
        if not isinstance(found, Sibling):
            return found
        earlier = self._cluster.runs.get((pipeline[0], found.name)) or {"metadata": {}}
        tasks, span = tasks_in(earlier.get("status", {})), coverage.span_at(state, found.date)
        if found.parent and (
            names.SIBLINGS in annotations(earlier) or queue.has_other_children(found) or (span and span.awaits_children)
        ):
            # One child cannot speak for the date, so no task has passed until the outcome of them all is recorded.
            behind = dict.fromkeys(tasks, Phase.RUNNING)
        else:
            behind = {name: Phase(task["phase"]) for name, task in tasks.items() if task["phase"] != "Succeeded"}
        return Previous(found.date, found.name, behind if tasks else None)
