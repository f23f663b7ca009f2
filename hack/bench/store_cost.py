"""The same work with the store off and on. The two take turns, so that a change in the machine's speed hits both."""

import asyncio
import statistics
import subprocess
from collections import defaultdict

from dagwright.kube.client import PIPELINES, Client
from hack.bench.kubelet import played
from hack.bench.load import CHAIN, many_runs
from hack.bench.pods import BUSYBOX, ROUNDS, Shape, clear, with_dagwright
from hack.bench.support import namespace, spread

_CONTAINER = {"image": BUSYBOX, "container": {"command": ["true"]}}
_PYTHON = {"python": {"callable": "job:f"}}
_SHAPES = (
    Shape("chain of 10 container tasks", 10, 1, _CONTAINER),
    Shape("30 container tasks, 16 at a time", 30, 16, _CONTAINER),
    Shape("chain of 10 bash tasks", 10, 1, {"bash": {"script": "true"}}),
    Shape("chain of 10 python tasks", 10, 1, _PYTHON),
    Shape("30 python tasks, 16 at a time", 30, 16, _PYTHON),
)
_RUNS = 200


def _set_store(enabled: bool) -> None:
    upgrade = "helm upgrade dagwright charts/dagwright -n dagwright --reuse-values --wait --force-conflicts"
    subprocess.run([*upgrade.split(), f"--set=store.enabled={str(enabled).lower()}"], check=True, capture_output=True)


async def _once(client: Client, shape: Shape) -> float:
    async with namespace(client) as space:
        await client.create(PIPELINES, space, shape.pipeline())
        seconds = await with_dagwright(client, space, "run")
        await clear(client, space)
    return seconds


async def measure(client: Client) -> None:
    times: defaultdict[str, dict[bool, list[float]]] = defaultdict(lambda: {False: [], True: []})
    for enabled in (False, True) * ROUNDS:
        await asyncio.to_thread(_set_store, enabled)
        # The controller has just been replaced, and this waits until it is at work.
        await _once(client, Shape("", 1, 1, _PYTHON))
        for shape in _SHAPES:
            times[shape.title][enabled].append(await _once(client, shape))
        async with namespace(client) as space, played(space):
            times[f"{_RUNS} chains with a played kubelet"][enabled].append(await many_runs(client, space, _RUNS, CHAIN))
    for title, each in times.items():
        ratio = statistics.median(each[True]) / statistics.median(each[False])
        print(f"  {title:36} off {spread(each[False]):24} on {spread(each[True]):24} ratio {ratio:.2f}")
