"""A log of 200 MB on its way to the store, and what its flood does to another pipeline."""

import asyncio
import json
import statistics
import time

from dagwright.kube.client import PIPELINES, RUNS, Client
from dagwright.remote.session import Missing, Session
from dagwright.remote.store import from_store
from hack.bench.pods import Shape, with_dagwright
from hack.bench.support import cpu_seconds, manifest, megabytes, namespace, spread

_LINES, _WIDTH = 2_000_000, 100


async def _is_complete(session: Session, uid: str) -> bool:
    try:
        listed = json.loads(b"".join([piece async for piece in from_store(session, "/v1/logs", run=uid)]))
    except Missing:
        return False
    return any(each["complete"] for each in listed)


async def _flood(client: Client, space: str) -> None:
    script = f"seq -f '%0{_WIDTH - 1}.0f' {_LINES}"
    await client.create(
        PIPELINES, space, manifest("Pipeline", "bench", tasks=[{"name": "a", "bash": {"script": script}}])
    )
    session, before, start = Session(client, space, ""), await cpu_seconds(client), time.monotonic()
    ran = await with_dagwright(client, space, "flood")
    run = await client.get(RUNS, space, "flood")
    assert run
    uid, pod, memory = run["metadata"]["uid"], run["status"]["tasks"]["a"]["pod"], await megabytes(client)
    while not await _is_complete(session, uid):
        await asyncio.sleep(0.5)
        memory = max(memory, await megabytes(client))
    stored, cpu = time.monotonic() - start, await cpu_seconds(client) - before
    start = time.monotonic()
    size = sum([len(piece) async for piece in from_store(session, "/v1/log", run=uid, pod=pod)])
    assert size == _LINES * _WIDTH, f"the log has {size:,} bytes"
    print(
        f"  200 MB in lines of {_WIDTH} bytes: the run takes {ran:.1f} s, and the log is stored after {stored:.1f} s, "
        f"with {cpu:.1f} s of the controller's CPU and {memory:.0f} MB; "
        f"it is read back in {time.monotonic() - start:.1f} s",
        flush=True,
    )


async def measure(client: Client) -> None:
    async with namespace(client) as calm, namespace(client) as loud:
        await client.create(PIPELINES, calm, Shape("", 20, 1, {"empty": {}}).pipeline())

        async def timed(name: str) -> float:
            await asyncio.sleep(0.5)
            return await with_dagwright(client, calm, name)

        usual, during = [await timed(f"usual-{n}") for n in range(9)], list[float]()
        flooding = asyncio.create_task(_flood(client, loud))
        while not flooding.done():
            during.append(await timed(f"during-{len(during)}"))
        await flooding
    ratio = statistics.median(during) / statistics.median(usual)
    print(f"  20 empty tasks in a chain: usually {spread(usual)}, meanwhile {spread(during)}, ratio {ratio:.2f}")
