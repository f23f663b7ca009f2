"""From a producer's end to its consumer's run, beside Airflow's assets, and what an update costs among many."""

import asyncio
import json
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

from dagwright.api.fields import Json
from dagwright.kube.client import DATASETS, PIPELINES, RUNS, Client
from hack.bench.airflow_assets import asset_handovers
from hack.bench.support import cpu_seconds, in_batches, manifest, megabytes, namespace, spread, watching

_ROUNDS = 10
_UPDATES, _BLOCK = 200, 20
_MANY = 10_000
# Each measurement has its own, as the answers that a dataset keeps add to the cost.
_UPDATED = "d0", "d1"
_EMPTY = [{"name": "a", "empty": {}}]
_FIRST = datetime(2025, 1, 1, tzinfo=UTC)


def _days() -> Json:
    last = _FIRST + timedelta(days=_ROUNDS)
    return {"cron": "@daily", "startDate": _FIRST.isoformat(), "endDate": last.isoformat(), "catchup": True}


async def _set_up(client: Client, space: str) -> None:
    last_line = {"name": "a", "produces": ["data"], "bash": {"script": 'date +%s.%N > "$DAGWRIGHT_OUTPUT"'}}
    for body in (
        manifest("Pipeline", "producer", schedule=_days(), paused=True, tasks=[last_line]),
        manifest("Pipeline", "needs", schedule=_days(), needs=["data"], tasks=_EMPTY),
        manifest("Pipeline", "trigger", triggers=[{"datasets": {"any": ["data"]}}], tasks=_EMPTY),
    ):
        await client.create(PIPELINES, space, body)


async def _handover(client: Client, space: str, day: int) -> dict[str, float]:
    """Returns the seconds from the producer's last line until a watcher sees each consumer's run started."""
    date, seen, ended = (_FIRST + timedelta(days=day)).isoformat(), dict[str, float](), 0.0
    async with watching(client, RUNS, space) as runs:
        await client.create(RUNS, space, manifest("PipelineRun", f"day-{day}", pipeline="producer", logicalDate=date))
        async for run in runs:
            pipeline, status = run["spec"]["pipeline"], run["status"]
            if run["metadata"]["name"] == f"day-{day}" and "output" in status.get("tasks", {}).get("a", {}):
                ended = float(json.loads(status["tasks"]["a"]["output"]))
            elif ended and pipeline != "producer" and "startedAt" in status:
                seen.setdefault(pipeline, time.time() - ended)
            if len(seen) == 2:
                break
    return seen


async def beside_airflow(client: Client) -> None:
    times: defaultdict[str, list[float]] = defaultdict(list)
    async with namespace(client) as space:
        await _set_up(client, space)
        await asyncio.sleep(3)
        for day in range(_ROUNDS):
            for way, seconds in (await _handover(client, space, day)).items():
                times[way].append(seconds)
            await asyncio.sleep(2)
    # Airflow's processes are busy even when idle, so the two do not run at the same time.
    with asset_handovers() as handover:
        theirs = [await asyncio.to_thread(handover) for _ in range(_ROUNDS + 1)][1:]
    print(f"  Airflow's assets: {spread(theirs)}")
    for way, ours in times.items():
        print(f"  {way}: {spread(ours)}, ratio {statistics.median(ours) / statistics.median(theirs):.2f}")


async def _update(client: Client, space: str, runs: AsyncIterator[Json], number: int) -> float:
    start = time.monotonic()
    patch: Json = {"spec": {"updates": {f"u{number}": {}, f"u{number - 1}": None}}}
    await client.patch(DATASETS, space, _UPDATED[number >= _MANY], patch)
    await anext(runs)
    return time.monotonic() - start


async def _grown(client: Client, space: str, numbers: range) -> None:
    """Adds datasets, ten to a producer, and waits until the controller has reported on all."""
    for first in range(numbers.start, numbers.stop, 1000):
        some = range(first, min(first + 1000, numbers.stop))
        await in_batches(client.create(DATASETS, space, manifest("Dataset", f"d{number}")) for number in some)
        tasks = {each: [_EMPTY[0] | {"produces": [f"d{each + n}" for n in range(10)]}] for each in some[::10]}
        await in_batches(
            client.create(PIPELINES, space, manifest("Pipeline", f"p{n}", tasks=t)) for n, t in tasks.items()
        )
    before = -1.0
    while (spent := await cpu_seconds(client)) > before + 0.25:
        before = spent
        await asyncio.sleep(5)


async def _plain_run(client: Client, space: str, runs: AsyncIterator[Json], number: int) -> float:
    start, name = time.monotonic(), f"plain-{number}"
    await client.create(RUNS, space, manifest("PipelineRun", name, pipeline="plain"))
    async for run in runs:
        if run["metadata"]["name"] == name and "finishedAt" in run["status"]:
            break
    return time.monotonic() - start


async def _in_turns(client: Client, space: str, first: int) -> str:
    """A run that has nothing to do with datasets shows how far the machine and the API server have slowed."""
    updates, plain = list[float](), list[float]()
    for block in range(first, first + _UPDATES, _BLOCK):
        for work, times, kinds in (_update, updates, ("ADDED",)), (_plain_run, plain, ("MODIFIED",)):
            async with watching(client, RUNS, space, kinds=kinds) as runs:
                for number in range(block, block + _BLOCK):
                    times.append(1000 * await work(client, space, runs, number))
                    await asyncio.sleep(0.1)
    ours, theirs = statistics.median(updates), statistics.median(plain)
    return f"an update has its run in {ours:.0f} ms, and a run of one empty task takes {theirs:.0f} ms"


async def among_many(client: Client) -> None:
    async with namespace(client) as space:
        triggers = [{"datasets": {"any": list(_UPDATED)}}]
        await client.create(PIPELINES, space, manifest("Pipeline", "c", triggers=triggers, tasks=_EMPTY))
        await client.create(PIPELINES, space, manifest("Pipeline", "plain", tasks=_EMPTY))
        for numbers in (range(100), range(100, _MANY)):
            await _grown(client, space, numbers)
            print(f"  {numbers.stop:,} datasets: ", end="", flush=True)
            print(f"{await _in_turns(client, space, numbers.stop)}; {await megabytes(client):.0f} MB")
