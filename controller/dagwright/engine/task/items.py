"""Gives an item of a `forEach` its entries: new ones, or those that were kept when it last ended."""

import json
from typing import Any

from dagwright.api.run import Phase, TaskStatus
from dagwright.engine import ranges
from dagwright.engine.run.draft import Draft
from dagwright.engine.task import outputs, teardown
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.entries import carried, has_same_shape, left_out, new_entry
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.path import Path


def update(draft: Draft, for_each: Instance, **fields: Any) -> None:
    entry = draft[for_each]
    assert entry.for_each
    draft[for_each] = entry.model_copy(update={"for_each": entry.for_each.model_copy(update=fields)})


def _add_members(draft: Draft, group: Instance, kept: dict[Path, TaskStatus], before: int, *, has_run: bool) -> None:
    for member in group.members():
        entry = carried(old := kept.get(member.path), member.node, before)
        draft.table.set(member, left_out(entry) if has_run else entry)
        _add_members(draft, member, kept if old and has_same_shape(old, member.node) else {}, before, has_run=has_run)
    for member in group.members() if has_run else ():
        if member.is_teardown and member.path not in kept:
            draft.table.set(member, teardown.as_new(member, draft[member], kept.get))


def unfold(draft: Draft, item: Instance) -> bool:
    """Adds the entries of an item that has none. Returns whether it had run before. Raises TaskError.

    An item that has ended comes back as it ended, and one that was cut short as cancelled.
    """
    whole, position = item.whole, item.indexes[-1]
    fan, highest = draft[whole].for_each, draft[whole].item_attempts
    assert fan
    phase = outputs.phase_of_item(fan, position)
    if is_resumable := ranges.holds(fan.resumable, position):
        phase = Phase.CANCELLED
    record = None
    if phase and fan.of_groups:
        what = f"what was kept of {item}"
        if (text := fan.outputs.get(str(position))) is None:
            stored_only = fan.model_copy(update={"outputs": {}})
            record = draft.cache.value(
                ("gathered", whole.path), fan.stored, lambda: outputs.gathered(stored_only, draft.stored, what)
            ).get(str(position))
        else:
            record = json.loads(text)
    attempts_before = highest if phase else fan.attempts_before
    entry = new_entry(item.node, attempts_before, is_item=True)
    started_at = draft[whole].started_at if record else None
    draft.table.set(item, changed(entry, phase=phase, cleared=False, started_at=started_at) if phase else entry)
    _add_members(draft, item, outputs.entries_in(item.path, record), attempts_before, has_run=bool(record))
    if is_resumable:
        update(draft, whole, resumable=ranges.remove(fan.resumable, position))
    return phase is not None


def take_back(draft: Draft, item: Instance) -> None:
    """Takes an item out of the ranges, as it is about to run again or to end another way."""
    whole, position = item.whole, item.indexes[-1]
    fan = draft[whole].for_each
    assert fan
    if phase := outputs.phase_of_item(fan, position):
        rest = {(field := outputs.RANGES[phase]): ranges.remove(getattr(fan, field), position)}
        update(draft, whole, ended=fan.ended - 1, attempts_before=draft[whole].item_attempts, **rest)
