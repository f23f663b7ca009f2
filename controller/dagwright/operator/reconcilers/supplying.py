"""Supplies what the engine says that it needs."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from dagwright.engine import effort
from dagwright.engine.run.facts import Facts
from dagwright.engine.run.needs import Need, NeedsConfigMaps, NeedsOutline, NeedsPin, NeedsTime, NeedsWorkspace
from dagwright.engine.task.outputs import OUTPUT_KEY
from dagwright.kube.client import CONFIG_MAPS
from dagwright.operator.reconcilers.pinning import Pinning
from dagwright.operator.services import Services

T = TypeVar("T")
_AT_ONCE = 16


class Supplier:
    def __init__(self, services: Services) -> None:
        self._client, self._pinning = services.cluster.client, Pinning(services)
        self._catalog, self._threads = services.catalog, services.threads

    async def _read(self, namespace: str, name: str) -> str | None:
        found = await self._client.get(CONFIG_MAPS, namespace, name)
        return (found or {}).get("data", {}).get(OUTPUT_KEY)  # type: ignore[no-any-return]

    async def supplied(self, facts: Facts, need: Need) -> Facts:
        namespace = facts.body["metadata"]["namespace"]
        if isinstance(need, NeedsOutline):
            await self._catalog.check((need.namespace, need.pipeline))
            return facts
        if isinstance(need, NeedsPin):
            return replace(facts, latest=await self._pinning.pin(facts.body, to_run=need.to_run))
        if isinstance(need, NeedsWorkspace):
            return replace(facts, new_workspace=await self._pinning.new_workspace(facts))
        if isinstance(need, NeedsConfigMaps):
            stored = dict(facts.stored)
            for start in range(0, len(need.names), _AT_ONCE):
                batch = need.names[start : start + _AT_ONCE]
                stored |= zip(
                    batch, await asyncio.gather(*(self._read(namespace, name) for name in batch)), strict=True
                )
            return replace(facts, stored=stored)
        assert isinstance(need, NeedsTime)
        try:
            await self._threads.run(namespace, need.work)
        except Need as further:
            return await self.supplied(facts, further)
        return facts

    async def result_of(self, facts: Facts, compute: Callable[[Facts], T]) -> T:
        """Runs a pure computation on the facts, however much it needs."""
        while True:
            try:
                with effort.measured():
                    return compute(facts)
            except Need as need:
                facts = await self.supplied(facts, need)
