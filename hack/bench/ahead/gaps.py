"""From one task's last line to the next one's first, in chains of tasks that work for a second."""

import asyncio
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import yaml

from dagwright.api.fields import Json
from hack.airflow import image_of, python_of
from hack.bench.ahead.bare import bare_chain
from hack.bench.ahead.chains import BOTH, DEFAULT, OFF, WHEN_OFF, bash_chain, create_both
from hack.bench.ahead.server import Server
from hack.bench.pods import Shape, timed_run
from hack.bench.support import namespace

_COUNT = 6
_LATER_RUNS = int(os.environ.get("BENCH_ROUNDS", "1"))
_JOB = """
import time

def f():
    first = time.time()
    time.sleep(1)
    return [first, time.time()]
"""
# The argument `ti` keeps the tasks from being translated into native ones.
_DAG = f"""
import time

from airflow.sdk import DAG, chain, task

def f(ti):
    first = time.time()
    time.sleep(1)
    return [first, time.time(), ti.task_id]

with DAG("chain", schedule=None):
    chain(*(task(task_id=f"t{{n}}")(f)() for n in range({_COUNT})))
"""


def _gaps(clocks: list[list[float]]) -> list[float]:
    return [1000 * (following[0] - before[1]) for before, following in pairwise(clocks)]


def _gaps_in(status: Json) -> list[float]:
    outputs = (status["tasks"][f"t{n}"]["output"] for n in range(_COUNT))
    return _gaps([[*map(float, re.findall(r"\d{10}\.\d+", output))] for output in outputs])


def _shown(gaps: list[float]) -> str:
    return f"{statistics.median(gaps):.0f} ms ({min(gaps):.0f}-{max(gaps):.0f})"


async def _compare(server: Server, kind: str, pipeline: Json, beside: Sequence[Json] = ()) -> None:
    runs: dict[str, list[list[float]]] = {DEFAULT: [], OFF: []}
    async with namespace(server.client) as space:
        if beside:
            command, manifests = ["kubectl", "create", "-n", space, "-f", "-"], yaml.safe_dump_all(beside).encode()
            await asyncio.to_thread(subprocess.run, command, input=manifests, check=True, capture_output=True)
        await create_both(server.client, space, pipeline)
        for number in range(1 + _LATER_RUNS):
            for name, gaps in runs.items():
                gaps.append(_gaps_in((await timed_run(server.client, space, f"{name}-{number}", name))[1]))
    for title, chosen in ("first run", slice(1)), ("later runs", slice(1, None)):
        ours, off = ([gap for run in runs[name][chosen] for gap in run] for name in BOTH)
        ratio = statistics.median(ours) / statistics.median(off)
        print(f"  gap, {kind}, {title}: {_shown(ours)}; {WHEN_OFF} {_shown(off)}; ratio {ratio:.2f}", flush=True)


async def of_kinds(server: Server) -> None:
    python = Shape("", _COUNT, 1, {"python": {"callable": "job:f"}}).pipeline(files={"job.py": _JOB})
    http = Shape("", _COUNT, 1, {"http": {"url": server.url("work/1")}}).pipeline()
    for kind, pipeline in ("bash", bash_chain(_COUNT, 1)), ("python", python), ("http", http):
        await _compare(server, kind, pipeline)
    async with namespace(server.client) as space:
        _, clocks = await bare_chain(server, space, _COUNT, work=1, ahead=1)
    print(f"  gap, a bare client with one pod ahead: {_shown(_gaps(clocks))}", flush=True)


def _imported() -> tuple[Json, list[Json]]:
    python = python_of(3)
    with tempfile.TemporaryDirectory() as home:
        (dags := Path(home, "dags")).mkdir()
        (dags / "chain.py").write_text(_DAG)
        command = [sys.executable, "-m", "dagwright", "import-airflow", str(dags), "--python", str(python)]
        variables = os.environ | {"AIRFLOW_HOME": home}
        done = subprocess.run([*command, "--image", image_of(3)], env=variables, check=True, capture_output=True)
    *beside, pipeline = yaml.safe_load_all(done.stdout)
    assert {task.get("extends") for task in pipeline["spec"]["tasks"]} == {"airflow"}, "a task became native"
    return pipeline, beside


async def of_imported_tasks(server: Server) -> None:
    await _compare(server, "imported", *await asyncio.to_thread(_imported))
