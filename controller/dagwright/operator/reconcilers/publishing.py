"""Writes DatasetStates: it takes in the outboxes of runs, updates from outside, and changes among the producers."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from weakref import WeakValueDictionary

from dagwright.api.dataset import DatasetStateSpec
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import Change
from dagwright.engine.datasets.coverage import Outbox, new_state, with_changes
from dagwright.engine.datasets.report import spec_of
from dagwright.engine.datasets.updates import with_updates
from dagwright.engine.requests.restore import WHY_HELD
from dagwright.kube.cache import Key
from dagwright.kube.client import ApiError
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster, has_outbox
from dagwright.operator.caches.datasets import Datasets

WHY_WAITING = f"waiting for its DatasetState, as of the Dataset or a producer {WHY_HELD}; remove that to start afresh"
_AT_ONCE = 16


class Publisher:
    def __init__(self, cluster: Cluster, catalog: Catalog, datasets: Datasets) -> None:
        self._cluster, self._catalog, self._datasets = cluster, catalog, datasets
        self._locks: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    def _outboxes(self, dataset: Key, state: DatasetStateSpec, given: Iterable[Json]) -> Iterator[Outbox]:
        """Yields all that are open, so that the state forgets no run that could offer a change again."""
        pipelines = {*self._datasets.possible_producers(dataset), *((dataset[0], name) for name in state.producers)}
        cached = (run for key in sorted(pipelines) for run in self._cluster.runs_with_outbox[key])
        for uid, run in {each["metadata"]["uid"]: each for each in (*given, *cached)}.items():
            listed = (each for each in run["status"]["outbox"] if each["dataset"] == dataset[1])
            if changes := [Change.model_validate(each) for each in listed]:
                yield Outbox(run["spec"]["pipeline"], run["metadata"]["name"], uid, changes)

    def _current(self, dataset: Key, runs: Iterable[Json], state: DatasetStateSpec) -> DatasetStateSpec:
        now = self._cluster.now()
        state = self._datasets.in_line(dataset, state if state.origin else new_state(now))
        state = with_changes(state, list(self._outboxes(dataset, state, runs)))
        with contextlib.suppress(Invalid):
            if body := self._cluster.datasets.get(dataset):
                state = with_updates(state, spec_of(body), now)
        return state

    async def bring_up_to_date(self, dataset: Key, *runs: Json) -> bool:
        """Returns False if the state is left for a restore to bring back. The runs need not be in the cache."""
        states, current = self._datasets.states, partial(self._current, dataset, runs)
        async with self._locks.setdefault(dataset, asyncio.Lock()):
            if self._datasets.awaits_its_state(dataset):
                return False
            wanted = current(known := states.cached(dataset))
            if wanted != known and (known.origin or wanted.producers or wanted.answered):
                await states.change(dataset, lambda state: wanted if state is known else current(state))
        return True

    async def _publish_to(self, dataset: Key, run: Json) -> None:
        if not await self._catalog.outcome_of(partial(self.bring_up_to_date, dataset, run)):
            raise ApiError(503, f"the dataset {dataset[1]} is {WHY_WAITING}")

    async def publish(self, run: Json) -> None:
        """Returns once every dataset has taken what the run's outbox has for it."""
        names = list(dict.fromkeys(each["dataset"] for each in run["status"]["outbox"])) if has_outbox(run) else []
        for start in range(0, len(names), _AT_ONCE):
            batch = (self._publish_to((run["metadata"]["namespace"], name), run) for name in names[start:][:_AT_ONCE])
            for error in filter(None, await asyncio.gather(*batch, return_exceptions=True)):
                raise error
