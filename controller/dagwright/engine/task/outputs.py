"""Reads outputs, pinned lists and what is kept of items that have ended. It needs a status, and no definition."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from dagwright.api.fields import Json, compact_json
from dagwright.api.run import FINAL, ForEachStatus, Phase, Saved, TaskStatus
from dagwright.engine import effort, ranges
from dagwright.engine.run.needs import NeedsConfigMaps
from dagwright.engine.task.parts import in_words, joined, text_of
from dagwright.engine.task.path import Path
from dagwright.runner.protocol import TaskError

OUTPUT_KEY = "output.json"
# Among gathered outputs, this follows the position of one that has parts in the store.
WITH_PARTS = "+"
# And this follows the position of a failed item whose message is kept there.
FAILURE = "!"
# And this that of an item which has left an output without succeeding.
LEFT = "?"
# `saving.py` gives ConfigMaps such names. The search begins with the fixed part, which is much quicker.
_NAME_END, _NAME_START = re.compile(r"-output-[0-9a-f]{14}"), re.compile(r'"([-a-z0-9]{1,20})$')
RANGES = {Phase.SUCCEEDED: "succeeded", Phase.SKIPPED: "skipped", Phase.FAILED: "failed"}

# This has the text of each ConfigMap that has been read, or None if it was deleted.
Stored = Mapping[str, str | None]
Entries = Callable[[Path], TaskStatus | None]
# A source says where an output is. Two that are equal give the same value.
Source = Saved | ForEachStatus | dict[str, Any] | None

# These are the fields of an item's task that are kept once the item has ended.
_RECORDED = {"phase", "reason", "message", "attempt", "inputs", "output", "output_config_map", "output_bytes"}
_RECORDED |= {"chosen", "short_circuited", "for_each", "members", "teardown", "child", "cleared", "item_attempts"}
_RECORDED |= {"output_in_store"}
_USUAL = {"phase": "Succeeded", "attempt": 1}


def version_of(entry: TaskStatus) -> int:
    """Returns the attempt that gave a task's result, or 0 if it ended without one."""
    return 0 if entry.cleared else entry.attempt


def source_of(path: Path, entries: Entries) -> Source:
    """Returns None, which reads as null, for a task that has not ended or has no output."""
    if (entry := entries(path)) is None or entry.phase not in FINAL:
        return None
    if entry.output or entry.output_config_map:
        stored = list(filter(None, [entry.output_config_map]))
        return Saved(text=entry.output, stored=stored, has_parts=entry.output_in_store is not None)
    if entry.started_at is None:
        return None
    return (
        entry.for_each
        or (entry.members and {name: source_of(path.member(name), entries) for name in entry.members})
        or None
    )


def config_maps_named_in(value: Json) -> set[str]:
    """Returns the ConfigMaps of outputs and lists that a status refers to, or the data of other such ConfigMaps."""
    text = to_json(value).decode()
    starts = (
        (_NAME_START.search(text, max(0, end.start() - 21), end.start()), end) for end in _NAME_END.finditer(text)
    )
    return {start[1] + end[0] for start, end in starts if start}


def require(names: Iterable[str], stored: Stored) -> None:
    if missing := [name for name in names if name not in stored]:
        raise NeedsConfigMaps(missing)


def _parse(text: str) -> Any:
    effort.spend(len(text) // 30)
    return json.loads(text)


def _texts(names: Sequence[str], stored: Stored, what: str) -> list[str]:
    require(names, stored)
    if gone := [name for name in names if stored[name] is None]:
        raise TaskError(f"{what} is gone, as the ConfigMap {gone[0]} was deleted")
    return [str(stored[name]) for name in names]


def saved_value(saved: Saved, stored: Stored, what: str) -> Any:
    value = _parse(saved.text or "".join(_texts(saved.stored, stored, what)) or "null")
    return joined(value) if saved.has_parts else value


def _by_position(kept: Json) -> Json:
    for key in [key for key in kept if key.endswith(WITH_PARTS)]:
        kept[key.removesuffix(WITH_PARTS)] = joined(kept.pop(key))
    return kept


def gathered(fan: ForEachStatus, stored: Stored, what: str) -> Json:
    """Returns the latest that was kept of each item, by its position as text."""
    found: Json = {}
    for text in _texts(fan.stored, stored, what):
        found |= _by_position(_parse(text))
    effort.spend(2 * len(fan.outputs))
    return found | _by_position({position: json.loads(text) for position, text in fan.outputs.items()})


def record_of(item: Path, entries: Mapping[Path, TaskStatus]) -> str:
    """Returns what is kept of the tasks of an item that has ended, as JSON text."""
    record = {}
    for path, entry in entries.items():
        fields = _RECORDED | ({"started_at"} if entry.members or entry.for_each else set())
        kept = {"attempt": 0} | entry.model_dump(mode="json", by_alias=True, exclude_defaults=True, include=fields)
        if set(entry.inputs.values()) == {1}:
            del kept["inputs"]
        record[path.key.removeprefix(f"{item}.")] = {k: v for k, v in kept.items() if (k, v) not in _USUAL.items()}
    return compact_json(record)


def entries_in(item: Path, record: Json | None) -> dict[Path, TaskStatus]:
    effort.spend(10 * len(record or ()))
    return {item.member(name): TaskStatus.model_validate(_USUAL | kept) for name, kept in (record or {}).items()}


def _items_value(fan: ForEachStatus, stored: Stored, what: str) -> list[Any]:
    effort.spend(fan.count)
    kept, values = gathered(fan, stored, what), list[Any]([None] * fan.count)
    sources: dict[str, Source] = {}
    for first, last in ranges.spans(fan.succeeded):
        for position in range(first, last + 1):
            values[position] = kept.get(str(position))
            if fan.of_groups and values[position]:
                entries = entries_in(item := Path("items", "item"), values[position])
                members = (name for name in values[position] if "." not in name)
                sources[str(position)] = {name: source_of(item.member(name), entries.get) for name in members}
    for first, last in (*ranges.spans(fan.failed), *ranges.spans(fan.skipped)):
        values[first : last + 1] = (kept.get(f"{position}{LEFT}") for position in range(first, last + 1))
    for key, value in value_of(sources, stored, what).items():
        values[int(key)] = value
    return values


def value_of(source: Source, stored: Stored, what: str) -> Any:
    """Returns an output's value, which an error calls `what`. Raises TaskError or NeedsConfigMaps."""
    if isinstance(source, dict):
        values, missing = {}, list[str]()
        for name, each in source.items():
            try:
                values[name] = value_of(each, stored, what)
            except NeedsConfigMaps as need:
                missing += need.names
        require(missing, stored)
        return values
    if isinstance(source, ForEachStatus):
        return _items_value(source, stored, what)
    return source and saved_value(source, stored, what)


def phase_of_item(fan: ForEachStatus, position: int) -> Phase | None:
    """Returns how an item ended, or None if it has not."""
    return next((phase for phase, field in RANGES.items() if ranges.holds(getattr(fan, field), position)), None)


def entries_along(path: Path, entries: Entries, stored: Stored) -> Entries:
    """Returns a lookup that also knows the items on the way to this path that have ended, and their tasks.

    Raises TaskError or NeedsConfigMaps.
    """
    found: dict[Path, TaskStatus] = {}

    def look_up(each: Path) -> TaskStatus | None:
        return entries(each) or found.get(each)

    name, steps = path.steps()
    at = Path.of_task(name)
    for step in steps:
        parent, at = look_up(at), at.step(step)
        fan = parent and parent.for_each
        if isinstance(step, str) or not (parent and fan and step < fan.count) or entries(at):
            continue
        phase = phase_of_item(fan, step)
        has_kept = phase is Phase.SUCCEEDED or (fan.of_groups and (phase or ranges.holds(fan.resumable, step)))
        why = gathered(fan, stored, f"why {at} failed").get(f"{step}{FAILURE}") if phase is Phase.FAILED else None
        kept = gathered(fan, stored, f"what was kept of {at}").get(str(step)) if has_kept else None
        entry = TaskStatus(phase=phase or (Phase.CANCELLED if parent.phase in FINAL else Phase.WAITING), message=why)
        if fan.of_groups and kept:
            found |= entries_in(at, kept)
            own: Json = {"members": [each for each in kept if "." not in each], "started_at": parent.started_at}
        else:
            text, has_parts = text_of(kept)
            own = {"output": None if kept is None else text, "output_in_store": in_words(kept) if has_parts else None}
        found[at] = entry.model_copy(update=own)
    return look_up
