"""Works out what is stale in each pipeline and which lie on a cycle, again only where something has changed."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from dagwright.api.fields import Json
from dagwright.api.problems import listing
from dagwright.api.timeline import ALWAYS, EARLIEST, LATEST, NOTHING, Timeline, moment_at, seconds
from dagwright.engine.datasets.inputs import input_for
from dagwright.engine.datasets.lineage import cycles, upstream_first
from dagwright.engine.datasets.staleness import Flow, Upstream, flow_of
from dagwright.engine.datasets.windows import Stretch, time_of_dates
from dagwright.engine.definition.outline import Outline
from dagwright.engine.requests.restore import WHY_HELD, is_restored
from dagwright.engine.schedule.timetable import Timetable
from dagwright.kube.cache import Key, key_of
from dagwright.operator.allocators.run_slots import RunSlots
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster, has_outbox, is_open, pipeline_key
from dagwright.operator.caches.datasets import Datasets
from dagwright.operator.caches.states import States


class _Place(NamedTuple):
    flow: Flow = Flow()
    cycle: str | None = None


_NOWHERE = _Place()


def _under_way(run: Json | None) -> Any:
    return run and (pipeline_key(run), is_open(run), has_outbox(run), run.get("status", {}).get("standsUntil"))


class Lineage:
    """Its methods raise NeedsOutline, as the catalog's do."""

    def __init__(self, cluster: Cluster, catalog: Catalog, datasets: Datasets, states: States, slots: RunSlots) -> None:
        self._cluster, self._catalog, self._datasets = cluster, catalog, datasets
        self._states, self._slots = states, slots
        # These were last worked out. A pipeline's is current only while those of all upstream of it are.
        self._places: dict[Key, _Place] = {}
        self._current: set[Key] = set()
        self._downstream: defaultdict[Key, set[Key]] = defaultdict(set)
        # These are called with each pipeline whose flow may have changed, and each dataset whose stale time has.
        self.wake_pipeline: Callable[[Key], None] = lambda _: None
        self.wake_dataset: Callable[[Key], None] = lambda _: None
        datasets.listeners.append(self._dataset_changed)
        cluster.pipelines.listeners.append(self._pipeline_changed)
        cluster.states.listeners.append(self._state_changed)
        cluster.runs.listeners.append(self._run_changed)
        cluster.backfills.listeners.append(self._backfill_changed)

    def _changed(self, pipeline: Key) -> None:
        """Wakes only this pipeline. Those downstream are woken if its flow turns out to differ."""
        for key in (outdated := [pipeline]):
            self._current.discard(key)
            outdated += self._downstream.pop(key, ())
        if pipeline in self._places:
            self.wake_pipeline(pipeline)

    def _dataset_changed(self, dataset: Key, _: bool) -> None:
        for reader in self._datasets.possible_readers(dataset):
            self._changed(reader)

    def _pipeline_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if not (old and new and old["spec"] == new["spec"]):
            for key in self._catalog.with_heirs(key_of(new or old or {})):
                self._changed(key)
        if old and not new:
            self._places.pop(key_of(old), None)

    def _state_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if (old and old["spec"].get("inputs")) != (new and new["spec"].get("inputs")):
            self._changed(key_of(new or old or {}))

    def _run_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if _under_way(old) != _under_way(new):
            for run in filter(None, (old, new)):
                self._changed(pipeline_key(run))

    def _backfill_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        self._changed(pipeline_key(new or old or {}))

    def _running(self, pipeline: Key, timetable: Timetable) -> Timeline:
        """A run that has ended still counts until its datasets have taken its changes."""
        dates = self._slots.queue(pipeline).intervals_in(moment_at(EARLIEST), moment_at(LATEST))
        joined = Timeline.union_of((seconds(first), seconds(until)) for first, until in dates)
        time = [time_of_dates(timetable, moment_at(first), moment_at(until)) for first, until in joined.stretches()]
        return Timeline.union_of([*time, *self._unpublished(pipeline)])

    def _unpublished(self, pipeline: Key) -> Iterator[Stretch]:
        for run in self._cluster.runs_with_outbox[pipeline]:
            for interval in filter(None, (change.get("interval") for change in run["status"]["outbox"])):
                start, end = (seconds(datetime.fromisoformat(interval[side])) for side in ("start", "end"))
                yield start, end

    def _backfilling(self, pipeline: Key, timetable: Timetable) -> Timeline:
        time = NOTHING
        for backfill in self._cluster.open_backfills[pipeline]:
            status = backfill.get("status", {})
            if is_restored(backfill) or backfill["spec"].get("cancel"):
                continue
            if "phase" not in status:
                # Its range is known in a moment.
                return ALWAYS
            if "nextDate" in status:
                first, last = (datetime.fromisoformat(status[field]) for field in ("nextDate", "lastDate"))
                time |= Timeline.of(*time_of_dates(timetable, first, timetable.ticks.after(last)))
        return time

    def _just_upstream(self, pipeline: Key) -> dict[Key, Key]:
        links = self._datasets.links(pipeline)
        datasets = filter(None, (self._datasets.visible(pipeline[0], each) for each in links.reads)) if links else ()
        return {producer: dataset for dataset in datasets for producer in self._datasets.producers(dataset)}

    def _flow(self, pipeline: Key) -> Flow:
        """Takes a pipeline whose upstream is current."""
        if not ((links := self._datasets.links(pipeline)) and (timetable := links.timetable)):
            return _NOWHERE.flow
        needs = []
        for need in links.needs:
            dataset = self._datasets.visible(pipeline[0], need.dataset)
            if dataset and (coverage := self._datasets.coverage(pipeline[0], need.dataset)):
                flows = [self._places[producer].flow for producer in self._datasets.producers(dataset)]
                read = input_for(self._states.cached(pipeline).inputs, need.dataset, need.seconds)
                needs.append(Upstream(read, coverage, flows))
        return flow_of(timetable, needs, self._running(pipeline, timetable), self._backfilling(pipeline, timetable))

    def _tell(self, pipeline: Key, before: _Place, after: _Place) -> None:
        self.wake_pipeline(pipeline)
        for name in sorted(links.produces) if (links := self._datasets.links(pipeline)) else ():
            if before.flow.stale != after.flow.stale:
                self.wake_dataset((pipeline[0], name))
            for reader in self._datasets.possible_readers((pipeline[0], name)):
                self.wake_pipeline(reader)

    def _work_out(self, pipeline: Key) -> None:
        edges: dict[Key, dict[Key, Key]] = {}
        for key in (reached := [pipeline]):
            if key not in edges and key not in self._current:
                edges[key] = self._just_upstream(key)
                reached += edges[key]
        on_cycles = cycles(edges)
        order = upstream_first({key: {} if key in on_cycles else upstream for key, upstream in edges.items()})
        for key in order:
            place = _Place(cycle=on_cycles[key]) if key in on_cycles else _Place(self._flow(key))
            before, self._places[key] = self._places.get(key, _NOWHERE), place
            if place != before:
                self._tell(key, before, place)
        for key, upstream in edges.items():
            self._current.add(key)
            for producer in upstream:
                self._downstream[producer].add(key)

    def _place(self, pipeline: Key) -> _Place:
        if not ((links := self._datasets.links(pipeline)) and (links.reads or links.produces)):
            return _NOWHERE
        if pipeline not in self._current:
            self._work_out(pipeline)
        return self._places[pipeline]

    def flow(self, pipeline: Key) -> Flow:
        return self._place(pipeline).flow

    def missing_states(self, pipeline: Key, outline: Outline) -> list[str]:
        """Names the states that its datasets, triggers and remembered values go on from, and that do not exist."""
        cluster, needs_its_own = self._cluster, outline.triggers or outline.has_state
        datasets = (name for name in outline.produces if not cluster.dataset_states.get((pipeline[0], name)))
        own = ["its PipelineState"] if needs_its_own and not cluster.states.get(pipeline) else []
        return [*own, *(f"the DatasetState {name}" for name in datasets)]

    def obstacle(self, pipeline: Json, outline: Outline) -> str | None:
        """Says why a Pipeline that is valid by itself must not run."""
        if is_restored(pipeline) and (missing := self.missing_states(key_of(pipeline), outline)):
            return f"waiting for {listing(missing)}: {WHY_HELD}; remove that annotation to start afresh"
        return self._place(key_of(pipeline)).cycle
