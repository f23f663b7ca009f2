"""What waiting pods cost: pod-seconds, time under a tight quota, and the pods of a sensor."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES, PODS, QUOTAS, Client
from dagwright.pods.observe import main_state
from hack.bench.ahead.chains import BOTH, DEFAULT, OFF, WHEN_OFF, bash_chain, create_both
from hack.bench.ahead.server import Server
from hack.bench.pods import Shape, ended_pods, timed_run
from hack.bench.support import namespace, watching

_RUNS = "first", "second"


@dataclass
class _Life:
    run: str
    first: float
    last: float = 0
    is_over: bool = False


@contextlib.asynccontextmanager
async def _lives(client: Client, space: str) -> AsyncIterator[dict[str, _Life]]:
    """Notes when a watch shows each pod's creation, and its container's end or its deletion."""
    lives: dict[str, _Life] = {}

    async def note(pods: AsyncIterator[Json]) -> None:
        async for pod in pods:
            metadata, now = pod["metadata"], time.monotonic()
            life = lives.setdefault(metadata["uid"], _Life(metadata["labels"][names.RUN], now))
            if not life.is_over:
                life.last, life.is_over = now, "terminated" in main_state(pod)

    async with watching(client, PODS, space, ("ADDED", "MODIFIED", "DELETED")) as pods, asyncio.TaskGroup() as group:
        noting = group.create_task(note(pods))
        yield lives
        await ended_pods(client, space)
        await asyncio.sleep(1)
        noting.cancel()


async def pod_seconds(server: Server) -> None:
    client = server.client
    async with namespace(client) as space, _lives(client, space) as lives:
        await create_both(client, space, bash_chain(3, 60))
        for run in _RUNS:
            await asyncio.gather(*(timed_run(client, space, f"{name}-{run}", name) for name in BOTH))
    for run in _RUNS:
        pods = {name: [each for each in lives.values() if each.run == f"{name}-{run}"] for name in BOTH}
        ours, off = (sum(each.last - each.first for each in pods[name]) for name in BOTH)
        print(
            f"  pod-seconds of three one-minute tasks, {run} run: {ours:.1f} in {len(pods[DEFAULT])} pods; "
            f"{WHEN_OFF} {off:.1f}; {ours / off - 1:+.1%}",
            flush=True,
        )


async def under_a_quota(server: Server) -> None:
    client, seconds = server.client, dict[str, float]()
    async with namespace(client) as space:
        quota = await client.create(QUOTAS, space, {"metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}})
        async for seen in client.follow(QUOTAS, quota):
            if seen.get("status", {}).get("used"):
                break
        await create_both(client, space, bash_chain(4, 1))
        for run in _RUNS:
            for name in BOTH:
                seconds[name], _ = await timed_run(client, space, f"{name}-{run}", name)
                await ended_pods(client, space)
            ours, off = seconds[DEFAULT], seconds[OFF]
            print(
                f"  4 tasks of 1 s under a quota of one pod, {run} run: {ours:.1f} s; {WHEN_OFF} {off:.1f} s; "
                f"ratio {ours / off:.2f}",
                flush=True,
            )


async def of_a_sensor(server: Server) -> None:
    client, sensor = server.client, {"sensor": {"interval": "5s"}, "http": {"url": server.url("ready-after/60")}}
    async with namespace(client) as space, _lives(client, space) as lives:
        await client.create(PIPELINES, space, Shape("", 1, 1, sensor).pipeline())
        _, status = await timed_run(client, space, "run", "bench")
    checks = json.loads(status["tasks"]["t0"]["output"])
    print(f"  a sensor that checks every 5 s for a minute: {checks} checks, pods: {len(lives)}", flush=True)
