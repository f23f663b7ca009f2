"""A frame of 1 GB between two tasks, beside a plain upload and download of the same data through the same store.

Each figure is the time from a function's return to the end of its upload, plus that from loading the next task's module
to the call of its function. So it has writing and reading Parquet in it, and not making the data or starting a pod.
"""

import asyncio
import json
import os
import statistics

from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES, RUNS, Client
from hack import tables
from hack.bench.support import manifest, metrics_of, namespace, spread, watching

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "5"))
MEGABYTES = int(os.environ.get("BENCH_MEGABYTES", "1000"))

_STORE = "/api/v1/namespaces/dagwright/services/dagwright-store:metrics/proxy/metrics"

JOBS = """
import atexit, importlib, json, os, pathlib, resource, time
import numpy

def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000

def make(form, megabytes):
    chance, rows = numpy.random.default_rng(1), megabytes * 1_000_000 // 80
    columns = {f"f{n}": chance.random(rows) for n in range(6)}
    columns |= {f"i{n}": chance.integers(0, 2**63, rows) for n in range(4)}
    if form == "plain":
        with open(value := pathlib.Path("data"), "wb") as file:
            file.writelines(columns.values())
    elif form == "pandas":
        value = importlib.import_module(form).DataFrame(columns, copy=False)
    else:
        value = getattr(importlib.import_module(form), "table" if form == "pyarrow" else "DataFrame")(columns)
    start = time.monotonic()
    atexit.register(lambda: print(json.dumps([time.monotonic() - start, _peak()])))
    return value

def take(value):
    print(json.dumps([time.monotonic() - loaded_at, _peak()]))

if (form := os.environ.get("FORM", "plain")) != "plain":
    importlib.import_module(form)
loaded_at = time.monotonic()
"""


def _pipeline(form: str, image: str) -> Json:
    tasks = [
        {"name": "make", "python": {"callable": "jobs:make", "args": [form, MEGABYTES]}},
        {"name": "take", "dependsOn": ["make"], "python": {"callable": "jobs:take", "args": ["{{ outputs.make }}"]}},
    ]
    defaults = {"image": image, "env": [{"name": "FORM", "value": form}]}
    return manifest("Pipeline", form, tasks=tasks, defaults=defaults, files={"jobs.py": JOBS})


async def _once(client: Client, space: str, form: str, name: str) -> list[list[float]]:
    """Returns the seconds and the peak megabytes of each of the two tasks."""
    async with watching(client, RUNS, space) as runs:
        await client.create(RUNS, space, manifest("PipelineRun", name, pipeline=form))
        async for run in runs:
            if run["metadata"]["name"] == name and "finishedAt" in run["status"]:
                break
    assert run["status"]["phase"] == "Succeeded", run["status"]["message"]
    await asyncio.sleep(3)
    logs = [await client.log(space, run["status"]["tasks"][task]["pod"], "main", lines=9) for task in ("make", "take")]
    return [json.loads(next(line for line in log.splitlines() if line.startswith(b"["))) for log in logs]


async def _note_memory(client: Client, megabytes: list[float]) -> None:
    while True:
        megabytes.append((await metrics_of(client, _STORE))["process_resident_memory_bytes"] / 1e6)
        await asyncio.sleep(0.25)


async def measure(client: Client) -> None:
    image, of_the_store = await asyncio.to_thread(tables.load_image), list[float]()
    noting = asyncio.create_task(_note_memory(client, of_the_store))
    by_form: dict[str, list[list[list[float]]]] = {form: [] for form in ("plain", "polars", "pandas", "pyarrow")}
    # The forms take turns, as the time for the same work drifts from one minute to the next.
    for form in [*by_form] * ROUNDS:
        async with namespace(client) as space:
            await client.create(PIPELINES, space, _pipeline(form, image))
            by_form[form].append(await _once(client, space, form, "run"))
    plain = statistics.median(made[0] + taken[0] for made, taken in by_form["plain"])
    for form, rounds in by_form.items():
        seconds = [made[0] + taken[0] for made, taken in rounds]
        peaks = [max(each[task][1] for each in rounds) for task in (0, 1)]
        print(
            f"  {form:8} {spread(seconds):24} ratio {statistics.median(seconds) / plain:.2f}   "
            f"peak memory {peaks[0]:,.0f} MB to send, {peaks[1]:,.0f} MB to take",
            flush=True,
        )
    assert noting.cancel(), noting.exception()
    print(f"  the store's peak memory: {max(of_the_store):.0f} MB")
