"""Starts, follows and ends a container, which is a group, an item of one, or a `forEach`."""

from dagwright.api.fields import format_duration
from dagwright.api.run import FINAL, Awaited, Phase, Stop, TaskStatus
from dagwright.engine import effort
from dagwright.engine.requests.clear import clear_whole, resume
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.verdict import first_causes, has_skipped_its_work, tell_failures
from dagwright.engine.schedule.dates import SECOND
from dagwright.engine.status.reasons import Reason
from dagwright.engine.status.waiting import waiting_for
from dagwright.engine.task import for_each, leftovers, saving, teardown
from dagwright.engine.task.attempts import changed, clipped
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.stopping import stopped
from dagwright.runner.protocol import TaskError


def start(draft: Draft, instance: Instance) -> None:
    """Raises Invalid or TaskError."""
    before, fan = draft[instance], None
    if instance.is_for_each:
        fan = for_each.with_list(draft, instance)
    draft[instance] = TaskStatus(
        phase=Phase.RUNNING,
        attempt=before.attempt + 1,
        inputs=before.inputs if before.for_each and not before.for_each.relist else draft.inputs(instance),
        started_at=draft.second,
        for_each=fan,
        **{
            field: getattr(before, field)
            for field in ("history", "item_attempts", "output_bytes", "members", "teardown")
        },
    )
    for member in instance.members():
        if draft[member].reason == Reason.GROUP_NOT_RUN:
            resume(draft, member)
    teardown.note_start(draft, instance)


def _timed_out(draft: Draft, instance: Instance) -> Stop | None:
    timeout, since = instance.task.timeout, draft[instance].started_at
    # The start was rounded down to a second, and a limit must never strike early.
    if instance.is_group and timeout and since and not draft.wake_at(instance, since + timeout + SECOND):
        message = f"ran for longer than its timeout of {format_duration(timeout)}"
        return Stop(reason=Reason.TIMEOUT, message=message, since=draft.now)
    return None


def _tell_progress(draft: Draft, instance: Instance) -> None:
    fan, parts, reason, awaited = draft[instance].for_each, [], None, None
    if fan:
        parts.append(f"{fan.ended:,} of {fan.count:,} items have ended")
    if held := draft.table.held.get(instance.path):
        effort.spend(len(held) // 10)
        inner = draft.table.instances[min(held.values())[-1]]
        name = (
            f"item {inner.indexes[-1]}"
            if fan and inner.is_item and inner.parent is not None and inner.parent.path == instance.path
            else inner
        )
        parts.append(f"{name}: {draft[inner].message}")
        reason, awaited = draft[inner].reason, Awaited(task=str(inner))
    # A container waits only while nothing within it is at work.
    activity = +draft.table.activity[instance.path]
    waits = waiting_for(
        draft[instance].waits, None if None in activity else min(map(str, activity), default=None), draft.now
    )
    draft.note(instance, reason=reason, message=clipped("; ".join(parts)) or None, waits_for=awaited, waits=waits)


def _ending_of_group(draft: Draft, instance: Instance) -> tuple[Phase, Reason | None, str | None]:
    members = list(instance.members())
    effort.spend(5 * len(members))
    if causes := first_causes(draft, members):
        return Phase.FAILED, Reason.TASK_FAILED, clipped(tell_failures(draft, causes, lambda each: each.task.name))
    if has_skipped_its_work(draft, members):
        return Phase.SKIPPED, Reason.ALL_SKIPPED, "every task was skipped"
    return Phase.SUCCEEDED, None, None


def _was_cut_short(draft: Draft, instance: Instance) -> bool:
    if fan := draft[instance].for_each:
        return fan.ended < fan.count
    return any(draft[member].phase is Phase.CANCELLED for member in instance.members())


def _failed_teardown(draft: Draft, item: Instance) -> Instance | None:
    within = draft.table.descendants(item) if draft.definition.has_teardowns else ()
    return next((each for each in within if draft[each].is_failed_teardown and not each.task.allow_failure), None)


def _end(draft: Draft, instance: Instance, halt: Stop | None) -> None:
    entry = changed(draft[instance], finished_at=draft.second, waits_for=None)
    stop = entry.stopping or (halt if halt and _was_cut_short(draft, instance) else None)
    if stop and stop.reason == Reason.CLEARED and (obstacle := leftovers.obstacle_to_clearing(draft, instance)):
        message = clipped(f"it was not cleared, as {obstacle}")
        draft[instance] = changed(entry, phase=Phase.FAILED, reason=Reason.TASK_FAILED, message=message, stopping=None)
    elif stop and stop.reason == Reason.CLEARED:
        draft[instance] = changed(entry, phase=Phase.CANCELLED, reason=stop.reason, message=stop.message, stopping=None)
        clear_whole(draft, instance)
    elif stop and stop.reason == Reason.SET_UP_CLEARED:
        draft[instance] = changed(entry, phase=Phase.CANCELLED, reason=stop.reason, message=stop.message, stopping=None)
        resume(draft, instance)
    else:
        if stop and instance.is_item and (left := _failed_teardown(draft, instance)):
            # Only a failed item keeps its entries, without which nobody would learn of this.
            message = clipped(f"{stop.message}; the teardown {left} failed: {draft[left].message}")
            draft[instance] = changed(
                stopped(entry, stop), phase=Phase.FAILED, reason=Reason.TASK_FAILED, message=message
            )
        elif stop:
            draft[instance] = stopped(entry, stop)
        else:
            phase, reason, message = (for_each.ending if entry.for_each else _ending_of_group)(draft, instance)
            draft[instance] = changed(entry, phase=phase, reason=reason, message=message)
        saving.show_small_output(draft, instance)


def end_again(draft: Draft, container: Instance) -> None:
    """Ends at once a container that was reopened and has nothing to run."""
    restarted = {"attempt": draft[container].attempt + 1, "cleared": False, "started_at": draft.second}
    draft[container] = changed(draft[container], phase=Phase.RUNNING, **restarted)
    for item in draft.table.children(container) if container.is_for_each else ():
        for_each.fold(draft, item)
    _end(draft, container, None)


def follow(draft: Draft, instance: Instance) -> None:
    """Moves on a container that is running."""
    entry, halt = draft[instance], draft.stop_from_outside(instance)
    is_busy = instance.path in draft.table.unfinished
    if is_busy and not (entry.stopping or halt) and (timeout := _timed_out(draft, instance)):
        draft[instance] = changed(entry, stopping=timeout)
        return
    if not (entry.stopping or halt) and for_each.has_items_to_start(entry):
        try:
            for_each.start_next_item(draft, instance)
        except TaskError as error:
            draft[instance] = changed(
                entry, stopping=Stop(reason=Reason.INVALID_TASK, message=str(error), since=draft.now)
            )
        is_busy = True
    if is_busy:
        _tell_progress(draft, instance)
    else:
        _end(draft, instance, halt)


def inherit_ending(draft: Draft, instance: Instance, container: TaskStatus) -> None:
    """Ends what waits within a container that has ended without running it."""
    assert container.phase in FINAL
    phase = {Phase.SUCCEEDED: Phase.SKIPPED, Phase.FAILED: Phase.UPSTREAM_FAILED}.get(container.phase, container.phase)
    message = clipped(f"{instance.parent} is {container.phase}" + f": {container.message}" * bool(container.message))
    ending = {"reason": Reason.GROUP_NOT_RUN, "message": message, "waits_for": None, "retry_at": None}
    draft[instance] = changed(draft[instance], phase=Phase.CANCELLED if instance.is_item else phase, **ending)
