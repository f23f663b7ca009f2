"""Crowded pages in real Chromium, each from the request until it is painted, beside the emptiest page."""

import asyncio
import random
import time

from playwright.async_api import Page, async_playwright

from dagwright.api.fields import Json
from dagwright.kube.client import DATASETS, PIPELINES, RUNS, Client
from hack.bench.scale import dense
from hack.bench.support import in_batches, manifest, namespace, spread, watching
from hack.browser import LAUNCH, dashboard

_PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_LONGEST_TASK = """window.longest = 0;
new PerformanceObserver((list) => list.getEntries().forEach((each) => (longest = Math.max(longest, each.duration))))
  .observe({type: "longtask"})"""
# The controller and the store are busy with what was created for about this many seconds more.
_SETTLING = 45
_HUNDRED_MB = 'sleep 2; seq -f "%099.0f" 1000000; echo the end; sleep 600'


async def shown(page: Page, url: str) -> float:
    start = time.monotonic()
    response = await page.goto(url)
    await page.evaluate(_PAINTED)
    assert response
    assert response.ok, url
    return time.monotonic() - start


async def settled(client: Client, space: str, name: str, holds: str = "finishedAt") -> None:
    while holds not in str((await client.get(RUNS, space, name) or {})["status"]):  # noqa: ASYNC110
        await asyncio.sleep(0.2)


async def _fill(client: Client, space: str) -> None:
    def empty(count: int) -> list[Json]:
        return [{"name": task["name"], "dependsOn": task["dependsOn"], "empty": {}} for task in dense(count)]

    schedule = {"cron": "30 6 * * 1-5", "startDate": "2100-01-01"}
    many = (manifest("Pipeline", f"p{n:03}", tasks=empty(3), schedule=schedule) for n in range(998))
    large = (manifest("Pipeline", name, tasks=empty(count)) for name, count in (("grid", 100), ("graph", 500)))
    await in_batches(client.create(PIPELINES, space, each) for each in (*many, *large))
    runs = [*((f"p{n % 48:03}", n) for n in range(48 * 12)), ("graph", 0), *(("grid", n) for n in range(100))]
    await in_batches(client.create(RUNS, space, manifest("PipelineRun", f"{p}-{n}", pipeline=p)) for p, n in runs)
    for name, number in runs[-101:]:
        await settled(client, space, f"{name}-{number}")
    await asyncio.sleep(_SETTLING)


async def _fill_lineage(client: Client, space: str) -> None:
    """Makes 1,000 datasets in 20 layers, each with a producer that needs two of the layer before."""
    chance, schedule = random.Random(1), {"cron": "@daily", "startDate": "2100-01-01", "catchup": True}

    def producer(n: int) -> Json:
        needs = [f"d{each}" for each in chance.sample(range(n // 50 * 50 - 50, n // 50 * 50), 2)] if n >= 50 else []
        tasks = [{"name": "a", "empty": {}, "produces": [f"d{n}"]}]
        return manifest("Pipeline", f"p{n}", schedule=schedule, needs=needs, tasks=tasks)

    await in_batches(client.create(PIPELINES, space, producer(n)) for n in range(1000))
    while len([each async for each in client.list(DATASETS, space) if "producers" in each["status"]]) < 1000:  # noqa: ASYNC110
        await asyncio.sleep(2)
    await asyncio.sleep(_SETTLING)


async def _change_of_state(client: Client, space: str, page: Page, base: str) -> list[float]:
    seconds = []
    await client.create(
        PIPELINES, space, manifest("Pipeline", "wait", tasks=[{"name": "a", "waitFor": {"delay": "2s"}}])
    )
    for number in range(3):
        async with watching(client, RUNS, space) as runs:
            await client.create(RUNS, space, manifest("PipelineRun", f"wait-{number}", pipeline="wait"))
            await page.goto(f"{base}/runs/wait-{number}")
            async for run in runs:
                if run["metadata"]["name"] == f"wait-{number}" and "finishedAt" in run["status"]:
                    break
        start = time.monotonic()
        await page.evaluate(
            "new Promise((done) => setInterval(() => document.querySelector('h1 .Succeeded') && done(), 5))"
        )
        seconds.append(time.monotonic() - start)
    return seconds


async def _large_log(client: Client, space: str, page: Page, other: Page, base: str) -> None:
    await client.create(
        PIPELINES, space, manifest("Pipeline", "log", tasks=[{"name": "a", "bash": {"script": _HUNDRED_MB}}])
    )
    await client.create(RUNS, space, manifest("PipelineRun", "log", pipeline="log"))
    await settled(client, space, "log", "'node'")
    await page.goto(f"{base}/runs/log/task?task=a")
    await page.evaluate(_LONGEST_TASK)
    answers = []
    while "the end" not in await page.evaluate("document.querySelector('.log')?.lastChild?.textContent ?? ''"):
        start = time.monotonic()
        await other.request.get(f"{base}/pools")
        answers.append(time.monotonic() - start)
        await asyncio.sleep(0.1)
    pause = await page.evaluate("longest")
    print(f"  100 MB streaming: the browser's longest pause {pause:.0f} ms; another page answers in {spread(answers)}")


async def measure(client: Client) -> None:
    async with namespace(client) as space, async_playwright() as playwright:
        await _fill(client, space)
        browser = await playwright.chromium.launch(**LAUNCH)
        page, other = await (context := await browser.new_context()).new_page(), await context.new_page()
        await page.bring_to_front()
        with dashboard() as link:
            await page.goto(link)
            base = f"{link.partition('/?')[0]}/ns/{space}"
            for title, path in (
                ("an empty list", "/pools"),
                ("1,000 pipelines", ""),
                ("a grid of 100 runs by 100 tasks", "/pipelines/grid"),
                ("a run of 500 tasks and 4,900 edges", "/runs/graph-0"),
            ):
                print(f"  {title}: {spread([await shown(page, base + path) for _ in range(5)])}", flush=True)
            print(f"  a change of state shows after {spread(await _change_of_state(client, space, page, base))}")
            async with namespace(client) as other_space:
                await _fill_lineage(client, other_space)
                for title, path in (
                    ("a lineage of 1,000 datasets", "/lineage"),
                    ("one of those datasets", "/datasets/d500"),
                ):
                    times = [await shown(page, base.replace(space, other_space) + path) for _ in range(5)]
                    print(f"  {title}: {spread(times)}", flush=True)
                await page.goto(f"{base}/pools")
            await _large_log(client, space, page, other, base)
