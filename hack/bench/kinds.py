"""The built-in kinds, each beside its own library used directly."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from elasticsearch import Elasticsearch

from dagwright.api.fields import Json, compact_json
from dagwright.api.task import Task
from dagwright.kube.client import Client
from dagwright.runner import protocol
from dagwright.tasks.kinds import process_for
from dagwright.tasks.launchers import RUNNER_ARGS

DIRECT_BULK = """
import json, sys
from elasticsearch import Elasticsearch, helpers
url, index, path = sys.argv[1:]
documents = map(json.loads, open(path))
actions = ({"_index": index, "_id": document["id"], "_source": document} for document in documents)
helpers.bulk(Elasticsearch(url, request_timeout=60), actions)
"""
# A process starts with its parent's peak memory as its own, so the parent has to be small.
_METER = """
import os, sys, time
start, quiet = time.monotonic(), [(os.POSIX_SPAWN_OPEN, out, os.devnull, os.O_WRONLY, 0) for out in (1, 2)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.monotonic() - start, usage.ru_maxrss, os.waitstatus_to_exitcode(status))
"""


def timed(args: list[str], environment: dict[str, str]) -> tuple[float, float, int]:
    """Seconds, the most MB that any of its processes held, and the exit code."""
    command = [sys.executable, "-c", _METER, sys.executable, *args]
    seconds, kilobytes, code = subprocess.check_output(command, env=os.environ | environment).split()
    return float(seconds), int(kilobytes) / 1000, int(code)


def through_runner(folder: str, body: Json, **keys: str) -> tuple[float, float, int]:
    job = process_for(Task.model_validate({"name": "t", **body}), {}).job
    settings = {
        protocol.JOB_VARIABLE: compact_json(job),
        protocol.REPORT_VARIABLE: f"{folder}/report",
        "TMPDIR": folder,
    }
    return timed(RUNNER_ARGS, settings | {protocol.WORKSPACE_VARIABLE: folder} | {f"C_{k}": v for k, v in keys.items()})


def start_up(folder: str, closed: int) -> None:
    """Each task runs until it finds the port closed, so only its start is timed."""
    sql, at = {"sql": {"connection": "c", "query": "SELECT 1"}}, f"127.0.0.1:{closed}"
    notify = {"notify": {"connection": "c", "message": "m"}}
    for title, library, body, url in (
        ("bash", "os", {"bash": {"script": "true"}}, ""),
        ("python", "os", {"python": {"callable": "os:getcwd"}}, ""),
        ("sql, PostgreSQL", "psycopg", sql, f"postgresql://u@{at}/d"),
        ("sql, MySQL", "pymysql", sql, f"mysql://u@{at}/d"),
        ("http", "requests", {"http": {"connection": "c"}}, f"http://{at}"),
        ("notify, Slack", "requests", notify, f"http://{at}"),
        ("notify, e-mail", "apprise.plugins.email", notify, f"mailto://{at}?from=a@example.test&to=b@example.test"),
        (
            "elasticsearch",
            "elasticsearch",
            {"elasticsearch": {"connection": "c", "index": "i", "documents": []}},
            f"http://{at}",
        ),
    ):
        pairs = [
            (through_runner(folder, body, url=url)[0], timed(["-c", f"import {library}"], {})[0]) for _ in range(7)
        ]
        ours, bare = map(statistics.median, zip(*pairs, strict=True))
        print(f"  {title:16} {ours:.2f} s; import {library} {bare:.2f} s; difference {ours - bare:.2f} s", flush=True)


def bulk_load(folder: str, count: int) -> None:
    url, path, results = os.environ["STACK_SEARCH_URL"], Path(folder, "documents"), []
    with path.open("w") as file:
        file.writelines(json.dumps({"id": number, "rating": number % 100 / 10}) + "\n" for number in range(count))
    search = Elasticsearch(url, request_timeout=120)
    for title in ("Dagwright", "helpers.bulk"):
        index = f"bench-{uuid.uuid4().hex[:8]}"
        body = {"elasticsearch": {"connection": "c", "action": "index", "index": index, "documentsFile": path.name}}
        direct = ["-c", DIRECT_BULK, url, index, str(path)]
        seconds, memory, code = through_runner(folder, body, hosts=url) if title == "Dagwright" else timed(direct, {})
        search.indices.refresh(index=index)
        assert (code, search.count(index=index)["count"]) == (0, count)
        search.indices.delete(index=index)
        results.append(f"{title} {seconds:.1f} s, {memory:.0f} MB")
    print(f"  {count:,} documents from a file: {'; '.join(results)}", flush=True)


async def measure(_: Client) -> None:
    with tempfile.TemporaryDirectory() as folder, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        start_up(folder, unused.getsockname()[1])
        for count in (100_000, 1_000_000):
            bulk_load(folder, count)
