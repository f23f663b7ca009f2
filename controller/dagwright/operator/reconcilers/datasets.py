"""Reconciles a dataset: brings its state up to date, makes its Dataset if there is none, and reports on it."""

from datetime import datetime, timedelta
from functools import partial, reduce

from dagwright.api import names
from dagwright.api.dataset import DatasetSpec, DatasetStatus
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.timeline import NOTHING, Timeline
from dagwright.engine.datasets.coverage import GONE_AFTER
from dagwright.engine.datasets.report import spec_of, status_of
from dagwright.engine.datasets.updates import spent_updates
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import DATASETS, PIPELINES, ApiError
from dagwright.operator.reconcilers.publishing import WHY_WAITING
from dagwright.operator.services import Services

_REPORT_EVERY = timedelta(seconds=1)
# A Dataset that is applied together with its producer has this long to come. Helm refuses to take over another's.
_GRACE = timedelta(seconds=2)


class DatasetReconciler:
    def __init__(self, services: Services) -> None:
        self._services, self._cluster, self._datasets = services, services.cluster, services.datasets
        self._reported_at: dict[Key, datetime] = {}
        self._missing_since: dict[Key, datetime] = {}

    async def __call__(self, key: Key) -> datetime | None:
        return await self._services.catalog.outcome_of(partial(self._reconcile, key))

    async def _reconcile(self, key: Key) -> datetime | None:
        is_held = not await self._services.publisher.bring_up_to_date(key)
        if dataset := self._cluster.datasets.get(key):
            self._missing_since.pop(key, None)
            again_at = await self._tend(dataset, is_held=is_held)
        else:
            self._reported_at.pop(key, None)
            again_at = None if is_held else await self._make(key)
        producers = self._datasets.states.cached(key).producers.values()
        gone_at = (each.gone_since + GONE_AFTER for each in producers if each.gone_since)
        return min(filter(None, (again_at, *gone_at)), default=None)

    async def _make(self, key: Key) -> datetime | None:
        cluster, now = self._cluster, self._cluster.now()
        if not (producers := list(self._datasets.producers(key))):
            self._missing_since.pop(key, None)
            return None
        if (due := self._missing_since.setdefault(key, now) + _GRACE) > now:
            return due
        body = {"apiVersion": names.API_VERSION, "kind": "Dataset", "metadata": {"name": key[1]}, "spec": {}}
        try:
            # The cache may not yet show that the producer was deleted together with it.
            if await cluster.client.get(PIPELINES, *producers[0]):
                cluster.datasets.put(await cluster.client.create(DATASETS, key[0], body))
        except ApiError as error:
            if error.code != 409:
                raise
        return None

    async def _without_spent_updates(self, dataset: Json, spec: DatasetSpec) -> Json:
        if not (spent := spent_updates(spec, self._datasets.states.cached(key := key_of(dataset)))):
            return dataset
        version = {"resourceVersion": dataset["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "spec": {"updates": dict.fromkeys(spent)}}
        self._cluster.datasets.refresh(patched := await self._cluster.client.patch(DATASETS, *key, patch))
        return patched or dataset

    async def _tend(self, dataset: Json, *, is_held: bool) -> datetime | None:
        cluster, key = self._cluster, key_of(dataset)
        if cluster.dataset_states.get(key):
            dataset = await cluster.stamped(DATASETS, dataset)
        spec: DatasetSpec | Invalid
        try:
            dataset = await self._without_spent_updates(dataset, spec_of(dataset))
            spec = spec_of(dataset)
        except Invalid as invalid:
            spec = invalid
        flows = map(self._services.lineage.flow, self._datasets.producers(key))
        stale, now = reduce(Timeline.__or__, (flow.stale for flow in flows), NOTHING), cluster.now()
        previous = DatasetStatus.model_validate(dataset.get("status", {}))
        status = status_of(
            dataset, spec, self._datasets.states.cached(key), stale, WHY_WAITING if is_held else None, now
        )
        if status != previous:
            # Whoever has made an update waits for its answer.
            is_awaited = status.updates != previous.updates
            if not is_awaited and key in self._reported_at and (due := self._reported_at[key] + _REPORT_EVERY) > now:
                return due
            cluster.datasets.refresh(await cluster.client.put_status(DATASETS, dataset, status.to_json()))
            self._reported_at[key] = now
            if status.freshness == "Overdue" != previous.freshness:
                cluster.events.post(dataset, "Overdue", status.conditions[0].message, warning=True)
        return status.fresh_until if status.freshness == "Fresh" else None
