"""Decides how long a run keeps its workspace, and what may still run once that has been freed.

A workspace counts as freed from the write that says so in the run's status, and its claim is deleted only after that.
A request is answered in the same status, so it either keeps the workspace from being freed, or finds it gone.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.problems import listing
from dagwright.api.run import FINAL, Phase, PipelineRunStatus, RunPhase, TaskStatus, WorkspaceExpiry
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.graph import Node
from dagwright.engine.run.draft import Draft
from dagwright.engine.schedule.dates import shown
from dagwright.engine.task.instance import of_node
from dagwright.engine.task.path import entries_of
from dagwright.runner.protocol import TaskError

# Only the latest can still wait for its deletion, unless something holds an older one.
_FREED_KEPT = 10


def _owes_a_teardown(status: PipelineRunStatus, definition: Definition) -> bool:
    """Items that have failed keep no entries, so any of them may."""
    if any(entry.teardown and entry.phase is not Phase.SKIPPED for _, entry in entries_of(status)):
        return True
    for node in definition.fan_outs:
        fan = entry.for_each if (entry := status.tasks.get(node.name)) else None
        if fan and (fan.failed or fan.resumable) and any(each.task.teardown for each in node.with_members()):
            return True
    return False


def _expiry(status: PipelineRunStatus, definition: Definition | None) -> WorkspaceExpiry | None:
    """A teardown that has failed may need the workspace to be tried again, so that stays as long as the run."""
    if not (status.finished_at and definition) or (definition.has_teardowns and _owes_a_teardown(status, definition)):
        return None
    keep = definition.spec.workspace.keep if definition.spec.workspace else None
    free_at = status.finished_at + (limits.WORKSPACE_AFTER_SUCCESS if keep is None else keep)
    return WorkspaceExpiry(
        kept_until=status.finished_at + (keep or timedelta()),
        free_at=free_at if status.phase is RunPhase.SUCCEEDED else None,
    )


def with_expiry(old: PipelineRunStatus, new: PipelineRunStatus, definition: Definition | None) -> PipelineRunStatus:
    """Sets when the workspace may go if the run has just ended, and takes that back if it goes on."""
    if not new.workspace or (old.phase, old.finished_at) == (new.phase, new.finished_at):
        return new
    return new.model_copy(update={"workspace_expiry": _expiry(new, definition)})


def _has_come(status: Json, field: str, now: datetime) -> bool:
    moment = status.get("workspaceExpiry", {}).get(field)
    return moment is not None and datetime.fromisoformat(moment) <= now


def is_expired(status: Json, now: datetime) -> bool:
    return _has_come(status, "freeAt", now)


def may_give_way(status: Json, now: datetime) -> bool:
    return _has_come(status, "keptUntil", now)


def order_of_giving_way(status: Json) -> tuple[bool, str]:
    """A run that has not succeeded is more likely to be cleared, so its workspace goes later."""
    return status["phase"] != RunPhase.SUCCEEDED, status["finishedAt"]


def freed(status: Json, now: datetime) -> Json:
    """Returns the status that lets the run's claim be deleted."""
    claims = [*status.get("freedWorkspaces", ()), status["workspace"]][-_FREED_KEPT:]
    rest = {field: value for field, value in status.items() if field not in ("workspace", "workspaceExpiry")}
    return rest | {"workspaceFreedAt": shown(now), "freedWorkspaces": claims}


def awaits_a_new_one(status: PipelineRunStatus, definition: Definition | None) -> bool:
    is_renewed = status.freed_workspaces and not (status.workspace or status.workspace_freed_at)
    return bool(is_renewed and definition and definition.spec.workspace)


def _users(definition: Definition | None) -> Iterator[Node]:
    """Yields the tasks whose pods have the workspace. A `forEach` stands for all that is within it."""
    for node in definition.nodes.values() if definition and definition.spec.workspace else ():
        is_whole = not node.is_in_an_item and (node.task.for_each or not node.members)
        if is_whole and any(each.task.body.uses_the_workspace for each in node.with_members()):
            yield node


def _may_run(draft: Draft, node: Node) -> bool:
    """A group that is being stopped may be cleared afterwards."""
    instance = of_node(node)
    return draft[instance].phase not in FINAL or any(draft[each].stopping for each in instance.ancestors)


def _keeps_a_result(entry: TaskStatus | None) -> bool:
    if entry and entry.for_each:
        return entry.for_each.count > 0
    return entry is not None and entry.phase in FINAL and entry.attempt > 0


def _writers(draft: Draft, before: Definition | None) -> list[str]:
    """Returns the tasks that had the workspace and are not to run again."""
    tasks, nodes = draft.table.section("tasks"), (*_users(before), *_users(draft.definition))
    return [name for name in dict.fromkeys(node.name for node in nodes) if _keeps_a_result(tasks.get(name))]


def replace_if_changed(draft: Draft, before: Definition | None) -> str:
    """Gives up the claim if the newer definition asks for another volume, unless files on it may still be needed.

    Returns what to add to the request's answer.
    """
    old, new = (each and each.spec.workspace for each in (before, draft.definition))
    if not (old and new and (claim := draft.status.workspace)):
        return ""
    if old.model_copy(update={"keep": new.keep}) == new and draft.status.outdated_workspace != claim:
        return ""
    if _writers(draft, before) or draft.status.phase is RunPhase.RUNNING:
        draft.update(outdated_workspace=claim)
        return "; the workspace stays as it is, with its files: for the new one, clear all of the run once it has ended"
    claims = [*draft.status.freed_workspaces, claim][-_FREED_KEPT:]
    draft.update(workspace=None, workspace_expiry=None, outdated_workspace=None, freed_workspaces=claims)
    return ""


def renew_if_needed(draft: Draft, before: Definition | None) -> None:
    """Gives a new workspace to a run whose request has made a task need the freed one. Raises TaskError.

    Nothing tells who wrote which file, so every task that had the old workspace must run again.
    """
    if (freed_at := draft.status.workspace_freed_at) is None:
        return
    if not (readers := [node.name for node in _users(draft.definition) if _may_run(draft, node)]):
        return
    needed = f"{readers[0]} needs the workspace, which was freed at {shown(freed_at)}"
    if writers := _writers(draft, before):
        raise TaskError(f"{needed} with anything that {listing(writers)} wrote there; clear all of the run")
    if draft.status.phase is RunPhase.RUNNING:
        raise TaskError(f"{needed}; ask again when the run has ended")
    draft.update(workspace_freed_at=None)
