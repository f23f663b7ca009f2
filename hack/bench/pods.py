"""Trivial tasks on real pods, beside a bare client that starts the same pods and waits for the container's state."""

import asyncio
import os
import statistics
import time
from dataclasses import dataclass
from typing import Any

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES, PODS, RUNS, Client
from dagwright.pods.observe import has_ended, main_state
from dagwright.runner.protocol import CONTROLLER_VARIABLE
from hack.bench.support import manifest, namespace, spread, watching

BUSYBOX = os.environ["STACK_BUSYBOX"]
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "5"))


@dataclass(frozen=True)
class Shape:
    title: str
    count: int
    at_once: int
    body: Json

    def pipeline(self, name: str = "bench", **spec: Any) -> Json:
        after = [[f"t{n - 1}"] if n and self.at_once == 1 else [] for n in range(self.count)]
        tasks = [{"name": f"t{n}", "dependsOn": after[n], **self.body} for n in range(self.count)]
        files = {"job.py": "def f(): pass"} if "python" in self.body else {}
        # A chain gets the default limit, as one of its own could keep pods from being started ahead.
        limit = {"maxActiveTasks": self.at_once} if self.at_once > 1 else {}
        return manifest("Pipeline", name, **{"tasks": tasks, "files": files} | limit | spec)


async def timed_run(client: Client, space: str, name: str, pipeline: str) -> tuple[float, Json]:
    """Returns the seconds from the create call until the final status is seen, and that status."""
    async with watching(client, RUNS, space) as runs:
        start = time.monotonic()
        await client.create(RUNS, space, manifest("PipelineRun", name, pipeline=pipeline))
        async for run in runs:
            if run["metadata"]["name"] == name and "finishedAt" in run["status"]:
                assert run["status"]["phase"] == "Succeeded", run["status"]["message"]
                return time.monotonic() - start, run["status"]
    raise TimeoutError(name)


async def with_dagwright(client: Client, space: str, name: str) -> float:
    return (await timed_run(client, space, name, "bench"))[0]


async def with_bare_client(client: Client, space: str, name: str, shape: Shape, spec: Json) -> float:
    ended = {f"{name}-{n}": asyncio.Event() for n in range(shape.count)}
    slots, left = asyncio.Semaphore(shape.at_once), dict(ended)

    async def run_pod(pod: str) -> None:
        async with slots:
            await client.create(PODS, space, {"metadata": {"name": pod}, "spec": spec})
            await ended[pod].wait()

    async with watching(client, PODS, space) as pods, asyncio.TaskGroup() as group:
        start = time.monotonic()
        for waiting in ended:
            group.create_task(run_pod(waiting))
        async for pod in pods:
            if pod["metadata"]["name"] in left and (terminated := main_state(pod).get("terminated")):
                assert terminated["exitCode"] == 0, terminated
                left.pop(pod["metadata"]["name"]).set()
                if not left:
                    break
    return time.monotonic() - start


async def ended_pods(client: Client, space: str) -> list[Json]:
    """Returns a namespace's pods once they have all ended."""
    while not all(map(has_ended, pods := [pod async for pod in client.list(PODS, space)])):  # noqa: ASYNC110
        await asyncio.sleep(0.3)
    return pods


async def clear(client: Client, space: str) -> Json:
    """Waits until the kubelet is idle, and returns the spec of a pod, less any token's volume to wait for."""
    pods = await ended_pods(client, space)
    await client.request("DELETE", PODS.path(space))
    await asyncio.sleep(2 + len(pods) / 10)
    # The first task's pod has its job in its spec, which one that was started ahead has not.
    spec = min(pods, key=lambda pod: pod["metadata"].get("labels", {}).get(names.TASK) != "t0")["spec"]
    [main] = spec["containers"]
    main |= {"volumeMounts": [], "env": [each for each in main.get("env", ()) if each["name"] != CONTROLLER_VARIABLE]}
    return {key: value for key, value in spec.items() if key not in ("nodeName", "volumes")}


async def compare(client: Client, shape: Shape) -> None:
    ours, bare = [], []
    async with namespace(client) as space:
        await client.create(PIPELINES, space, shape.pipeline())
        for number in range(ROUNDS):
            ours.append(await with_dagwright(client, space, f"run-{number}"))
            spec = await clear(client, space)
            bare.append(await with_bare_client(client, space, f"bare-{number}", shape, spec))
            await clear(client, space)
    ratio = statistics.median(ours) / statistics.median(bare)
    print(f"  {shape.title:36} Dagwright {spread(ours):24} bare client {spread(bare):24} ratio {ratio:.2f}", flush=True)


async def reaction(client: Client, shape: Shape) -> None:
    """As a third party sees it, so the create call itself is in it."""
    ended_at: dict[str, float] = {}
    created_at: dict[str, float] = {}
    async with namespace(client) as space, watching(client, PODS, space) as pods:
        await client.create(PIPELINES, space, shape.pipeline())
        await client.create(RUNS, space, manifest("PipelineRun", "r", pipeline="bench"))
        async for pod in pods:
            seen = ended_at if "terminated" in main_state(pod) else created_at
            seen.setdefault(pod["metadata"]["labels"][names.TASK], time.monotonic())
            if len(created_at) == shape.count:
                break
    gaps = [(created_at[f"t{n}"] - ended_at[f"t{n - 1}"]) * 1000 for n in range(1, shape.count)]
    print(
        f"  from a container's end to the next pod: {statistics.median(gaps):.0f} ms ({min(gaps):.0f}-{max(gaps):.0f})"
    )


async def measure(client: Client) -> None:
    container = {"image": BUSYBOX, "container": {"command": ["true"]}}
    # A controller that was just installed takes some seconds to start.
    async with namespace(client) as space:
        await client.create(PIPELINES, space, Shape("", 1, 1, {"empty": {}}).pipeline())
        await with_dagwright(client, space, "first")
    for shape in (
        Shape("chain of 10 container tasks", 10, 1, container),
        Shape("30 container tasks, 16 at a time", 30, 16, container),
        Shape("chain of 10 bash tasks", 10, 1, {"bash": {"script": "true"}}),
        Shape("chain of 10 python tasks", 10, 1, {"python": {"callable": "job:f"}}),
        Shape("30 python tasks, 16 at a time", 30, 16, {"python": {"callable": "job:f"}}),
    ):
        await compare(client, shape)
    await reaction(client, Shape("", 12, 1, container))
