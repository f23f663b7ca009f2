"""A chain in a namespace where admission delays each pod, as a slow cluster would."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator

from dagwright.kube.client import PIPELINES, PODS, ApiError, Resource
from hack.bench.ahead.bare import bare_chain
from hack.bench.ahead.chains import bash_chain
from hack.bench.ahead.server import Server, python_pod
from hack.bench.pods import with_dagwright
from hack.bench.support import namespace, spread

_WEBHOOKS = Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")
_COUNT, _WORK, _DELAY = 10, 2, 3
# That many tasks outlast a pod's delay and its start.
_AHEAD = 2


async def _is_delayed(server: Server, space: str) -> bool:
    start = time.monotonic()
    try:
        await server.client.call("POST", PODS.path(space), python_pod("probe", ""), dryRun="All")
    except ApiError:
        return False
    return time.monotonic() - start >= _DELAY


@contextlib.asynccontextmanager
async def _delaying(server: Server, space: str) -> AsyncIterator[None]:
    webhook = {
        "name": "delay.example.com",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "clientConfig": server.webhook(_DELAY),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    await server.client.create(_WEBHOOKS, "", {"metadata": {"name": space}, "webhooks": [webhook]})
    try:
        async with asyncio.timeout(60):
            while not await _is_delayed(server, space):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
        yield
    finally:
        await server.client.delete(_WEBHOOKS, "", space)


async def measure(server: Server) -> None:
    async with namespace(server.client) as space, _delaying(server, space):
        await server.client.create(PIPELINES, space, bash_chain(_COUNT, _WORK))
        first, *later = [await with_dagwright(server.client, space, f"run-{number}") for number in range(3)]
        bare, _ = await bare_chain(server, space, _COUNT, _WORK, _AHEAD)
    print(
        f"  {_COUNT} tasks of {_WORK} s, each pod delayed by {_DELAY} s: first run {first:.1f} s, "
        f"later {spread(later)}; a bare client with {_AHEAD} pods ahead {bare:.1f} s; "
        f"ratio {statistics.median(later) / bare:.2f}",
        flush=True,
    )
