"""The start of a task that has a cached environment of polars and dbt, beside a plain download and unpack of that."""

import asyncio
import importlib
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES, PODS, Client
from hack.bench.pods import ROUNDS, with_dagwright
from hack.bench.support import manifest, namespace, spread

_REQUIREMENTS = ["polars==2.2.0", "dbt-postgres==1.9.1"]
_JOBS = """
import os, shutil, subprocess, sys, urllib.request

def nothing():
    pass

def hand_over(url):
    subprocess.run(["tar", "-cf", "/tmp/all.tar", "-C", sys.prefix, "."], check=True)
    with open("/tmp/all.tar", "rb") as file:
        urllib.request.urlopen(url, file.read())

def plainly(url):
    with subprocess.Popen(["tar", "-x"], stdin=subprocess.PIPE) as tar, urllib.request.urlopen(url) as reply:
        shutil.copyfileobj(reply, tar.stdin, 1 << 20)
    assert tar.returncode == 0
"""


async def _runs(client: Client, space: str, repository: Any, task: Json, lock: str, rounds: int) -> list[float]:
    """The first run has pods that fetch and build. The others have only the task's."""
    code = {"git": {"url": repository.url, "ref": repository.git("rev-parse", "HEAD")}, "lockFile": lock}
    name = task["python"]["callable"].partition(":")[2].replace("_", "-")
    await client.delete(PIPELINES, space, "bench")
    await client.create(PIPELINES, space, manifest("Pipeline", "bench", code=code, tasks=[{"name": "t", **task}]))
    seconds = []
    for number in range(rounds + 1):
        seconds.append(await with_dagwright(client, space, f"{name}-{number}"))
        # Removing a pod's files would otherwise weigh on the next.
        await client.request("DELETE", PODS.path(space))
        while [pod async for pod in client.list(PODS, space)]:  # noqa: ASYNC110
            await asyncio.sleep(0.5)
    return seconds


async def measure(client: Client) -> None:
    # The tests have no types, so mypy must not follow this import.
    support, host = importlib.import_module("tests.support.code"), os.environ["STACK_HOST"]

    class Shelf(support.Server):  # type: ignore[misc,name-defined]
        kept = b""

        def answer(self, _: Any, body: bytes) -> tuple[int, bytes]:
            self.kept = body or self.kept
            return 200, b"" if body else self.kept

    with (
        tempfile.TemporaryDirectory() as folder,
        support.GitServer(host, Path(folder, "git")) as git,
        support.PackageIndex(host, Path(folder, "index")) as index,
        Shelf(host, Path(folder)) as shelf,
    ):
        index.add_real(*_REQUIREMENTS)
        (repository := git.repository()).push({"jobs.py": _JOBS, "requirements.txt": "\n".join(_REQUIREMENTS)})

        def calling(function: str, *args: str) -> Json:
            return {"python": {"callable": f"jobs:{function}", "args": args}, "env": index.env}

        async with namespace(client) as space:
            built, *ours = await _runs(client, space, repository, calling("nothing"), "requirements.txt", ROUNDS)
            await _runs(client, space, repository, calling("hand_over", shelf.url), "requirements.txt", 0)
            _, *plain = await _runs(client, space, repository, calling("plainly", shelf.url), "", ROUNDS)
    ratio = statistics.median(ours) / statistics.median(plain)
    print(f"  the run that builds {len(shelf.kept) / 1e6:.0f} MB: {built:.1f} s")
    print(f"  a run with it cached {spread(ours)}, with a plain download into tar {spread(plain)}: {ratio:.2f} times")
