"""Measures the time, the CPU and the memory that a task uses."""

from __future__ import annotations

import os
import re
import resource
import sys
import time
from typing import Any

SAMPLE_SECONDS = 0.25
_CGROUPS = "/sys/fs/cgroup"


def _text(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def _cgroup(controller: str) -> str:
    """Returns the container's folder, in either version of cgroups. Only a privileged one sees the folders above."""
    lines = _text("/proc/self/cgroup")
    found = re.search(rf"(?m)^\d+:[\w,]*\b({controller})\b[\w,]*:(.*)", lines) or re.search(r"(?m)^0:():(.*)", lines)
    top, path = (f"{_CGROUPS}/{found[1]}", found[2]) if found else (_CGROUPS, "")
    return top + path if os.path.isdir(top + path) else top


class Meter:
    """The kernel knows the peak of each process. That of many together is sampled from the container's cgroup."""

    def __init__(self, *, is_in_pod: bool) -> None:
        self._cgroup, self._peak = _cgroup("memory") if is_in_pod else None, 0
        self._cpu_file = f"{_cgroup('cpuacct')}/cpuacct.usage" if is_in_pod else ""
        self.ready_at = self.started_at = self._sample_at = self._cpu_before = 0.0

    def start(self) -> None:
        self.started_at, self._sample_at = time.time(), time.monotonic() + SAMPLE_SECONDS
        self._cpu_before = self._cpu_seconds()

    def _sum(self, keys: str, *files: str) -> int:
        text = "".join(_text(f"{self._cgroup}/{file}") for file in files) if self._cgroup else ""
        return sum(map(int, re.findall(rf"(?m)^(?:{keys}) (\d+)$", text)))

    def _cpu_seconds(self) -> float:
        """The cgroup also counts the processes that no one has waited for."""
        of_cgroup = self._sum("usage_usec", "cpu.stat") / 1e6 or int(_text(self._cpu_file) or 0) / 1e9
        return of_cgroup or sum(
            sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )

    def sample_if_due(self) -> None:
        """Leaves out the cache of files, which the kernel gives up before it kills anything."""
        if (now := time.monotonic()) >= self._sample_at:
            self._peak = max(self._peak, self._sum("anon|rss|shmem", "memory.stat"))
            self._sample_at = now + SAMPLE_SECONDS

    def has_run_out_of_memory(self) -> bool:
        return self._sum("oom_kill", "memory.events", "memory.oom_control") > 0

    def reading(self) -> list[Any]:
        """Returns when the runner was ready, and the seconds, CPU seconds and bytes of the work."""
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        peak = max(self._peak, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
        seconds = max(0.001, round(time.time() - self.started_at, 3))
        return [round(self.ready_at, 1), seconds, round(self._cpu_seconds() - self._cpu_before, 3), peak]
