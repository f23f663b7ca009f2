"""Picks the tasks of a run that `why` looks into."""

from datetime import UTC, datetime
from itertools import islice

from dagwright.api.fields import Json
from dagwright.api.run import FINAL, OPEN, Phase, PipelineRunStatus, RunPhase, TaskStatus
from dagwright.engine import ranges
from dagwright.engine.status.reasons import ROUTINE
from dagwright.engine.task.path import SECTIONS, Path, entries_of
from dagwright.remote.entries import Found

_MOST_TASKS = 5
_NEVER = datetime.max.replace(tzinfo=UTC)


def _is_held(entry: TaskStatus) -> bool:
    return entry.phase not in FINAL and entry.reason not in ROUTINE


def troubled(entries: list[tuple[Path, TaskStatus]], first: str | None = None) -> list[Path]:
    """Returns those that are held up or have failed, the earliest first. If there are none, it is one at work."""
    held = [path for path, entry in entries if _is_held(entry)]
    failed = [
        (path, entry)
        for path, entry in entries
        if entry.phase is Phase.FAILED or (entry.for_each and entry.for_each.failed)
    ]
    failed.sort(key=lambda each: each[1].finished_at or _NEVER)
    found = sorted(dict.fromkeys([*held, *(path for path, _ in failed)]), key=lambda path: str(path) != first)
    return found[:_MOST_TASKS] or [path for path, entry in entries if entry.phase in OPEN][:1]


def is_plain_success(status: Json) -> bool:
    entries = (entry for section in SECTIONS for entry in status.get(section, {}).values())
    return status.get("phase") == RunPhase.SUCCEEDED and not any("teardown" in entry for entry in entries)


def outermost(status: PipelineRunStatus) -> list[tuple[Path, TaskStatus]]:
    inner = {f"{name}.{member}" for name, entry in status.tasks.items() for member in entry.members or ()}
    preparing = [(Path("preparations", name), e) for name, e in status.preparations.items() if e.phase not in FINAL]
    return preparing + [(Path.of_task(name), entry) for name, entry in status.tasks.items() if name not in inner]


def troubled_within(status: PipelineRunStatus, found: Found) -> list[Path]:
    """Returns what is wrong directly within a group or a `forEach`."""
    if (fan := found.entry.for_each) is None:
        return troubled(found.members())
    indexes = {Path("items", key).indexes[len(found.path.indexes) :][:1] for key in status.items}
    live = (found.path.item(index) for (index,) in sorted(filter(None, indexes)))
    items = [(path, entry) for path in live if (entry := found.get(path))]
    # The message of the `forEach` names the first failed item that still has an entry, so that one comes first.
    failed = [path for path, entry in items if entry.phase is Phase.FAILED][:1]
    failed = failed or [found.path.item(first) for first, _ in islice(ranges.spans(fan.failed), 1)]
    return list(dict.fromkeys([*failed, *troubled(items)]))[:2]


def failed_teardowns(status: PipelineRunStatus) -> list[Path]:
    return [path for path, entry in entries_of(status) if entry.is_failed_teardown][:_MOST_TASKS]
