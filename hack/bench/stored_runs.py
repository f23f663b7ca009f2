"""Fills a namespace's folder on the store's volume with copies of one run. It is run in the store's pod.

Arguments: the folder, the UID of the run, how many copies, among how many pipelines, and the seconds between two runs.
It prints the names of a few copies that also have a log.
"""

import gzip
import multiprocessing
import shutil
import sys
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dagwright.api import names
from dagwright.api.store import StoredRun, run_key
from dagwright.store.run_index import markers_of
from dagwright.store.runs import encode

_WITH_LOGS = 5
_PROCESSES = 2


def _copy(original: StoredRun, pipeline: str, date: datetime, gap: timedelta) -> StoredRun:
    start, end = (f"{moment:%Y-%m-%dT%H:%M:%SZ}" for moment in (date, date + gap))
    metadata = {"name": names.dated_name(pipeline, date), "uid": str(uuid.uuid4()), "creationTimestamp": end}
    status = {"trigger": "Schedule", "logicalDate": start, "standsUntil": end}
    run = original.run | {
        "metadata": metadata | {"generation": 1, "labels": {names.PIPELINE: pipeline}},
        "spec": {"pipeline": pipeline, "logicalDate": start},
        "status": original.run["status"] | status,
    }
    return original.model_copy(update={"run": run})


def _write(file: Path, content: bytes) -> None:
    try:
        file.write_bytes(content)
    except FileNotFoundError:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


def fill(folder: Path, uid: str, count: int, pipelines: int, gap: timedelta, share: int) -> None:
    source = folder / run_key(uid)
    original = StoredRun.model_validate_json(gzip.decompress((source / "run").read_bytes()).splitlines()[-1])
    latest = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - gap
    for number in range(share, count, _PROCESSES):
        stored = _copy(original, f"p{number % pipelines}", latest - number // pipelines * gap, gap)
        if number % -(-count // _WITH_LOGS) == 0:
            shutil.copytree(source, folder / run_key(stored.run["metadata"]["uid"]))
            print(stored.run["metadata"]["name"], flush=True)
        for key, content in (encode(stored), *((marker, b"") for marker in markers_of(stored.run))):
            _write(folder / key, content)


if __name__ == "__main__":
    given = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), timedelta(seconds=int(sys.argv[5]))
    with multiprocessing.get_context("fork").Pool(_PROCESSES) as pool:
        pool.starmap(fill, [(*given, share) for share in range(_PROCESSES)])
