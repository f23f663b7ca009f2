"""Starts a script in the user's Python, and handles each DAG file in a process that no other file has changed."""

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
_MOST_CHILDREN, _MOST_FILES = 4, 32
Work = Callable[[str], Iterable[Json]]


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
    """Works through some files in a process of its own, and stops after one that may have changed that process."""

    def __init__(self, files: list[str], work: Work, is_clean: Callable[[str], bool], seconds: float) -> None:
        self.files, self._seconds = files, seconds
        self._answers = tempfile.TemporaryFile("w+")  # noqa: SIM115
        # A collection in the child would copy every page that has an object.
        gc.freeze()
        self._id = os.fork()
        if self._id == 0:
            try:
                for file in files:
                    self._work(file, work)
                    if not is_clean(file):
                        break
                os._exit(0)
            finally:
                os._exit(1)

    def _work(self, file: str, work: Work) -> None:
        before = len(sys.modules)
        try:
            records = json.dumps(list(work(file)))
        except BaseException as error:
            records = json.dumps([{"error": f"it ended with {error!r}", "file": file}])
        added = islice(reversed(sys.modules), max(0, len(sys.modules) - before + 1))
        self._answers.write(f"[{records}, {json.dumps([name for name in added if name.startswith('airflow.')])}]\n")
        self._answers.flush()

    def _fault(self) -> str | None:
        """Waits for the process. Each file has the whole time to itself."""
        size, deadline = -1, 0.0
        while not (ended := os.waitpid(self._id, os.WNOHANG))[0]:
            if size != (size := os.fstat(self._answers.fileno()).st_size):
                deadline = time.monotonic() + self._seconds
            if time.monotonic() > deadline:
                os.kill(self._id, signal.SIGKILL)
                os.waitpid(self._id, 0)
                return f"it took more than {self._seconds:g} seconds"
            time.sleep(0.002)
        if (code := os.waitstatus_to_exitcode(ended[1])) < 0:
            return f"its process was ended by signal {-code}"
        return f"its process exited with code {code}" if code else None

    def answers(self) -> list[tuple[list[Json], list[str]]]:
        """Returns the records of each file that was handled, and the modules of Airflow that it had to import."""
        with self._answers:
            fault = self._fault()
            self._answers.seek(0)
            found = [json.loads(line) for line in self._answers if line.endswith("\n")]
        if not found or (fault and len(found) < len(self.files)):
            found.append(([{"error": fault or "its process exited with code 0", "file": self.files[len(found)]}], []))
        return found


def in_children(files: Sequence[str], work: Work, is_clean: Callable[[str], bool] = lambda _: False) -> Iterator[Json]:
    """Yields the records of `work` for each file, in order. A file that exits, crashes or hangs gives one error.

    A process takes another file only if `is_clean` says that the last has left no trace in it.
    """
    section = "core" if is_airflow_2() else "dag_processor"
    seconds = find("airflow.configuration:conf").getfloat(section, "dag_file_processor_timeout", fallback=50)
    waiting, running, due, done = deque(files), deque[_Child](), deque(files), dict[str, list[Json]]()
    _import_ahead(module for file in files for module in _airflow_imports(file))
    # The first file goes alone, as it shows what else is worth importing ahead.
    room = share = 1
    while due:
        while waiting and len(running) < room:
            running.append(
                _Child([waiting.popleft() for _ in range(min(share, len(waiting)))], work, is_clean, seconds)
            )
        answers = (child := running.popleft()).answers()
        waiting.extendleft(reversed(child.files[len(answers) :]))
        for file, (records, modules) in zip(child.files, answers):
            done[file] = records
            _import_ahead(modules if waiting else ())
        while due and due[0] in done:
            yield from done.pop(due.popleft())
        room, share = min(os.cpu_count() or 1, _MOST_CHILDREN), min(2 * len(answers), _MOST_FILES)
