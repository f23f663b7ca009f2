"""Finds the entry at any path of a run, also within an item that has ended and is kept in a ConfigMap."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, suggestion
from dagwright.api.run import Phase, PipelineRunStatus, TaskStatus
from dagwright.engine import ranges
from dagwright.engine.run.needs import NeedsConfigMaps
from dagwright.engine.task.outputs import OUTPUT_KEY, RANGES, Entries, Stored, entries_along
from dagwright.engine.task.path import Path
from dagwright.engine.task.path_syntax import check_index, parse_path, preparation_named
from dagwright.remote.session import Refusal, Session
from dagwright.runner.protocol import TaskError

T = TypeVar("T")
_AT_ONCE = 20


@contextlib.contextmanager
def as_refusal() -> Iterator[None]:
    try:
        yield
    except (Invalid, TaskError) as error:
        raise Refusal(str(error)) from None


async def with_stored(session: Session, compute: Callable[[Stored], T]) -> T:
    """Runs a pure computation in a thread, and reads the ConfigMaps that it turns out to need."""
    stored: dict[str, str | None] = {}
    while True:
        try:
            with as_refusal():
                return await asyncio.to_thread(compute, stored)
        except NeedsConfigMaps as need:
            for start in range(0, len(need.names), _AT_ONCE):
                batch = need.names[start : start + _AT_ONCE]
                found = await asyncio.gather(*map(session.config_map, batch))
                stored |= {name: data.get(OUTPUT_KEY) for name, data in zip(batch, found, strict=True)}


@dataclass(frozen=True)
class Found:
    path: Path
    entry: TaskStatus
    # This looks up what lies on the way to the path, and directly within it.
    get: Entries

    def members(self) -> list[tuple[Path, TaskStatus]]:
        paths = map(self.path.member, self.entry.members or ())
        return [(path, entry) for path in paths if (entry := self.get(path))]


def path_of(status: PipelineRunStatus, text: str, index: int | None = None) -> Path:
    """The index is that of the outermost item, as in a pod's labels."""
    around = (name for name, entry in status.tasks.items() if entry.for_each and text.startswith(f"{name}."))
    if index is not None and text not in status.tasks and (group := next(around, None)):
        text, index = f"{group}[{index}]{text.removeprefix(group)}", None
    with as_refusal():
        path = (preparation_named(text, status) if text.startswith("@") else None) or parse_path(text, status.tasks)
    return path if index is None else path.item(index)


def _checked(path: Path, get: Entries) -> Found:
    name, steps = path.steps()
    at = Path.of_task(name)
    for step in steps:
        entry = get(at)
        assert entry
        if isinstance(step, int):
            check_index(at, entry, step)
        elif entry.for_each:
            raise TaskError(f"{at} has {entry.for_each.count:,} items; name one, as in {at}[0].{step}")
        elif get(at.member(step)) is None:
            has_none = not entry.members and entry.phase in (Phase.WAITING, Phase.SKIPPED, Phase.CANCELLED)
            hint = f", as it is {entry.phase}" if has_none else suggestion(step, entry.members or ())
            raise TaskError(f"{at} has no task named {step!r}{hint}")
        at = at.step(step)
    entry = get(at)
    assert entry
    return Found(at, entry, get)


async def entry_at(session: Session, status: PipelineRunStatus, path: Path) -> Found:
    """Raises Refusal if the run has nothing there."""

    def recorded(each: Path) -> TaskStatus | None:
        return each.entry_in(status)

    if entry := recorded(path):
        return Found(path, entry, recorded)
    return await with_stored(session, lambda stored: _checked(path, entries_along(path, recorded, stored)))


def item_phases(found: Found) -> list[Phase]:
    """Returns the phase of each item of a `forEach`."""
    if (fan := found.entry.for_each) is None:
        return []
    phases: list[Phase | None] = [None] * fan.count
    for phase, field in RANGES.items():
        for first, last in ranges.spans(getattr(fan, field)):
            phases[first : last + 1] = [phase] * (last - first + 1)
    unstarted = Phase.CANCELLED if found.entry.finished_at else Phase.WAITING
    live = ((phase, phase or found.get(found.path.item(index))) for index, phase in enumerate(phases))
    return [phase or (entry.phase if isinstance(entry, TaskStatus) else unstarted) for phase, entry in live]


def _within(found: Found) -> dict[Path, Json]:
    entries = {found.path: found.entry.to_json()}
    for index, phase in enumerate(item_phases(found)):
        if not found.get(item := found.path.item(index)):
            entries[item] = {"phase": phase}
    for path, entry in found.members():
        entries |= _within(Found(path, entry, found.get))
    return entries


async def entries_within(session: Session, written: Json, text: str) -> tuple[Path, dict[Path, Json]]:
    """Returns a written path and the entries at and below it, with one for each item that has ended."""
    status = PipelineRunStatus.model_validate(written)
    found = await entry_at(session, status, path_of(status, text))
    return found.path, _within(found)
