"""Trivial tasks beside Airflow's LocalExecutor and the bare clients. The README's plot shows the printed table."""

import asyncio
import os
import statistics
from collections import defaultdict

from dagwright.kube.client import PIPELINES
from hack.bench.ahead.bare import bare_chain
from hack.bench.ahead.server import Server
from hack.bench.airflow_server import running_airflow
from hack.bench.pods import Shape, clear, timed_run
from hack.bench.support import namespace, spread
from hack.generate_plot import TABLE_TITLE

_ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))
_BASH = {"bash": {"script": "true"}}
# Each has a DAG of the same name. Airflow too runs 16 tasks of a DAG at a time.
_SHAPES = {
    "bash": Shape("chain of 10 bash tasks", 10, 1, _BASH),
    "python": Shape("chain of 10 python tasks", 10, 1, {"python": {"callable": "job:f"}}),
    "wide": Shape("30 bash tasks side by side", 30, 16, _BASH),
}
_BARE = {"one pod after another": 0, "all pods ahead": 9}
_DAGS = """
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain, task

with DAG("bash", schedule=None, is_paused_upon_creation=False):
    chain(*(BashOperator(task_id=f"t{n}", bash_command="true") for n in range(10)))
with DAG("python", schedule=None, is_paused_upon_creation=False):
    chain(*(task(task_id=f"t{n}")(lambda: None)() for n in range(10)))
with DAG("wide", schedule=None, is_paused_upon_creation=False):
    for n in range(30):
        BashOperator(task_id=f"t{n}", bash_command="true")
"""


async def _on_pods(server: Server) -> dict[str, list[float]]:
    client, times = server.client, defaultdict[str, list[float]](list)
    async with namespace(client) as space:
        for name, shape in _SHAPES.items():
            await client.create(PIPELINES, space, shape.pipeline(name))
        for number in range(_ROUNDS):
            for name in _SHAPES:
                times[name].append((await timed_run(client, space, f"{name}-{number}", name))[0])
                await clear(client, space)
            for title, ahead in _BARE.items():
                times[title].append((await bare_chain(server, space, 10, work=0, ahead=ahead))[0])
                await clear(client, space)
    return times


def _with_airflow() -> dict[str, list[float]]:
    with running_airflow(_DAGS, len(_SHAPES)) as airflow:
        # Its workers load what they need with their first tasks.
        airflow.time_run("wide")
        return {name: [airflow.time_run(name) for _ in range(_ROUNDS)] for name in _SHAPES}


async def measure(server: Server) -> None:
    # Airflow's processes are busy even when idle, so the two do not run at the same time.
    ours, theirs = await _on_pods(server), await asyncio.to_thread(_with_airflow)
    for name, shape in _SHAPES.items():
        factor = statistics.median(theirs[name]) / statistics.median(ours[name])
        print(
            f"  {shape.title}: {spread(ours[name])}; LocalExecutor {spread(theirs[name])}; {factor:.1f} times as fast"
        )
    rows = {f"Dagwright, `{kind}`": ours[kind] for kind in ("bash", "python")}
    rows |= {f"Bare client, {title}": ours[title] for title in _BARE}
    rows |= {f"Airflow's LocalExecutor (no pods), `{kind}`": theirs[kind] for kind in ("bash", "python")}
    lines = (f"| {title} | {spread(seconds)} |" for title, seconds in rows.items())
    print("", f"| {TABLE_TITLE} | |", "|---|---|", *lines, sep="\n", flush=True)
