"""Pages and commands with a million runs on the store's volume. STORED_RUNS sets another number."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from playwright.async_api import Page, async_playwright

from dagwright.kube.client import PIPELINES, RUNS, Client
from dagwright.remote.runs import stored_run
from dagwright.remote.session import Session
from hack.bench.dashboard import settled, shown
from hack.bench.support import NAMESPACES, in_batches, manifest, namespace, spread
from hack.browser import LAUNCH, dashboard

_TASKS = [{"name": "a", "bash": {"script": "seq 1000"}}, *({"name": f"t{n}", "empty": {}} for n in range(9))]
_FILLED = ("runs", "names", "pipelines", "dates")


def _in_the_store(*args: object, stdin: str = "") -> list[str]:
    command = ["kubectl", "-n", "dagwright", "exec", "--stdin", "deployment/dagwright-store", "--", *map(str, args)]
    return subprocess.run(command, input=stdin, check=True, stdout=subprocess.PIPE, text=True).stdout.split()


def _command(*args: str) -> float:
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "dagwright", *args], check=True, capture_output=True)
    return time.monotonic() - start


async def _one_stored_run(client: Client, space: str) -> str:
    run = await client.create(RUNS, space, manifest("PipelineRun", "original", pipeline="p0"))
    await settled(client, space, "original")
    while not await stored_run(Session(client, space, ""), "original"):  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    await client.delete(RUNS, space, "original")
    return str(run["metadata"]["uid"])


async def _look(page: Page, base: str, space: str, with_logs: list[str]) -> None:
    date = with_logs[-1].split("-")[1]
    pages = {
        "an empty list": ["/pools"] * 5,
        "the grid": ["/pipelines/p0"] * 5,
        "the grid, far back": [f"/pipelines/p0?before={date}"] * 5,
        "the calendar": [f"/pipelines/p0/calendar?month={date[:4]}-{date[4:6]}"] * 5,
        "a day of the calendar": [f"/pipelines/p0/day?day={date}"] * 5,
        "the durations": ["/pipelines/p0/durations?task=a"] * 5,
        "the list of runs": ["/runs"] * 5,
        "a log": [f"/runs/{name}/task?task=a" for name in with_logs],
    }
    for title, paths in pages.items():
        print(f"    {title:24} {spread([await shown(page, base + path) for path in paths])}", flush=True)
    assert "999\n1000" in await page.inner_text(".log")
    commands: dict[str, list[tuple[str, ...]]] = {
        "dagwright get pools": [("get", "pools")] * 5,
        "dagwright get PIPELINE": [("get", "p0")] * 5,
        "dagwright logs": [("logs", name, "a") for name in with_logs],
    }
    for title, each in commands.items():
        print(f"    {title:24} {spread([_command(*args, '-n', space) for args in each])}", flush=True)


async def _with_runs(client: Client, page: Page, address: str, pipelines: int, gap: int) -> None:
    count = int(os.environ.get("STORED_RUNS", 1_000_000))
    async with namespace(client) as space:
        spec = {"tasks": _TASKS, "paused": True, "schedule": {"every": f"{gap}s", "startDate": "2020-01-01"}}
        await in_batches(
            client.create(PIPELINES, space, manifest("Pipeline", f"p{n}", **spec)) for n in range(pipelines)
        )
        original = await _one_stored_run(client, space)
        folder = f"/data/namespaces/{(await client.get(NAMESPACES, None, space) or {})['metadata']['uid']}"
        try:
            script = await asyncio.to_thread(Path(__file__).with_name("stored_runs.py").read_text)
            with_logs = _in_the_store("python", "-", folder, original, count, pipelines, gap, stdin=script)
            print(f"  {count:,} stored runs of ten tasks, {count // pipelines:,} in each pipeline", flush=True)
            await _look(page, f"{address}/ns/{space}", space, with_logs)
        finally:
            _in_the_store("rm", "-rf", *(f"{folder}/{each}" for each in _FILLED))


async def measure(client: Client) -> None:
    async with async_playwright() as playwright:
        page = await (await playwright.chromium.launch(**LAUNCH)).new_page()
        with dashboard() as link:
            await page.goto(link)
            for pipelines, gap in ((1, 60), (1000, 3600)):
                await _with_runs(client, page, link.partition("/?")[0], pipelines, gap)
