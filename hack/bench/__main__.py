"""Run the benchmarks: `make bench`, or `make bench BENCH=pods` for one group."""

import asyncio
import os
import platform
import sys

from dagwright.kube.client import Client
from hack.bench import (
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

GROUPS = {
    "pods": pods.measure,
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


async def main(chosen: list[str]) -> None:
    if unknown := set(chosen) - set(GROUPS):
        sys.exit(f"unknown benchmark {', '.join(unknown)}; there are {', '.join(GROUPS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; median (least-most)")
    async with Client() as client:
        for name in chosen or GROUPS:
            print(f"\n{name}")
            await GROUPS[name](client)


asyncio.run(main(sys.argv[1:]))
