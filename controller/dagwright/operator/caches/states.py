"""Reads and changes PipelineStates and DatasetStates."""

from collections.abc import Callable
from typing import Generic, TypeVar

from dagwright.api import names
from dagwright.api.dataset import DatasetStateSpec, spec_of_dataset_state
from dagwright.api.fields import Json, Status
from dagwright.api.state import PipelineStateSpec, spec_of_state
from dagwright.kube.cache import Cache, Key, key_of
from dagwright.kube.client import DATASET_STATES, STATES, ApiError, Client, Resource
from dagwright.operator.caches.cluster import Cluster

_TRIES = 8


S = TypeVar("S", bound=Status)


class _States(Generic[S]):
    _kind: str
    _resource: Resource
    # This label carries the name of what the state is of.
    _label: str

    def __init__(self, client: Client, cache: Cache, parse: Callable[[Json], S], empty: S) -> None:
        self._client, self._cache, self._parse, self._empty = client, cache, parse, empty
        self._parsed: dict[Key, S] = {}
        # This comes first, so that no other listener can read a stale state.
        cache.listeners.insert(0, self._forget)

    def _forget(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and not (new and new["spec"] == old["spec"]):
            self._parsed.pop(key_of(old), None)

    def cached(self, key: Key) -> S:
        """Returns the state as the cache has it. It is the same object for as long as the state is unchanged."""
        if (state := self._cache.get(key)) is None:
            return self._empty
        if key not in self._parsed:
            self._parsed[key] = self._parse(state)
        return self._parsed[key]

    def _spec_of(self, key: Key, state: Json | None) -> S:
        if state is self._cache.get(key):
            return self.cached(key)
        return self._parse(state) if state else self._empty

    async def _fetch(self, key: Key) -> Json | None:
        known = self._cache.get(key)
        if (state := await self._client.get(self._resource, *key)) is not None:
            self._cache.put(state)
        elif known:
            self._cache.remove(known)
        return state

    async def fresh(self, key: Key) -> S:
        return self._spec_of(key, await self._fetch(key))

    async def change(self, key: Key, change: Callable[[S], S]) -> None:
        """Applies a change to the state. If another write came between, the change is applied again on top of it."""
        current = self._cache.get(key)
        for tries_left in reversed(range(_TRIES)):
            try:
                self._cache.put(await self._write(key, current, change(self._spec_of(key, current))), own=True)
                return
            except ApiError as error:
                if error.code not in (404, 409) or not tries_left:
                    raise
            current = await self._fetch(key)

    async def _write(self, key: Key, current: Json | None, state: S) -> Json:
        if current:
            return await self._client.replace(self._resource, current | {"spec": state.to_json()})
        metadata = {"name": key[1], "labels": {self._label: names.label_value(key[1])}}
        body = {"apiVersion": names.API_VERSION, "kind": self._kind, "metadata": metadata, "spec": state.to_json()}
        return await self._client.create(self._resource, key[0], body)


class States(_States[PipelineStateSpec]):
    _kind, _resource, _label = "PipelineState", STATES, names.PIPELINE

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.client, cluster.states, spec_of_state, PipelineStateSpec())


class DatasetStates(_States[DatasetStateSpec]):
    _kind, _resource, _label = "DatasetState", DATASET_STATES, names.DATASET

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.client, cluster.dataset_states, spec_of_dataset_state, DatasetStateSpec())
