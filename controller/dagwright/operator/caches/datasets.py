"""Knows which pipelines produce and read each dataset, and what it covers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from dagwright.api.dataset import DatasetStateSpec
from dagwright.api.fields import Json
from dagwright.api.needs import Need, key_in, reference_from
from dagwright.api.problems import Invalid
from dagwright.api.timeline import NOTHING, Timeline
from dagwright.engine.datasets.coverage import Coverage, coverage_of, with_producers
from dagwright.engine.datasets.windows import owed_time
from dagwright.engine.requests.restore import is_restored
from dagwright.engine.schedule.timetable import Timetable
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import ApiError
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster
from dagwright.operator.caches.states import DatasetStates


class Links(NamedTuple):
    """Holds how a valid Pipeline is tied to datasets. Unlike an outline, it is small enough never to be dropped."""

    timetable: Timetable | None
    needs: Sequence[Need]
    # These are the datasets in its needs and in its triggers.
    reads: Sequence[str]
    produces: frozenset[str]
    owes: Timeline


def _shared_with(dataset: Json | None) -> Sequence[str]:
    found: Sequence[str] = (dataset or {}).get("spec", {}).get("sharedWith", ())
    return found


class Datasets:
    """Any method that reads a Pipeline raises NeedsOutline, as the catalog does."""

    def __init__(self, cluster: Cluster, catalog: Catalog) -> None:
        self._cluster, self._catalog = cluster, catalog
        self.states = DatasetStates(cluster)
        self._links: dict[Key, Links | None] = {}
        self._coverage: dict[Key, Coverage] = {}
        # For each pipeline, these are the datasets whose coverage was worked out from it.
        self._counted_in: defaultdict[Key, set[Key]] = defaultdict(set)
        # Each is called with a dataset that may have changed, and with whether more than its intervals has.
        self.listeners: list[Callable[[Key, bool], None]] = []
        cluster.pipelines.listeners.append(self._pipeline_changed)
        cluster.datasets.listeners.append(self._dataset_changed)
        cluster.dataset_states.listeners.append(self._state_changed)

    def _changed(self, dataset: Key, *, is_relinked: bool) -> None:
        self._coverage.pop(dataset, None)
        for listener in self.listeners:
            listener(dataset, is_relinked)

    def _may_write(self, pipeline: Key) -> set[Key]:
        """Returns the datasets that a Pipeline or one of its bases mentions."""
        chain = map(key_of, self._catalog.with_bases(pipeline))
        return {dataset for each in chain for dataset in self._cluster.writers.made_by(each)}

    def _pipeline_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and new and (old["spec"], is_restored(old)) == (new["spec"], is_restored(new)):
            return
        touched: set[Key] = set()
        for key in self._catalog.with_heirs(key_of(new or old or {})):
            before = links.produces if (links := self._links.pop(key, None)) else ()
            touched |= self._counted_in.pop(key, set()) | self._may_write(key) | {(key[0], name) for name in before}
        for dataset in sorted(touched):
            self._changed(dataset, is_relinked=True)

    def _dataset_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if _shared_with(old) != _shared_with(new):
            self._changed(key_of(new or old or {}), is_relinked=True)

    def _state_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        is_first = not (old and new and old["spec"].get("updates"))
        self._changed(key_of(new or old or {}), is_relinked=is_first)

    def links(self, pipeline: Key) -> Links | None:
        """Returns None for a Pipeline that is missing or not valid."""
        if pipeline not in self._links and self._cluster.pipelines.get(pipeline):
            links = None
            if outline := self._catalog.find(pipeline):
                timetable, reads = outline.timetable, [*outline.needed, *outline.triggered_by]
                owes = owed_time(timetable) if timetable and outline.produces else NOTHING
                links = Links(timetable, outline.needs, reads, frozenset(outline.produces), owes)
            self._links[pipeline] = links
        return self._links.get(pipeline)

    def _with_heirs(self, pipelines: Iterable[Key]) -> list[Key]:
        return list(dict.fromkeys(heir for each in pipelines for heir in self._catalog.with_heirs(each)))

    def possible_readers(self, dataset: Key) -> list[Key]:
        """Checks no Pipeline, so a listener may call it."""
        return self._with_heirs(self._cluster.readers[dataset])

    def possible_producers(self, dataset: Key) -> list[Key]:
        return self._with_heirs(self._cluster.writers[dataset])

    def producers(self, dataset: Key) -> dict[Key, Links]:
        found = ((key, self.links(key)) for key in self.possible_producers(dataset) if key[0] == dataset[0])
        return {key: links for key, links in found if links and dataset[1] in links.produces}

    def in_line(self, dataset: Key, state: DatasetStateSpec) -> DatasetStateSpec:
        """Returns the state with the producers that the dataset has now."""
        owed = {key[1]: links.owes for key, links in self.producers(dataset).items()}
        existing = [name for name in state.producers if self._cluster.pipelines.get((dataset[0], name))]
        invalid = [name for name in existing if self.links((dataset[0], name)) is None]
        return with_producers(state, owed, invalid, existing, self._cluster.now())

    def awaits_its_state(self, dataset: Key) -> bool:
        """Tells whether a restore may be about to bring the state back. A new one would keep it out."""
        if self._cluster.dataset_states.get(dataset):
            return False
        bodies = [self._cluster.datasets.get(dataset), *map(self._cluster.pipelines.get, self.producers(dataset))]
        return any(map(is_restored, filter(None, bodies)))

    def visible(self, namespace: str, reference: str) -> Key | None:
        """Returns the dataset that a pipeline means, unless it is of another namespace and not shared with this one."""
        dataset, served = key_in(namespace, reference), self._cluster.namespaces
        if dataset[0] == namespace:
            return dataset
        if (None in served or dataset[0] in served) and not self._cluster.watches.are_current(dataset[0]):
            raise ApiError(503, f"the controller cannot watch the namespace {dataset[0]} at the moment")
        return dataset if namespace in _shared_with(self._cluster.datasets.get(dataset)) else None

    def coverage(self, namespace: str, reference: str) -> Coverage | None:
        if (dataset := self.visible(namespace, reference)) is None:
            return None
        if dataset not in self._coverage:
            try:
                state = self.in_line(dataset, self.states.cached(dataset))
            except Invalid:
                # This is no fault of the pipeline that asks, so its runs must not fail for it.
                raise ApiError(503, f"the DatasetState {reference_from(namespace, dataset)} is damaged") from None
            for name in state.producers:
                self._counted_in[dataset[0], name].add(dataset)
            self._coverage[dataset] = coverage_of(state)
        return self._coverage[dataset]
