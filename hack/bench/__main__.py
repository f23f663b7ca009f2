"""Run the benchmarks: `make bench`, or `make bench BENCH=pods` for one group, or `BENCH=ahead:gaps` for a part."""

import asyncio
import os
import platform
import sys
from collections.abc import Awaitable, Callable
from functools import partial

from dagwright.kube.client import Client
from hack.bench import (
    ahead,
    building,
    commands,
    dashboard,
    datasets,
    decisions,
    environments,
    history,
    importing,
    kinds,
    limits,
    load,
    logs,
    objects,
    outputs,
    pods,
    scale,
    schedules,
    store_cost,
    takeover,
)

GROUPS: dict[str, Callable[[Client], Awaitable[None]]] = {
    "pods": pods.measure,
    "ahead": ahead.measure,
    "objects": objects.measure,
    "outputs": outputs.measure,
    "environments": environments.measure,
    "store-cost": store_cost.measure,
    "schedules": schedules.measure,
    "datasets": datasets.beside_airflow,
    "many-datasets": datasets.among_many,
    "runs": load.live_runs,
    "graphs": scale.graphs,
    "fan-out": scale.fan_out,
    "group": scale.group,
    "queue": scale.queue,
    "decisions": decisions.measure,
    "limits": limits.measure,
    "flood": load.flood,
    "logs": logs.measure,
    "rest": load.at_rest,
    "takeover": takeover.measure,
    "dashboard": dashboard.measure,
    "history": history.measure,
    "kinds": kinds.measure,
    "commands": commands.measure,
    "import": importing.measure,
}
# These are parts of a group, which run alone only when they are named.
PARTS: dict[str, Callable[[Client], Awaitable[None]]] = {
    **{f"ahead:{name}": partial(ahead.measure, only=name) for name in ahead.PARTS},
    "schedules:tick": schedules.one_tick,
    "commands:build": building.measure,
}


async def main(chosen: list[str]) -> None:
    known = GROUPS | PARTS
    if unknown := set(chosen) - set(known):
        sys.exit(f"unknown benchmark {', '.join(unknown)}; there are {', '.join(known)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; median (least-most)")
    async with Client() as client:
        for name in chosen or GROUPS:
            print(f"\n{name}")
            await known[name](client)


asyncio.run(main(sys.argv[1:]))
