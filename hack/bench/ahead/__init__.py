"""Pods started ahead: what they save and what they cost. `BENCH=ahead:PART` takes one part alone."""

import asyncio
from collections.abc import Awaitable, Callable

from dagwright.kube.client import Client
from hack.bench.ahead import costs, gaps, peers, slow_starts
from hack.bench.ahead.server import Server, serving

PARTS: dict[str, Callable[[Server], Awaitable[None]]] = {
    "gaps": gaps.of_kinds,
    "imported": gaps.of_imported_tasks,
    "quota": costs.under_a_quota,
    "peers": peers.measure,
    "admission": slow_starts.measure,
    "sensor": costs.of_a_sensor,
    "pod-seconds": costs.pod_seconds,
}
# The lanes run side by side. The parts in all but the first spend nearly all their time asleep.
_LANES = ("gaps", "imported", "peers"), ("admission", "quota", "sensor"), ("pod-seconds",)


async def measure(client: Client, only: str | None = None) -> None:
    async def in_turn(parts: tuple[str, ...]) -> None:
        for part in parts:
            await PARTS[part](server)

    async with serving(client) as server, asyncio.TaskGroup() as group:
        for lane in [(only,)] if only else _LANES:
            group.create_task(in_turn(lane))
