"""Encodes a run's status for writing: small enough for etcd, and at a cost that does not grow with the run."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from pydantic_core import to_json

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.packing import PACKED, page_of
from dagwright.api.run import OPEN, Phase, PipelineRunStatus, TaskStatus
from dagwright.engine.status.reasons import ROUTINE
from dagwright.engine.task.path import SECTIONS

_PAGE = 64
_DETAILS = ("waits", "history", "usage", "message", "waitsFor", "inputs", "about")


def _stays_in_view(entry: TaskStatus) -> bool:
    held = entry.phase is Phase.WAITING and entry.reason not in ROUTINE
    return held or entry.phase in OPEN or entry.phase is Phase.FAILED


def _fits(status: Json) -> bool:
    """Measures the status only if it may not fit, as that takes as long as sending it."""
    entries, packed = sum(len(status.get(section, ())) for section in SECTIONS), sum(map(len, status.get(PACKED, ())))
    surely = entries < 50 and packed < limits.STATUS_BYTES // 5
    return surely or len(to_json(status)) <= limits.STATUS_BYTES


def _without(details: tuple[str, ...], entries: Mapping[str, Json]) -> Json:
    return {key: {field: v for field, v in entry.items() if field not in details} for key, entry in entries.items()}


@dataclass(frozen=True)
class _Page:
    names: list[str]
    entries: list[TaskStatus]
    in_view: Json
    packed: str


def _page(names: list[str], entries: list[TaskStatus]) -> _Page:
    written = {name: entry.to_json() for name, entry in zip(names, entries, strict=True)}
    in_view = {name: written[name] for name, entry in zip(names, entries, strict=True) if _stays_in_view(entry)}
    return _Page(names, entries, in_view, page_of(written | dict.fromkeys(in_view)))


class StatusWriter:
    """A writer keeps the pages that it made, so that a write packs only those that have changed."""

    def __init__(self) -> None:
        self._pages: dict[int, _Page] = {}

    def _packed(self, tasks: Mapping[str, TaskStatus]) -> Json:
        all_names, all_entries, pages = list(tasks), list(tasks.values()), []
        for start in range(0, len(tasks), _PAGE):
            names, entries = all_names[start : start + _PAGE], all_entries[start : start + _PAGE]
            if (page := self._pages.get(start)) is None or page.entries != entries or page.names != names:
                page = self._pages[start] = _page(names, entries)
            pages.append(page)
        in_view = {name: entry for page in pages if page.in_view for name, entry in page.in_view.items()}
        return {"tasks": in_view, PACKED: [page.packed for page in pages]}

    def json_of(self, status: PipelineRunStatus) -> Json:
        """Writes a run that has ended out in full if that fits, as it is written no more."""
        if len(status.tasks) <= limits.UNPACKED_TASKS or status.finished_at:
            written = status.to_json()
        else:
            written = status.model_copy(update={"tasks": {}}).to_json() | self._packed(status.tasks)
        return written if _fits(written) else _squeezed(status)


def _squeezed(status: PipelineRunStatus) -> Json:
    """Packs nearly everything, and then gives up detail, but never an outcome."""
    whole = status.to_json()
    for count in range(len(_DETAILS) + 1):
        lean = {section: _without(_DETAILS[:count], whole.get(section, {})) for section in SECTIONS}
        tasks = lean["tasks"]
        # Pools count their slots from the entries that are in view, and children look for the task that waits for them.
        in_view = {
            name: entry
            for name, entry in tasks.items()
            if "pool" in entry or ("child" in entry and "finishedAt" not in entry)
        }
        in_view |= islice(((name, entry) for name, entry in tasks.items() if entry["phase"] == Phase.FAILED), 20)
        written = whole | lean | {"tasks": in_view, PACKED: [page_of(tasks | dict.fromkeys(in_view))]}
        if _fits(written):
            break
    return written
