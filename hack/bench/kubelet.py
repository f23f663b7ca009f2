"""A small process that plays the kubelet: it reports each pod as ended at once, so the API server is the only limit."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.engine.schedule.dates import shown
from dagwright.kube.client import PODS, ApiError, Client
from hack.bench.support import watching

# No scheduler has this name, so the real kubelet never sees the pod.
PLAYED = {"image": "none", "podTemplate": {"spec": {"schedulerName": "played"}}}
_SHORT_REPLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
TRUE = {"container": {"command": ["true"]}}


def _ending(pod: Json) -> tuple[int, str]:
    """An item's output is its position."""
    index = pod["metadata"].get("labels", {}).get(names.INDEX)
    return int(pod["spec"]["containers"][0]["command"] == ["false"]), f"result {index}" if index else ""


async def _end(client: Client, pod: Json) -> None:
    now, (code, message) = shown(datetime.now(UTC)), _ending(pod)
    state = {"terminated": {"exitCode": code, "message": message, "startedAt": now, "finishedAt": now}}
    main = {"name": "main", "image": "none", "imageID": "none", "ready": False, "restartCount": 0, "state": state}
    status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [main]}
    path = PODS.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "status")
    with contextlib.suppress(ApiError):
        await client.request("PUT", path, pod | {"status": pod["status"] | status}, _SHORT_REPLY)


async def _play(space: str) -> None:
    async with (
        Client() as client,
        watching(client, PODS, space, fieldSelector="status.phase=Pending", kinds=("ADDED",)) as pods,
        asyncio.TaskGroup() as group,
    ):
        print("ready", flush=True)
        async for pod in pods:
            group.create_task(_end(client, pod))


@contextlib.asynccontextmanager
async def played(space: str) -> AsyncIterator[None]:
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, space, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert process.stdout
        await process.stdout.readline()
        yield
    finally:
        process.kill()
        await process.wait()


if __name__ == "__main__":
    asyncio.run(_play(sys.argv[1]))
