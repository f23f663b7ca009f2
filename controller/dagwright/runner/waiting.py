"""Waits, in a pod that was started ahead, to be handed a job. Until then none of the pipeline's code is there."""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import signal
import sys
import time
from typing import Any, NoReturn

from dagwright.runner.calling import own_import
from dagwright.runner.masking import tidy_environment
from dagwright.runner.protocol import JOB_PATH, POLL_SECONDS, ending_report
from dagwright.runner.reporting import post

# The controller gives a pod up long before this, unless it is stuck.
_LONGEST_WAIT = 180
_CONNECT_SECONDS = 1
# After this many failures in a row, an ordinary pod is quicker.
_TRIES = 3
_NOT_YET = 204


def load_libraries(order: dict[str, Any], scratch: str) -> bytes:
    """Loads what the task is sure to load. Returns what that has printed, which has yet to be masked."""
    if not order["modules"]:
        return b""
    environment, outputs = dict(os.environ), [os.dup(1), os.dup(2)]
    with open(f"{scratch}/loading", "w+b") as printed:
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)
        tidy_environment(order["prefixes"])
        tidied = dict(os.environ)
        gc.disable()
        if "airflow" in order:
            own_import("dagwright.runner.airflow.setup").configure(order["airflow"])
        for module in order["modules"]:
            # The task meets the same error again, and tells it in its own way.
            with contextlib.suppress(Exception):
                importlib.import_module(module)
        gc.freeze()
        gc.enable()
        # The job's own tidying needs the Secrets as they came.
        os.environ.update({name: environment[name] for name in environment.keys() - tidied.keys()})
        for number, stream in enumerate((sys.stdout, sys.stderr), 1):
            stream.flush()
            os.dup2(outputs[number - 1], number)
            os.close(outputs[number - 1])
        printed.seek(0)
        return printed.read()


def give_up_on_sigterm(report_path: str) -> None:
    """This holds until the work begins, which sets its own handler."""
    signal.signal(signal.SIGTERM, lambda *_: _give_up(report_path))


def _give_up(report_path: str) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with open(report_path, "wb") as file:
        file.write(ending_report("", unused=True))
    os._exit(0)


def wait_for_job(controller: str, report_path: str) -> Any:
    """Returns the job and sets its variables, or ends the process. A reply that is lost is asked for again."""
    failures, deadline = 0, time.monotonic() + _LONGEST_WAIT
    while failures < _TRIES and time.monotonic() < deadline:
        try:
            status, body = post(controller, JOB_PATH, b"", _CONNECT_SECONDS, 2 * POLL_SECONDS)
        except (OSError, ImportError):
            status, body = 0, b""
        if status == 200:
            handed = json.loads(body)
            os.environ.update(handed["variables"])
            return handed["job"]
        if status == 410:
            break
        failures = 0 if status == _NOT_YET else failures + 1
        time.sleep(0.1 * failures)
    _give_up(report_path)
