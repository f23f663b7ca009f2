"""How long work stops when the leader does. The replicas are processes on this host, so that they can be killed."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

from dagwright.kube.client import LEASES, PIPELINES, Client
from hack.bench.pods import with_dagwright
from hack.bench.support import kubectl, manifest, namespace, spread


@contextlib.contextmanager
def _replica(space: str) -> Iterator[subprocess.Popen[bytes]]:
    options = ["-n", space, "--task-image=none", f"--lease={space}", "--log-level=warning"]
    with subprocess.Popen([sys.executable, "-m", "dagwright", "controller", *options]) as process:
        try:
            yield process
        finally:
            process.kill()


async def _handovers(client: Client, space: str, ending: signal.Signals) -> list[float]:
    """From the signal until a run that was created once the leader had gone has ended."""
    seconds = []
    with contextlib.ExitStack() as replicas:
        leader = replicas.enter_context(_replica(space))
        await with_dagwright(client, space, f"first-{ending}")
        for number in range(3):
            standby = replicas.enter_context(_replica(space))
            await asyncio.sleep(4)
            start = time.monotonic()
            leader.send_signal(ending)
            leader.wait()
            await with_dagwright(client, space, f"run-{ending}-{number}")
            seconds.append(time.monotonic() - start)
            leader = standby
    await client.delete(LEASES, client.namespace, space)
    return seconds


async def measure(client: Client) -> None:
    async with namespace(client) as space:
        await client.create(PIPELINES, space, manifest("Pipeline", "bench", tasks=[{"name": "a", "empty": {}}]))
        start = time.monotonic()
        kubectl("delete", "pod", "--selector=app.kubernetes.io/component=controller")
        await with_dagwright(client, space, "r")
        print(f"  the chart's one replica, after its pod is deleted: {time.monotonic() - start:.1f} s")
        kubectl("scale", "deployment/dagwright", "--replicas=0")
        try:
            for ending in (signal.SIGTERM, signal.SIGKILL):
                print(
                    f"  a standby, after {ending.name}: {spread(await _handovers(client, space, ending))}", flush=True
                )
        finally:
            kubectl("scale", "deployment/dagwright", "--replicas=1")
            kubectl("rollout", "status", "deployment/dagwright")
