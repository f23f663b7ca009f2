"""Records what attempts have used, and raises the memory of a task that has run out of it."""

import math
from datetime import datetime

from dagwright.api.limits import MIB
from dagwright.api.names import digest
from dagwright.api.quantities import amount, as_memory
from dagwright.api.run import Phase, Spent, TaskStatus
from dagwright.api.state import PipelineStateSpec
from dagwright.api.task import Task
from dagwright.api.usage import Usage
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended

_SUMMED = "attempts", "seconds", "cpu_seconds", "kills"


def together(first: Usage | None, second: Usage | None) -> Usage | None:
    if first is None or second is None:
        return first or second
    fields = {}
    for field in Usage.model_fields:
        if known := [value for each in (first, second) if (value := getattr(each, field)) is not None]:
            fields[field] = round(sum(known), 3) if field in _SUMMED else max(known)
    return Usage(**fields)


def of_attempt(entry: TaskStatus, ended: Ended) -> Usage | None:
    """Takes the entry of the open attempt. The kubelet's whole seconds stand in for what no runner has measured."""
    if (usage := ended.usage) is None:
        return None
    more: dict[str, float] = {}
    if not usage.seconds and ended.started_at and ended.finished_at:
        more["seconds"] = max(0, (ended.finished_at - ended.started_at).total_seconds())
    asked_at, ready_at = entry.ahead.since if entry.ahead else entry.opened_at, ended.ready_at or ended.started_at
    if asked_at and ready_at:
        more["start_seconds"] = max(0, round((ready_at - asked_at).total_seconds(), 1))
    if ended.reason == Reason.OUT_OF_MEMORY:
        more |= {"kills": 1, "killed_at": usage.memory_limit or max(usage.memory_request, usage.peak_memory or 0)}
    return usage.model_copy(update=more)


def resources_digest(task: Task) -> str:
    return digest(task.resources.model_dump())


def memory_to_start_with(instance: Instance, entry: TaskStatus, state: PipelineStateSpec) -> int | None:
    """Returns the size that this run or an earlier one has needed. An edit of `resources` starts later runs afresh."""
    if (growth := instance.task.on_out_of_memory) is None:
        return None
    past = state.tasks.get(instance.node.name)
    size = entry.memory or (past.memory if past and past.raised_from == resources_digest(instance.task) else None)
    return size and min(size, amount(growth.max))


def with_more_memory(task: Task, before: TaskStatus, failed: TaskStatus, used: Usage, now: datetime) -> TaskStatus:
    """Makes a task that ran out of memory wait for a larger attempt. If it can have none, it stays failed."""
    assert task.on_out_of_memory
    had, most = used.memory_limit or used.memory_request, amount(task.on_out_of_memory.max)
    if not had:
        return changed(failed, message=f"{failed.message}, which onOutOfMemory can then raise")
    if had >= most:
        return changed(failed, message=f"the task ran out of memory with {as_memory(had)}; raise onOutOfMemory.max")
    size, spent = min(most, math.ceil(had * task.on_out_of_memory.factor / MIB) * MIB), before.spent or Spent()
    message = f"the task ran out of memory with {as_memory(had)}; the next attempt gets {as_memory(size)}"
    spent = spent.model_copy(update={"out_of_memory": spent.out_of_memory + 1})
    sensed = {"checks": before.checks, "first_check_at": before.first_check_at}
    return changed(failed, phase=Phase.WAITING, message=message, memory=size, spent=spent, retry_at=now, **sensed)
