"""Fires callbacks. A callback's entry is written with the change that fires it, so it fires exactly once."""

import contextlib
from datetime import datetime

from dagwright.api.fields import compact_json, format_duration
from dagwright.api.problems import Invalid
from dagwright.api.run import FINAL, About, Phase, PipelineRunStatus, RunPhase, Saved, TaskStatus
from dagwright.engine import effort
from dagwright.engine.ahead.fitness import loads_airflow
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.graph import Node
from dagwright.engine.run.draft import Draft
from dagwright.engine.status.diff import retried_attempt
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task import saving
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.instance import Instance, instance_at, of_node
from dagwright.engine.task.path import Path
from dagwright.runner.protocol import TaskError

_SETTLED_KEPT = 100
_ERROR_CHARACTERS = 500


def _scope_of_item(draft: Draft, owner: Instance, callback: Node) -> Saved | None:
    """Keeps what the callback can read of its item, whose entries may be gone before it starts."""
    reads = {name: node for name, node in callback.reads.items() if node.is_in_an_item}
    # If the item cannot be kept, the callback still fires, and fails only if it reads it.
    scope = {"item": None, "item_index": owner.indexes[-1], "outputs": dict.fromkeys(reads)}
    with contextlib.suppress(Invalid, TaskError):
        outputs = {name: draft.output(owner.near(node)) for name, node in reads.items()}
        return saving.save(draft, draft.item_scope(owner) | {"outputs": outputs}, f"the item of {owner}")
    return Saved(text=compact_json(scope))


def _fire(draft: Draft, event: str, owner: Instance | None, about: About, number: int, *, again: bool = False) -> None:
    """An owner of None is the run. With `again`, it fires even if it has for this number before."""
    if (callback := draft.definition.callbacks.get((owner.node.name if owner else "", event))) is None:
        return
    while draft.get(path := Path.of_callback(event, number, str(owner or ""))):
        if not again:
            return
        number += 1
    scope = _scope_of_item(draft, owner, callback) if owner and owner.indexes else None
    about = about.model_copy(update={"error": about.error[:_ERROR_CHARACTERS], "scope": scope})
    phase = Phase.SUCCEEDED if "*" in draft.facts.mocks else Phase.WAITING
    draft[Instance(path, callback)] = TaskStatus(phase=phase, about=about)


def _fire_or_pass_up(draft: Draft, event: str, owner: Instance, about: About) -> None:
    """The Pipeline's `retry` and `late` stand in for a task that has none."""
    if (owner.node.name, event) in draft.definition.callbacks:
        _fire(draft, event, owner, about, about.attempt)
    else:
        _fire(draft, event, None, about, (owner.node.place + 1) * 1000 + min(about.attempt, 999))


def _has_called_back(draft: Draft, owner: Instance, event: str, reason: str | None) -> bool:
    """Tells whether the callback is Airflow's own, and the pod that failed has run it already."""
    callback = draft.definition.callbacks.get((owner.node.name, event))
    if callback is None or not loads_airflow(callback.task):
        return False
    if reason != Reason.ITEM_FAILED:
        return reason == Reason.AIRFLOW_ERROR
    failed = (draft[each] for each in draft.table.children(owner) if draft[each].phase is Phase.FAILED)
    return all(each.reason in (Reason.AIRFLOW_ERROR, Reason.UPSTREAM_FAILED) for each in failed)


def fire_for_changes(draft: Draft) -> None:
    """Fires the callbacks of the tasks that have changed since the last call."""
    changes, draft.changes = draft.changes, []
    for instance, before, after in changes:
        if failed := retried_attempt(before, after):
            about = About(task=str(instance.whole), attempt=failed.attempt, error=failed.message or "")
            if not _has_called_back(draft, instance.whole, "retry", failed.reason):
                _fire_or_pass_up(draft, "retry", instance.whole, about)
        elif before.phase is not after.phase and not instance.is_item and after.reason != Reason.MARKED_SUCCEEDED:
            about = About(task=str(instance), attempt=after.attempt, error=after.message or "")
            event = {Phase.SUCCEEDED: "success", Phase.FAILED: "failure"}.get(after.phase)
            if event and not _has_called_back(draft, instance, event, after.reason):
                _fire(draft, event, instance, about, after.attempt, again=True)


def fire_for_ending(draft: Draft) -> None:
    """Fires the Pipeline's callback for a run that has just ended."""
    status, about = draft.status, About()
    if status.phase is RunPhase.FAILED:
        failed = (name for name, entry in draft.table.section("tasks").items() if entry.phase is Phase.FAILED)
        name = status.cause or next((each for each in failed if not draft.definition.tasks[each].allow_failure), "")
        entry = draft.get(Path.of_task(name))
        about = About(task=name, attempt=entry.attempt if entry else 0, error=str(status.message))
    if status.phase is not RunPhase.CANCELLED:
        _fire(draft, "failure" if status.phase is RunPhase.FAILED else "success", None, about, status.reopened)


def note_lateness(draft: Draft) -> datetime | None:
    """Counts from the run's creation, so that time spent queued counts. Returns when to look again."""
    status, created_at, coming = draft.status, draft.run.created_at, []
    if (after := draft.definition.spec.late_after) and not status.late:
        if created_at + after > draft.now:
            coming.append(created_at + after)
        else:
            draft.update(late=True)
            error = f"the run has not ended after {format_duration(after)}: {status.message}"
            _fire(draft, "late", None, About(error=error), 0)
    late, tasks = dict.fromkeys(status.late_tasks), draft.table.section("tasks")
    for name, after in draft.definition.late_after.items():
        entry = tasks.get(name) or TaskStatus(phase=Phase.WAITING, message=status.message)
        if entry.phase in FINAL or name in late:
            continue
        if created_at + after > draft.now or (effort.is_used_up() and len(late) > len(status.late_tasks)):
            coming.append(created_at + after)
            continue
        late[name] = None
        effort.spend(50)
        error = f"{name} has not ended after {format_duration(after)}: {entry.message or 'it is running'}"
        about = About(task=name, attempt=entry.attempt, error=error)
        _fire_or_pass_up(draft, "late", of_node(draft.definition.nodes[name]), about)
    if len(late) > len(status.late_tasks):
        draft.update(late_tasks=list(late))
    return min(coming, default=None)


def forget_old(draft: Draft) -> None:
    """Drops the oldest callbacks that have ended, those that succeeded first."""
    table = draft.table
    if table.size("callbacks") - table.unfinished_callbacks > _SETTLED_KEPT:
        entries = table.section("callbacks").items()
        ended = (
            ((e.phase is not Phase.SUCCEEDED, e.finished_at or draft.now), key)
            for key, e in entries
            if e.phase in FINAL
        )
        for _, key in sorted(ended)[:-_SETTLED_KEPT]:
            if instance := table.instances.get(Path("callbacks", key)):
                table.set(instance, None)


def without_undefined(status: PipelineRunStatus, definition: Definition) -> PipelineRunStatus:
    """Cancels the callbacks that have fired and that a newer definition no longer has."""
    removed = {"phase": Phase.CANCELLED, "reason": Reason.REMOVED, "message": "it is no longer defined"}
    kept = {
        key: entry
        if entry.phase in FINAL or instance_at(definition, Path("callbacks", key))
        else changed(entry, **removed)
        for key, entry in status.callbacks.items()
    }
    return status.model_copy(update={"callbacks": kept})
