"""Reads and changes PipelineStates."""

from collections.abc import Callable

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.state import PipelineStateSpec, spec_of_state
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import STATES, ApiError
from dagwright.operator.caches.cluster import Cluster

_TRIES = 8


class States:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._client = cluster, cluster.client
        self._empty = PipelineStateSpec()
        self._parsed: dict[Key, PipelineStateSpec] = {}
        # This comes first, so that no other listener can read a stale state.
        cluster.states.listeners.insert(0, self._forget)

    def _forget(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and not (new and new["spec"] == old["spec"]):
            self._parsed.pop(key_of(old), None)

    def cached(self, key: Key) -> PipelineStateSpec:
        """Returns the state as the cache has it. It is the same object for as long as the state is unchanged."""
        if (state := self._cluster.states.get(key)) is None:
            return self._empty
        if key not in self._parsed:
            self._parsed[key] = spec_of_state(state)
        return self._parsed[key]

    def _spec_of(self, key: Key, state: Json | None) -> PipelineStateSpec:
        if state is self._cluster.states.get(key):
            return self.cached(key)
        return spec_of_state(state) if state else self._empty

    async def _fetch(self, key: Key) -> Json | None:
        known = self._cluster.states.get(key)
        if (state := await self._client.get(STATES, *key)) is not None:
            self._cluster.states.put(state)
        elif known:
            self._cluster.states.remove(known)
        return state

    async def fresh(self, key: Key) -> PipelineStateSpec:
        return self._spec_of(key, await self._fetch(key))

    async def change(self, key: Key, change: Callable[[PipelineStateSpec], PipelineStateSpec]) -> None:
        """Applies a change to the state. If another write came between, the change is applied again on top of it."""
        current = self._cluster.states.get(key)
        for tries_left in reversed(range(_TRIES)):
            try:
                self._cluster.states.put(await self._write(key, current, change(self._spec_of(key, current))), own=True)
                return
            except ApiError as error:
                if error.code not in (404, 409) or not tries_left:
                    raise
            current = await self._fetch(key)

    async def _write(self, key: Key, current: Json | None, state: PipelineStateSpec) -> Json:
        if current:
            return await self._client.replace(STATES, current | {"spec": state.to_json()})
        metadata = {"name": key[1], "labels": {names.PIPELINE: names.label_value(key[1])}}
        body = {"apiVersion": names.API_VERSION, "kind": "PipelineState", "metadata": metadata, "spec": state.to_json()}
        return await self._client.create(STATES, key[0], body)
