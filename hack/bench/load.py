"""Many runs and Pipelines at once, on a real API server with the kubelet played."""

import asyncio
import os
import statistics
import time

from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES, PODS, RUNS, Client
from hack.bench.kubelet import PLAYED, TRUE, played
from hack.bench.pods import Shape, with_bare_client, with_dagwright
from hack.bench.support import (
    cpu_seconds,
    in_batches,
    kubectl,
    manifest,
    megabytes,
    metrics_of,
    namespace,
    restart_controller,
    spread,
    watching,
)

CHAIN = Shape("in a chain", 10, 1, TRUE | PLAYED)
_SIDE_BY_SIDE = Shape("side by side", 10, 10, TRUE | PLAYED)


async def _spent(client: Client) -> list[float]:
    """The controller's CPU seconds and writes, and the API server's CPU seconds."""
    calls = (count for name, count in (await metrics_of(client)).items() if "api_calls" in name and "GET" not in name)
    return [await cpu_seconds(client), sum(calls), await cpu_seconds(client, "/metrics")]


async def many_runs(client: Client, space: str, count: int, shape: Shape) -> float:
    pipeline = shape.pipeline()
    await client.create(PIPELINES, space, pipeline | {"spec": pipeline["spec"] | {"maxActiveRuns": count}})
    start = time.monotonic()
    await in_batches(
        (client.create(RUNS, space, manifest("PipelineRun", f"r{n}", pipeline="bench")) for n in range(count)), 64
    )
    # Polled, as a watch of every write would take CPU from what is measured.
    while (metrics := await metrics_of(client)).get(
        f'dagwright_runs_total{{namespace="{space}",phase="Succeeded",pipeline="bench"}}', 0
    ) < count:
        assert not metrics.get(f'dagwright_runs_total{{namespace="{space}",phase="Failed",pipeline="bench"}}')
        await asyncio.sleep(1)
    return time.monotonic() - start


async def live_runs(client: Client, count: int = int(os.environ.get("BENCH_RUNS", "1000"))) -> None:
    tasks = count * CHAIN.count
    for shape in (CHAIN, _SIDE_BY_SIDE):
        async with namespace(client) as space, played(space):
            before = await _spent(client)
            seconds = await many_runs(client, space, count, shape)
            cpu, writes, server = ((new - old) / tasks for old, new in zip(before, await _spent(client), strict=True))
            spec: Json = (await anext(client.list(PODS, space, limit="1")))["spec"]
        print(
            f"  {count:,} runs of 10 tasks {shape.title}: {tasks / seconds:.0f} tasks a second; for each, "
            f"{cpu * 1000:.1f} ms of CPU, {writes:.1f} writes, and {server * 1000:.1f} ms of the API server's CPU",
            flush=True,
        )
    # A fifth as many, since deleting them afterwards takes longer than the measurement.
    async with namespace(client) as space, played(space):
        bare = await with_bare_client(client, space, "bare", Shape("", tasks // 5, 64, {}), spec)
    print(f"  a bare client, which only creates pods: {tasks / 5 / bare:.0f} a second", flush=True)


async def flood(client: Client) -> None:
    quiet = Shape("", 5, 1, {"image": os.environ["STACK_BUSYBOX"], **TRUE})
    async with namespace(client) as calm, namespace(client) as loud, played(loud):
        await client.create(PIPELINES, calm, quiet.pipeline())
        usual = [await with_dagwright(client, calm, f"usual-{n}") for n in range(3)]
        flooding, during = asyncio.create_task(many_runs(client, loud, 400, CHAIN)), list[float]()
        await asyncio.sleep(3)
        while len(during) < 3:
            during.append(await with_dagwright(client, calm, f"during-{len(during)}"))
        assert not flooding.done(), "the flood ended too soon"
        flooding.cancel()
    ratio = statistics.median(during) / statistics.median(usual)
    print(f"  5 real pods in a chain: usually {spread(usual)}, during a flood {spread(during)}, ratio {ratio:.2f}")


async def at_rest(client: Client, count: int = int(os.environ.get("BENCH_PIPELINES", "10000"))) -> None:
    restart_controller()
    print(f"  with nothing to do: {await megabytes(client):.0f} MB", flush=True)
    tasks = [{"name": f"t{n}", "dependsOn": [f"t{n - 1}"] * bool(n), "empty": {}} for n in range(5)]
    async with namespace(client) as space:
        schedule = {"cron": "0 0 1 1 *", "startDate": "2100-01-01"}
        described = (
            manifest("Pipeline", f"p{n}", description=str(n), tasks=tasks, schedule=schedule) for n in range(count)
        )
        await in_batches((client.create(PIPELINES, space, each) for each in described), 64)
        await in_batches(
            (client.create(RUNS, space, manifest("PipelineRun", f"r{n}", pipeline=f"p{n}")) for n in range(count)), 64
        )
        while (await metrics_of(client))['dagwright_run_duration_seconds_count{phase="Succeeded"}'] < count:  # noqa: ASYNC110
            await asyncio.sleep(10)
        before = await megabytes(client)
        # It is listed last, so every other Pipeline has had its turn before it.
        await client.create(PIPELINES, space, manifest("Pipeline", "z", tasks=tasks, schedule={"every": "1s"}))
        kubectl("delete", "pod", "--selector=app.kubernetes.io/component=controller")
        start = time.monotonic()
        async with watching(client, RUNS, space, kinds=("ADDED",)) as runs:
            await anext(runs)
        seconds = time.monotonic() - start
        await asyncio.sleep(15)
        print(
            f"  {count:,} Pipelines and as many finished runs: {before:.0f} MB, and {await megabytes(client):.0f} MB "
            f"after a restart, from which it schedules again in {seconds:.0f} s",
            flush=True,
        )
