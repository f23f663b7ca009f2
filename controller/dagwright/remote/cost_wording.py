"""Puts what tasks have used in words, for `top` and its page alike."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dagwright.api.limits import MIB
from dagwright.api.quantities import as_memory
from dagwright.engine.cost import Row, Tally, average_cpu
from dagwright.remote.cost import Report

UNKNOWN = "?"
_GIB = 1024 * MIB


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.2g}" if 0.01 <= value < 1 else f"{round(value, 2):.3g}"


def _time(seconds: float, of: str = "") -> str:
    unit, size = ("h", 3600) if seconds >= 3600 else ("min", 60) if seconds >= 60 else ("s", 1)
    return f"{_figure(seconds / size)} {of}{unit}"


def _size(size: float) -> str:
    return f"{_figure(size / _GIB)}Gi" if size >= _GIB else f"{_figure(size / MIB)}Mi"


def _cores(cores: float) -> str:
    return _figure(cores) if cores >= 0.9995 else f"{cores * 1000:.0f}m" if cores >= 0.001 else "<1m"


def _known(value: float | None, words: Callable[[float], str]) -> str:
    return UNKNOWN if value is None else words(value)


def _of(name: str, words: Callable[[float], str]) -> Callable[[Tally], str]:
    return lambda tally: _known(tally.get(name), words)


def _beside_request(used: float | None, request: float | None, words: Callable[[float], str]) -> str:
    return f"{_known(used, words)} / {'none' if request == 0 else _known(request, words)}"


class Column(NamedTuple):
    heading: str
    # This is the ranking that goes by it.
    ranking: str | None
    words: Callable[[Tally], str]


COLUMNS = (
    Column("Attempts", None, _of("attempts", "{:,.0f}".format)),
    Column("Time", "time", _of("seconds", _time)),
    Column("CPU time", "cpu", _of("cpuSeconds", _time)),
    Column("CPU/request", None, lambda each: _beside_request(average_cpu(each), each.get("cpuRequest"), _cores)),
    Column(
        "Peak/request", "memory", lambda each: _beside_request(each.get("peakMemory"), each.get("memoryRequest"), _size)
    ),
    Column("Unused CPU", "unused-cpu", _of("unusedCpuSeconds", lambda seconds: _time(seconds, "CPU-"))),
    Column("Unused memory", "unused-memory", _of("unusedByteSeconds", lambda each: _time(each / _GIB, "Gi-"))),
)


def _counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"


def notes_on(tally: Tally) -> Iterator[str]:
    if kills := tally.get("kills"):
        is_known = "killsOfUnknownSize" not in tally
        size = f"with up to {as_memory(int(tally['killedAt']))}" if is_known else "at an unknown size"
        yield f"{_counted(kills, 'attempt')} ran out of memory {size}"
    if size_given := tally.get("raisedTo"):
        yield f"onOutOfMemory gave it {as_memory(int(size_given))}"
    if 0 < (unmeasured := tally.get("unmeasured", 0)) < tally.get("attempts", 0):
        yield f"{_counted(unmeasured, 'attempt')} not measured"


def coverage(report: Report) -> str:
    if not report.earliest:
        return f"no run is under way or has ended since {report.since:%Y-%m-%d %H:%M} UTC"
    first = report.earliest[:16].replace("T", " ")
    return f"{_counted(report.runs, 'run')}, {report.from_store:,} from the store; the earliest is of {first} UTC"


def about_unknowns(rows: Sequence[Row]) -> str | None:
    if all(row.tally.keys() >= {"cpuSeconds", "peakMemory"} for row in rows):
        return None
    return f"{UNKNOWN} is not known, as for container tasks, bash in your own image, and runs of earlier releases"


def suggested_yaml(row: Row) -> str | None:
    if (resources := row.suggestion) is None:
        return None
    parts = {part: ", ".join(f"{name}: {size}" for name, size in sizes.items()) for part, sizes in resources.items()}
    return "\n".join(["resources:", *(f"  {part}: {{{sizes}}}" for part, sizes in parts.items())])
