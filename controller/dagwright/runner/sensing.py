"""Tells whether a sensor checks again in the same pod. The controller judges the last check, as it does any other."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from typing import Any

from dagwright.runner.calling import own_import
from dagwright.runner.protocol import Report
from dagwright.runner.truth import check_passes


def why_not_yet(sensor: dict[str, Any], code: int, message: bytes, frame: bytes) -> str | None:
    """Returns what the check has said if it found nothing, and None if the controller must hear of it."""
    report = Report(message.decode(errors="replace"))
    if report.out_of_memory:
        return None
    if report.complete:
        if code or report.has_parts or not sensor["reads"]:
            return None
        output = report.output(frame)
        return (
            None
            if check_passes(sensor["reads"], json.loads(output or "null"))
            else f"it gave {output or 'nothing':.100}"
        )
    is_special = report.final or report.interrupted or report.lacks or report.retry_after
    return None if is_special or code in sensor["finalCodes"] else report.body


def temporary_files() -> set[str]:
    """Lists what is in /tmp, unless that is a volume, which others may share."""
    is_own = os.path.isdir("/tmp") and not os.path.ismount("/tmp")
    return {f"/tmp/{name}" for name in os.listdir("/tmp")} if is_own else set()


def remove_all(paths: set[str]) -> bool:
    """Removes the processes and these files that a check has left. Returns False if a file is still there."""
    # Only the first process of a container can be sure that all others are the task's.
    if os.getpid() == 1:
        with contextlib.suppress(OSError):
            os.kill(-1, signal.SIGKILL)
            while True:
                os.wait()
    for path in paths:
        with contextlib.suppress(OSError):
            own_import("shutil").rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.remove(path)
    return not any(map(os.path.lexists, paths))
