"""Runs a `forEach`. Only live items have entries: those that have ended are ranges, and what they gave is gathered."""

import contextlib
from itertools import chain
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import compact_json
from dagwright.api.run import FINAL, ForEachStatus, Phase, TaskStatus
from dagwright.engine import effort, ranges
from dagwright.engine.requests.clear import resume
from dagwright.engine.run.draft import Draft
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task import items, outputs, saving
from dagwright.engine.task.attempts import changed, clipped
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.outputs import RANGES
from dagwright.engine.task.parts import text_of
from dagwright.runner.protocol import TaskError

# This many failed items keep their entries.
_FAILURES_KEPT = 20
# Of the others, this much of the message is kept with the outputs.
_FAILURE_CHARACTERS = 200
# While this many callbacks have not ended, no item starts that could fire more.
_CALLBACK_BACKLOG = 100


def _kept_of(fan: ForEachStatus, old: list[Any], new: list[Any]) -> ForEachStatus:
    """Forgets each item whose value is no longer the same."""
    saving.size_of(new)
    same = {n for n, pair in enumerate(zip(old, new, strict=False)) if len(set(map(text_of, pair))) == 1}

    def kept(text: str) -> str:
        return ranges.of_spans(
            (n, n) for first, last in ranges.spans(text) for n in range(first, last + 1) if n in same
        )

    update: dict[str, Any] = {field: kept(getattr(fan, field)) for field in (*RANGES.values(), "resumable")}
    ended = sum(ranges.size(update[field]) for field in RANGES.values())
    return fan.model_copy(update=update | {"ended": ended, "count": len(new), "next": 0})


def with_list(draft: Draft, instance: Instance) -> ForEachStatus:
    """Returns the items' status for a start of the task, with its list pinned. Raises Invalid or TaskError."""
    entry = draft[instance]
    if (fan := entry.for_each) is None or fan.relist:
        new = draft.current_list(instance)
        saved = saving.save(draft, new, f"the list of {instance}")
        if fan and fan.items != saved:
            before, old = fan, draft.items(instance) or []
            fan = draft.cache.value(
                ("kept", instance.path), (fan, saved), lambda: _kept_of(before, old, new), keep=False
            )
        fan = fan or ForEachStatus(count=len(new), of_groups=instance.node.members is not None)
        fan = fan.model_copy(update={"items": saved, "relist": False})
    return fan.model_copy(update={"attempts_before": entry.item_attempts})


def _has_room(draft: Draft, instance: Instance) -> bool:
    table, most = draft.table, instance.task.for_each and instance.task.for_each.max_active
    if instance.path not in table.unfinished:
        # Each task may always have one item, so that others cannot take all the room.
        return True
    if instance.path in table.line.within or instance.path in table.waiting_for:
        return False
    if most and not instance.node.has_pod:
        effort.spend(len(live := table.children(instance)))
        if sum(table[item].phase not in FINAL for item in live) >= most:
            return False
    if table.size("items") >= limits.LIVE_ITEMS:
        table.wait_for_room(instance)
        return False
    return True


def must_wait_for_room(draft: Draft, item: Instance) -> bool:
    """Tells whether `maxActive` holds back an item with no pod that runs again. A pod waits for a slot instead."""
    most = item.task.for_each and item.task.for_each.max_active
    if not (most and draft[item].cleared) or item.node.has_pod:
        return False
    effort.spend(len(live := draft.table.children(item.whole)))
    if is_full := sum(draft[each].is_under_way for each in live) >= most:
        draft.table.wait_for_room(item)
    return is_full


def start_next_item(draft: Draft, instance: Instance) -> None:
    """Gives one more item its entry, unless one that has an entry is still waiting for a slot. Raises TaskError."""
    fan = draft[instance].for_each
    assert fan
    if fan.next >= fan.count or not _has_room(draft, instance):
        return
    if instance.node.members and draft.table.unfinished_callbacks >= _CALLBACK_BACKLOG:
        draft.table.wait_for_room(instance)
        return
    position = fan.next
    for _ in range(100):
        effort.spend(10)
        if (
            beyond := max(ranges.first_outside(getattr(fan, field), position) for field in RANGES.values())
        ) == position:
            break
        position = beyond
    else:
        items.update(draft, instance, next=position)
        return
    if position < fan.count and draft.get((item := instance.item(position)).path) is None and items.unfold(draft, item):
        resume(draft, item)
    items.update(draft, instance, next=min(position + 1, fan.count))


def _record(draft: Draft, item: Instance) -> None:
    """Keeps what the tasks of an item have done, so that it can be read, and cleared in part."""
    tasks = {each.path: draft[each] for each in draft.table.descendants(item) if each.indexes == item.indexes}
    effort.spend(20 * len(tasks))
    saving.gather(draft, item, outputs.record_of(item.path, tasks))


def fold(draft: Draft, item: Instance) -> None:
    """Moves an item that has ended into the ranges of its `forEach`."""
    whole, position, entry = item.whole, item.indexes[-1], draft[item]
    fan = draft[whole].for_each
    if fan is None or item.path in draft.table.unfinished:
        return
    if counted_as := outputs.phase_of_item(fan, position):
        # It is in the ranges already. Unless it has failed, it has an entry only because a request looked into it.
        if counted_as is not Phase.FAILED:
            draft.remove(item)
        return
    is_recorded = False
    if fan.of_groups and (entry.reason != Reason.WHEN_FALSE or fan.attempts_before):
        try:
            _record(draft, item)
            is_recorded = True
        except TaskError as error:
            # Its entries stay, as they are now all there is.
            draft[item] = entry = changed(entry, phase=Phase.FAILED, reason=Reason.INVALID_OUTPUT, message=str(error))
    within = [entry, *map(draft.table.__getitem__, draft.table.descendants(item))]
    highest = max(chain([draft[whole].item_attempts], *((each.attempt, each.item_attempts) for each in within)))
    if field := RANGES.get(entry.phase):
        items.update(draft, whole, ended=fan.ended + 1, **{field: ranges.add(getattr(fan, field), [position])})
    elif is_recorded:
        items.update(draft, whole, resumable=ranges.add(fan.resumable, [position]))
    if not field:
        # It may start again, and must not use its pods' names twice.
        items.update(draft, whole, attempts_before=highest)
    if entry.phase is not Phase.FAILED or not _is_worth_keeping(draft, whole, within):
        if entry.phase is Phase.FAILED and ranges.size(fan.failed) < limits.ITEM_FAILURES:
            with contextlib.suppress(TaskError):
                why = compact_json((entry.message or "")[:_FAILURE_CHARACTERS])
                saving.gather(draft, item, why, mark=outputs.FAILURE)
        draft[whole] = changed(
            draft[whole], output_bytes=draft[whole].output_bytes + sum(e.output_bytes for e in within)
        )
        draft.remove(item)
    draft[whole] = changed(draft[whole], item_attempts=highest)


def _is_worth_keeping(draft: Draft, for_each: Instance, within: list[TaskStatus]) -> bool:
    """Other failures do not crowd out an item that has left something set up."""
    most = _FAILURES_KEPT * (1 + any(each.is_failed_teardown for each in within))
    effort.spend(len(live := draft.table.children(for_each)))
    fan = draft[for_each].for_each
    kept = sum(
        fan is not None and draft[each].phase is Phase.FAILED and ranges.holds(fan.failed, each.indexes[-1])
        for each in live
    )
    return kept <= (most if draft.table.size("items") < limits.LIVE_ITEMS // 2 else 1)


def has_items_to_start(entry: TaskStatus) -> bool:
    return entry.for_each is not None and entry.for_each.next < entry.for_each.count


def ending(draft: Draft, instance: Instance) -> tuple[Phase, Reason | None, str | None]:
    """Returns how a `forEach` ends once all its items have."""
    fan = draft[instance].for_each
    assert fan
    if fan.failed:
        first = min(draft.table.children(instance), key=lambda item: item.order, default=None)
        detail = f"; item {first.indexes[-1]}: {draft[first].message}" if first else ""
        return (
            Phase.FAILED,
            Reason.ITEM_FAILED,
            clipped(f"{ranges.size(fan.failed):,} of {fan.count:,} items failed{detail}"),
        )
    if not fan.succeeded:
        return Phase.SKIPPED, Reason.NO_ITEMS, "every item was skipped" if fan.count else "the list is empty"
    return Phase.SUCCEEDED, None, None
