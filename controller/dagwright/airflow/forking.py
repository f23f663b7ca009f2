"""Starts a script in the user's Python, and lets it handle each DAG file in a process of its own."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import json
import os
import re
import signal
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from dagwright.airflow.recording import is_library
from dagwright.runner.airflow.setup import bag_class, find, is_airflow_2, load_bag
from dagwright.runner.protocol import collect_seldom

Json = dict[str, Any]
NO_AIRFLOW = 3
_MOST_CHILDREN = 4


class Request(NamedTuple):
    """Holds what `describing` gave to the script."""

    path: str
    folders: list[str]
    arguments: list[str]
    output: int

    def write(self, record: Json) -> None:
        with open(self.output, "w", closefd=False) as file:
            print(json.dumps(record), file=file)


def begin() -> Request:
    """Prepares this process to load DAGs, or exits if there is no Airflow. Call it before Airflow is imported."""
    collect_seldom()
    path, folders, *arguments = sys.argv[1:]
    # Only the records go to standard output, whatever the DAGs print.
    request = Request(path, json.loads(folders), arguments, output := os.dup(1))
    os.dup2(2, 1)
    os.register_at_fork(after_in_child=lambda: os.dup2(2, output))
    sys.path[:1] = []
    if not getattr(importlib.util.find_spec("airflow"), "origin", None):
        sys.exit(NO_AIRFLOW)
    sys.path += request.folders
    # As in a task's pod, a relative path starts beside the DAG folder.
    os.chdir(request.folders[-1])
    return request


def dag_files(path: str) -> list[str]:
    """Returns the files that Airflow would load from a path, less those of installed packages."""
    kind, found = bag_class(), list[str]()

    def listed(_: Any, file: Any, *__: Any, **___: Any) -> list[Any]:
        found.append(str(file))
        return []

    usual, kind.process_file = kind.process_file, listed
    load_bag(path)
    kind.process_file = usual
    return sorted(file for file in found if not is_library(file))


def _import_ahead(modules: Iterable[str]) -> None:
    for module in modules:
        # The file that needs the module reports the error.
        with contextlib.suppress(Exception):
            if module not in sys.modules and "example_dags" not in module:
                importlib.import_module(module)


def _airflow_imports(file: str) -> list[str]:
    with open(file, errors="replace") as text:
        return re.findall(r"(?m)^(?:from|import) +(airflow\.[\w.]+)", text.read())


class _Child:
    def __init__(self, file: str, work: Callable[[str], Iterable[Json]], seconds: float) -> None:
        self._file, self._seconds, self._deadline = file, seconds, time.monotonic() + seconds
        self._answer = tempfile.TemporaryFile("w+")  # noqa: SIM115
        # A collection in the child would copy every page that has an object.
        gc.freeze()
        self._id = os.fork()
        if self._id == 0:
            try:
                self._work(work)
                os._exit(0)
            finally:
                os._exit(1)

    def _work(self, work: Callable[[str], Iterable[Json]]) -> None:
        before = len(sys.modules)
        try:
            records = json.dumps(list(work(self._file)))
        except BaseException as error:
            records = json.dumps([{"error": f"it ended with {error!r}", "file": self._file}])
        added = islice(reversed(sys.modules), max(0, len(sys.modules) - before + 1))
        self._answer.write(f"[{records}, {json.dumps([name for name in added if name.startswith('airflow.')])}]")
        self._answer.flush()

    def _fault(self) -> str | None:
        while not (ended := os.waitpid(self._id, os.WNOHANG))[0]:
            if time.monotonic() > self._deadline:
                os.kill(self._id, signal.SIGKILL)
                os.waitpid(self._id, 0)
                return f"it took more than {self._seconds:g} seconds"
            time.sleep(0.002)
        if (code := os.waitstatus_to_exitcode(ended[1])) < 0:
            return f"its process was ended by signal {-code}"
        return f"its process exited with code {code}" if code or not self._answer.seek(0, os.SEEK_END) else None

    def result(self) -> tuple[list[Json], list[str]]:
        """Waits for the process, and returns its records and the modules of Airflow that it had to import."""
        with self._answer:
            if fault := self._fault():
                return [{"error": fault, "file": self._file}], []
            self._answer.seek(0)
            records, modules = json.load(self._answer)
            return records, modules


def in_children(files: Sequence[str], work: Callable[[str], Iterable[Json]]) -> Iterator[Json]:
    """Yields the records of `work` for each file, in order. A file that exits, crashes or hangs gives one error."""
    section = "core" if is_airflow_2() else "dag_processor"
    seconds = find("airflow.configuration:conf").getfloat(section, "dag_file_processor_timeout", fallback=50)
    waiting, running = deque(files), deque[_Child]()
    _import_ahead(module for file in files for module in _airflow_imports(file))
    # The first file goes alone, as it shows what else is worth importing ahead.
    room = 1
    while waiting or running:
        while waiting and len(running) < room:
            running.append(_Child(waiting.popleft(), work, seconds))
        records, modules = running.popleft().result()
        yield from records
        _import_ahead(modules if waiting else ())
        room = min(os.cpu_count() or 1, _MOST_CHILDREN)
