"""Reading and changing PipelineStates."""

from collections.abc import Callable

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.state import PipelineStateSpec
from dagwright.kube.cache import Key
from dagwright.kube.client import STATES, ApiError
from dagwright.operator.caches.cluster import Cluster

_TRIES = 8


def _parsed(state: Json | None) -> PipelineStateSpec:
    return PipelineStateSpec.model_validate(state["spec"] if state else {})


class States:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._client = cluster, cluster.client

    def cached(self, key: Key) -> PipelineStateSpec:
        return _parsed(self._cluster.states.get(key))

    async def _fetch(self, key: Key) -> Json | None:
        known = self._cluster.states.get(key)
        if (state := await self._client.get(STATES, *key)) is not None:
            self._cluster.states.put(state)
        elif known:
            self._cluster.states.remove(known)
        return state

    async def fresh(self, key: Key) -> PipelineStateSpec:
        return _parsed(await self._fetch(key))

    async def change(self, key: Key, change: Callable[[PipelineStateSpec], PipelineStateSpec]) -> None:
        """The scheduler and each run write here, so a change is made again on top of whatever came between."""
        current = self._cluster.states.get(key)
        for tries_left in reversed(range(_TRIES)):
            try:
                self._cluster.states.put(await self._write(key, current, change(_parsed(current))), own=True)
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
