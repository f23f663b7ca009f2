"""Many schedules: how soon after its tick a run exists, what waiting costs, and what a long backlog costs."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES, RUNS, Client
from hack.bench.support import (
    cpu_seconds,
    in_batches,
    manifest,
    megabytes,
    namespace,
    percentile,
    restart_controller,
    watching,
)

COUNT = 1000
NOTHING = [{"name": "a", "empty": {}}]
SETTLE = timedelta(seconds=25)


def ticking_once(number: int, tick: datetime) -> Json:
    schedule = {"every": "1d", "mode": "Tick", "startDate": tick.isoformat()}
    return manifest("Pipeline", f"p{number}", tasks=NOTHING, schedule=schedule)


async def lags(client: Client, space: str, spread_over: int) -> list[float]:
    first = datetime.now(UTC).replace(microsecond=0) + SETTLE
    seen: dict[str, float] = {}
    ticks = (first + timedelta(seconds=number % spread_over) for number in range(COUNT))
    await in_batches(client.create(PIPELINES, space, ticking_once(number, tick)) for number, tick in enumerate(ticks))
    async with watching(client, RUNS, space) as runs:
        assert datetime.now(UTC) < first, "the Pipelines took too long to create"
        async for run in runs:
            lag = datetime.now(UTC) - datetime.fromisoformat(run["spec"]["logicalDate"])
            seen.setdefault(run["metadata"]["name"], lag.total_seconds())
            if len(seen) == COUNT:
                break
    return list(seen.values())


async def bare_creates(client: Client) -> float:
    """Pipelines stand in for runs, whose creation would set the controller to work."""
    async with namespace(client) as space:
        start = time.monotonic()
        await in_batches((client.create(PIPELINES, space, manifest("Pipeline", f"p{n}")) for n in range(COUNT)), 32)
        return time.monotonic() - start


async def idle_share(client: Client, seconds: int = 120) -> float:
    await asyncio.sleep(10)
    before = await cpu_seconds(client)
    await asyncio.sleep(seconds)
    return (await cpu_seconds(client) - before) / seconds


async def memory_after_catching_up(client: Client, backlog: timedelta, runs_made: int = 1000) -> float:
    restart_controller()
    schedule = {"cron": "* * * * *", "catchup": True, "startDate": (datetime.now(UTC) - backlog).isoformat()}
    async with namespace(client) as space, watching(client, RUNS, space) as runs:
        await client.create(PIPELINES, space, manifest("Pipeline", "p", tasks=NOTHING, schedule=schedule))
        made = set()
        async for run in runs:
            made.add(run["metadata"]["name"])
            if len(made) == runs_made:
                break
        return await megabytes(client)


async def _last_end(client: Client, space: str) -> float:
    """Returns how long after their tick all runs have ended, to within a second."""
    while True:
        await asyncio.sleep(5)
        statuses = [run["status"] async for run in client.list(RUNS, space)]
        if all("finishedAt" in status for status in statuses):
            last = max(datetime.fromisoformat(status["finishedAt"]) for status in statuses)
            return (last - datetime.fromisoformat(statuses[0]["logicalDate"])).total_seconds()


async def one_tick(client: Client) -> None:
    async with namespace(client) as space:
        last = max(await lags(client, space, spread_over=1))
        ended = await _last_end(client, space)
    bare = await bare_creates(client)
    print(
        f"  {COUNT:,} on one tick: the last after {last:.1f} s; as many bare creates take {bare:.1f} s; "
        f"ratio {last / bare:.2f}. All have ended after {ended:.0f} s",
        flush=True,
    )


async def measure(client: Client) -> None:
    async with namespace(client) as space:
        late = await lags(client, space, spread_over=60)
        print(
            f"  {COUNT:,} ticks over a minute: median {percentile(late, 0.5):.2f} s, 99% {percentile(late, 0.99):.2f} s"
        )
        print(f"  idle with {COUNT:,} Pipelines and their runs: {await idle_share(client):.2%} of a core", flush=True)
    await one_tick(client)
    day, years = [await memory_after_catching_up(client, timedelta(days=days)) for days in (1, 730)]
    print(f"  memory 1,000 runs into a minutely backlog: of one day {day:.0f} MB, of two years {years:.0f} MB")
