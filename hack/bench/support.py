import asyncio
import contextlib
import json
import math
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterable, Sequence
from itertools import islice
from typing import Any

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.kube.client import Client, Resource

_CONTROLLER = "/api/v1/namespaces/dagwright/services/dagwright:metrics/proxy/metrics"
NAMESPACES = Resource("v1", "namespaces")


def manifest(kind: str, name: str, **spec: Any) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def spread(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f}-{max(seconds):.2f})"


def timed(title: str, *args: object) -> None:
    seconds = []
    for _ in range(3):
        start = time.monotonic()
        subprocess.run([sys.executable, *map(str, args)], check=True, capture_output=True)
        seconds.append(time.monotonic() - start)
    print(f"  {title:44} {spread(seconds)}", flush=True)


@contextlib.asynccontextmanager
async def namespace(client: Client) -> AsyncIterator[str]:
    name = f"bench-{uuid.uuid4().hex[:8]}"
    await client.create(NAMESPACES, "", {"metadata": {"name": name}})
    for _ in range(300):
        if await client.get(Resource("v1", "serviceaccounts"), name, "default"):
            break
        await asyncio.sleep(0.1)
    try:
        yield name
    finally:
        await client.delete(NAMESPACES, "", name)
        # What is left of one measurement must not weigh on the next.
        while await client.get(NAMESPACES, "", name):  # noqa: ASYNC110
            await asyncio.sleep(1)


@contextlib.asynccontextmanager
async def watching(
    client: Client, resource: Resource, space: str, kinds: Sequence[str] = ("ADDED", "MODIFIED"), **selectors: str
) -> AsyncIterator[AsyncIterator[Json]]:
    """Each version of each object that is written from now on."""
    listed = json.loads(await client.request("GET", resource.path(space), limit="1"))

    async def versions(since: str) -> AsyncGenerator[Json]:
        while True:  # the server drops a watcher that falls behind
            async for event in client.watch(resource, space, since, **selectors):
                since = event["object"]["metadata"]["resourceVersion"]
                if event["type"] in kinds:
                    yield event["object"]

    async with contextlib.aclosing(versions(listed["metadata"]["resourceVersion"])) as seen:
        yield seen


def kubectl(*args: str) -> str:
    return subprocess.run(["kubectl", "-n", "dagwright", *args], check=True, capture_output=True, text=True).stdout


def restart_controller() -> None:
    kubectl("delete", "pod", "--selector=app.kubernetes.io/component=controller")
    kubectl("rollout", "status", "deployment/dagwright")
    time.sleep(3)


async def metrics_of(client: Client, path: str = _CONTROLLER) -> dict[str, float]:
    lines = (await client.request("GET", path)).decode().splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}


async def cpu_seconds(client: Client, path: str = _CONTROLLER) -> float:
    return (await metrics_of(client, path))["process_cpu_seconds_total"]


async def megabytes(client: Client) -> float:
    return (await metrics_of(client))["process_resident_memory_bytes"] / 1e6


async def in_batches(calls: Iterable[Awaitable[Any]], size: int = 16) -> None:
    waiting = iter(calls)
    while batch := list(islice(waiting, size)):
        await asyncio.gather(*batch)


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]
