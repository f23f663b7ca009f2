"""Adds up what the tasks of many runs have used, ranks them, and suggests their `resources`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from dagwright.api.fields import Json
from dagwright.api.limits import MIB
from dagwright.api.packing import tasks_in
from dagwright.api.quantities import as_memory
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.path import CODE, INDEX, Path

# A tally has the figures of one task. A figure that is not known is left out, so it is never taken for zero.
Tally = dict[str, float]
_SUMS = frozenset({"runs", "attempts", "seconds", "unmeasured", "cpuSeconds", "cpuMeasuredSeconds", "kills"})
_SUMS |= {"unusedCpuSeconds", "unusedByteSeconds", "killsOfUnknownSize"}
# These go with the time `askedAt`, and the latest stand. Of any other figure the largest does.
_ASKED = ("cpuRequest", "memoryRequest", "memoryLimit")

# Each way to rank has the figure that it goes by.
RANKINGS = {
    "time": "seconds",
    "cpu": "cpuSeconds",
    "memory": "peakMemory",
    "unused-cpu": "unusedCpuSeconds",
    "unused-memory": "unusedByteSeconds",
}
_ENVIRONMENT = "@environment"
_REQUEST_MARGIN, _LIMIT_MARGIN = 1.2, 1.5
_LEAST_MEMORY, _LEAST_MILLICORES = 64 * MIB, 10


def add(total: Tally, more: Mapping[str, float]) -> None:
    """The order in which tallies are added makes no difference."""
    when, other = total.get("askedAt", -math.inf), more.get("askedAt", -math.inf)
    for name, value in more.items():
        if name not in total:
            total[name] = value
        elif name in _SUMS:
            total[name] += value
        elif name in _ASKED and when != other:
            total[name] = value if other > when else total[name]
        elif value > total[name]:
            total[name] = value


def _second(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def _of_usage(usage: Json, at: str) -> Tally:
    seconds, attempts = usage.get("seconds", 0), usage.get("attempts", 1)
    tally = {"attempts": attempts, "seconds": seconds, "askedAt": _second(at)}
    tally |= {name: usage.get(name, 0) for name in _ASKED}
    if (cpu := usage.get("cpuSeconds")) is not None:
        unused = max(0, tally["cpuRequest"] * seconds - cpu)
        tally |= {"cpuSeconds": cpu, "cpuMeasuredSeconds": seconds, "unusedCpuSeconds": round(unused, 3)}
    if (peak := usage.get("peakMemory")) is not None:
        tally |= {"peakMemory": peak, "unusedByteSeconds": round(max(0, tally["memoryRequest"] - peak) * seconds)}
    if kills := usage.get("kills"):
        tally |= {"kills": kills} | (
            {"killedAt": size} if (size := usage.get("killedAt")) else {"killsOfUnknownSize": kills}
        )
    return tally | ({"unmeasured": attempts} if cpu is None or peak is None else {})


def _attempts(entry: Json) -> list[Json]:
    """The latest can stand in the history too, which then has the reason that it ended with."""
    history = entry.get("history", [])
    return history if any(each["attempt"] == entry.get("attempt") for each in history) else [*history, entry]


def _work(entry: Json, at: str) -> Iterator[Tally]:
    for attempt in _attempts(entry):
        if "usage" in attempt:
            yield _of_usage(attempt["usage"], attempt.get("finishedAt", at))
        elif attempt.keys() >= {"pod", "startedAt", "finishedAt"}:
            seconds = max(0, _second(attempt["finishedAt"]) - _second(attempt["startedAt"]))
            yield {"attempts": 1, "seconds": round(seconds, 3), "unmeasured": 1}


def _shortages(entry: Json) -> Iterator[Tally]:
    if "memory" in entry and entry.get("phase") == "Succeeded":
        yield {"raisedTo": entry["memory"]}
    for attempt in _attempts(entry):
        # An earlier release kept only the reason.
        if attempt.get("reason") == Reason.OUT_OF_MEMORY and "usage" not in attempt:
            yield {"kills": 1, "killsOfUnknownSize": 1}


def _parts(run: Json) -> Iterator[tuple[str, Tally]]:
    status = run.get("status", {})
    at, tasks = status.get("startedAt") or run["metadata"]["creationTimestamp"], tasks_in(status)
    named = [
        *tasks.items(),
        *((str(Path("callbacks", key)), each) for key, each in status.get("callbacks", {}).items()),
    ]
    named += ((key if key == CODE else _ENVIRONMENT, each) for key, each in status.get("preparations", {}).items())
    has_usage = any("usage" in entry or "usage" in entry.get("forEach", ()) for _, entry in named)
    for written, entry in named:
        # The callbacks of a task's items count as one.
        name = written if written in tasks else INDEX.sub("", written)
        yield from ((name, part) for part in (*_work(entry, at), *_shortages(entry)))
        fan = entry.get("forEach", {})
        yield from ((task, _of_usage(each, entry.get("finishedAt", at))) for task, each in fan.get("usage", {}).items())
        yield from ((task, {"raisedTo": size}) for task, size in fan.get("memory", {}).items())
        for old in entry.get("history", ()):
            used = old.get("itemUsage", {})
            yield from ((task, _of_usage(each, old.get("finishedAt", at))) for task, each in used.items())
        if fan.get("ended") and not has_usage:
            # Earlier releases kept nothing of the items that had ended.
            yield name, {}
    # What items have used is in the sums of their `forEach`, except in runs of an earlier release.
    for key, entry in status.get("items", {}).items():
        yield from ((Path("items", key).task, part) for part in _shortages(entry))


def tallies_of(run: Json) -> dict[str, Tally]:
    """Returns a tally for each task that has had a pod. An attempt counts once it has ended."""
    tallies: dict[str, Tally] = {}
    for name, part in _parts(run):
        add(tallies.setdefault(name, {"runs": 1}), part)
    return tallies


@dataclass
class Sums:
    """Has the tallies of some runs of one namespace, by pipeline and task."""

    pipelines: dict[str, dict[str, Tally]] = field(default_factory=dict)
    uids: list[str] = field(default_factory=list)
    # This is when the earliest of the runs was created.
    earliest: str | None = None
    # This has the shortest `history.keep` of each pipeline's stored runs, in seconds.
    keeps: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of_run(cls, run: Json, tallies: dict[str, Tally], keep: int | None = None) -> Self:
        metadata, pipeline = run["metadata"], run["spec"]["pipeline"]
        keeps = {} if keep is None else {pipeline: keep}
        return cls({pipeline: tallies}, [metadata["uid"]], metadata["creationTimestamp"], keeps)

    def include(self, other: "Sums") -> None:
        for pipeline, tallies in other.pipelines.items():
            own = self.pipelines.setdefault(pipeline, {})
            for task, tally in tallies.items():
                add(own.setdefault(task, {}), tally)
        self.uids += other.uids
        self.earliest = min(filter(None, (self.earliest, other.earliest)), default=None)
        self.keeps |= {pipeline: min(keep, self.keeps.get(pipeline, keep)) for pipeline, keep in other.keeps.items()}


def _rounded_up(size: float) -> int:
    """Rounds to a step of about a sixteenth of the size, so that suggestions seldom change."""
    step = max(16 * MIB, 1 << max(0, int(size).bit_length() - 5))
    return max(_LEAST_MEMORY, math.ceil(size / step) * step)


def _memory(tally: Tally) -> tuple[int, int] | None:
    """Returns a request and a limit, or None if too little is known."""
    peak, killed_at = tally.get("peakMemory", 0), tally.get("killedAt", 0)
    if tally.get("killsOfUnknownSize") or not (peak or killed_at):
        return None
    least = max(killed_at * _LIMIT_MARGIN, tally.get("raisedTo", 0))
    if killed_at >= peak:
        # No attempt has shown how much is enough, so a size that someone has raised since then stays.
        least = max(least, tally.get("memoryRequest", 0), tally.get("memoryLimit", 0))
    return _rounded_up(max(least, peak * _REQUEST_MARGIN)), _rounded_up(max(least, peak * _LIMIT_MARGIN))


def average_cpu(tally: Tally) -> float | None:
    return tally["cpuSeconds"] / seconds if (seconds := tally.get("cpuMeasuredSeconds")) else None


def _resources(millicores: int, request: float, limit: float) -> Json:
    cpu = {"cpu": f"{millicores}m"} if millicores else {}
    parts = {"requests": cpu | ({"memory": as_memory(int(request))} if request else {})}
    parts["limits"] = {"memory": as_memory(int(limit))} if limit else {}
    return {part: amounts for part, amounts in parts.items() if amounts}


class Row(NamedTuple):
    namespace: str
    pipeline: str
    task: str
    tally: Tally

    def _asked(self) -> tuple[int, float, float]:
        cpu, request, limit = (self.tally.get(name, 0) for name in _ASKED)
        return round(cpu * 1000), request, limit

    @property
    def resources(self) -> Json | None:
        """Returns what the latest attempt asked for, if that is known."""
        return _resources(*self._asked()) if "askedAt" in self.tally else None

    @property
    def suggestion(self) -> Json | None:
        """What was not measured stays as it was asked for, and a task with no limit is given none."""
        cpu, memory = average_cpu(self.tally), _memory(self.tally)
        if self.task in (CODE, _ENVIRONMENT) or (cpu is None and memory is None):
            return None
        millicores, request, limit = self._asked()
        if cpu is not None:
            # An attempt counts as a second at least, or a moment's burst would reserve a whole CPU.
            measured = self.tally.get("attempts", 0) - self.tally.get("unmeasured", 0)
            cpu = self.tally["cpuSeconds"] / max(self.tally["cpuMeasuredSeconds"], measured)
            millicores = max(1, math.ceil(cpu * 1000 * _REQUEST_MARGIN / _LEAST_MILLICORES)) * _LEAST_MILLICORES
        if memory:
            request, limit = memory[0], limit and memory[1]
        return _resources(millicores, request, limit)


def ranked(by_namespace: Mapping[str, Sums], by: str) -> list[Row]:
    """Puts the largest first, and those for which that figure is not known last."""
    rows = (
        Row(namespace, pipeline, task, tally)
        for namespace, sums in by_namespace.items()
        for pipeline, tallies in sums.pipelines.items()
        for task, tally in tallies.items()
    )
    return sorted(rows, key=lambda row: (-row.tally.get(RANKINGS[by], -1), -row.tally.get("seconds", -1), row[:3]))
