"""Runs of many tasks on a real API server, with the kubelet played."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from dagwright.api.fields import Json, compact_json
from dagwright.engine.schedule.dates import shown
from dagwright.kube.client import PIPELINES, PODS, POOLS, RUNS, Client
from hack.bench.kubelet import PLAYED, TRUE, played
from hack.bench.support import cpu_seconds, in_batches, manifest, metrics_of, namespace, watching

_LAYER = 10


async def _one_run(client: Client, title: str, count: int, **spec: object) -> float:
    """The controller's CPU seconds for each of `count` pods."""
    async with namespace(client) as space, played(space):
        await client.create(PIPELINES, space, manifest("Pipeline", "p", defaults=PLAYED, **spec))
        start, cpu, largest = time.monotonic(), await cpu_seconds(client), 0
        await client.create(RUNS, space, manifest("PipelineRun", "r", pipeline="p"))
        # Polled, as a watch of every write would take CPU from what is measured.
        while "finishedAt" not in (status := (await client.get(RUNS, space, "r") or {})["status"]):
            largest = max(largest, len(compact_json(status)))
            await asyncio.sleep(0.5)
        assert status["phase"] == "Succeeded", status["message"]
        seconds, cpu = time.monotonic() - start, (await cpu_seconds(client) - cpu) / count
    print(
        f"  {title} of {count:,}: {seconds:.0f} s, {seconds / count * 1000:.1f} ms a task of which {cpu * 1000:.1f} ms "
        f"controller CPU, status at most {largest / 1000:.0f} KB while it runs",
        flush=True,
    )
    return cpu


def _chain(count: int) -> list[Json]:
    return [{"name": f"t{n}", "dependsOn": [f"t{n - 1}"] * bool(n), **TRUE} for n in range(count)]


def dense(count: int) -> list[Json]:
    """Layers, each task following every task of the layer before."""
    before = [range(max(0, n - n % _LAYER - _LAYER), n - n % _LAYER) for n in range(count)]
    return [{"name": f"t{n}", "dependsOn": [f"t{m}" for m in before[n]], **TRUE} for n in range(count)]


async def graphs(client: Client) -> None:
    for title, shape in (("a chain", _chain), ("a dense graph", dense)):
        small, large = [await _one_run(client, title, count, tasks=shape(count)) for count in (500, 5000)]
        print(f"  {title}: the CPU for a task grows {large / small:.2f} times", flush=True)


async def fan_out(client: Client, items: int = 10_000, sensors: int = 1000) -> None:
    task = {"name": "each", "forEach": list(range(items)), "env": [{"name": "ITEM", "value": "{{ item }}"}], **TRUE}
    await _one_run(client, "a forEach", items, tasks=[task], maxActiveTasks=64)
    tasks = [
        {"name": f"s{n}", "sensor": {"interval": "1h"}, "container": {"command": ["false"]}} for n in range(sensors)
    ]
    async with namespace(client) as space, played(space), watching(client, RUNS, space) as runs:
        await client.create(
            PIPELINES, space, manifest("Pipeline", "p", tasks=tasks, defaults=PLAYED, maxActiveTasks=64)
        )
        await client.create(RUNS, space, manifest("PipelineRun", "r", pipeline="p"))
        async for run in runs:
            if sum(task.get("reason") == "NotYet" for task in run["status"].get("tasks", {}).values()) == sensors:
                break
        await asyncio.sleep(5)
        cpu = await cpu_seconds(client)
        await asyncio.sleep(20)
        share, pods = (await cpu_seconds(client) - cpu) / 20, [pod async for pod in client.list(PODS, space)]
        print(f"  {sensors:,} sensors between checks: {len(pods)} pods, {share:.2%} of a core", flush=True)


async def group(client: Client, items: int = 10_000) -> None:
    task = {"name": "customer", "forEach": list(range(items)), "group": {"tasks": _chain(3)}}
    await _one_run(client, "10,000 items of three tasks, a total", 3 * items, tasks=[task], maxActiveTasks=64)


async def _until_queued(client: Client, space: str, last: str) -> None:
    while True:
        has_phase = "phase" in (await client.get(RUNS, space, last) or {})["status"]
        if has_phase and not (await metrics_of(client))['dagwright_queue_depth{queue="PipelineRun"}']:
            return
        await asyncio.sleep(1)


async def queue(client: Client, timed: int = 100) -> None:
    """The same runs go through, one at a time, with a short and with a long queue behind them."""
    costs = []
    for queued in (200, 2000):
        async with namespace(client) as space, played(space):
            tasks = [{"name": "t", "pool": "gate", **TRUE}]
            await client.create(
                PIPELINES, space, manifest("Pipeline", "p", tasks=tasks, defaults=PLAYED, maxActiveRuns=1)
            )
            dates = (shown(datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=n)) for n in range(timed + queued))
            runs = (manifest("PipelineRun", f"r{n}", pipeline="p", logicalDate=date) for n, date in enumerate(dates))
            await in_batches(client.create(RUNS, space, run) for run in runs)
            last = f"r{timed + queued - 1}"
            await _until_queued(client, space, last)
            await asyncio.sleep(3)
            cpu = await cpu_seconds(client)
            await client.create(POOLS, space, manifest("Pool", "gate", slots=1))
            while "finishedAt" not in (await client.get(RUNS, space, f"r{timed - 1}") or {})["status"]:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            costs.append((await cpu_seconds(client) - cpu) / timed)
    short, long = (f"{cost * 1000:.1f} ms" for cost in costs)
    print(f"  a run costs {short} of CPU with 200 queued behind it, and {long} with 2,000")
