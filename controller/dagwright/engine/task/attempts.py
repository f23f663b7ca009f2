"""Follows one attempt that has a pod, from each observation to the task's next entry."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import format_duration
from dagwright.api.run import Attempt, Phase, Spent, Stop, TaskStatus
from dagwright.api.task import Task
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.observations import (
    Ended,
    NotCreated,
    Observation,
    Outcome,
    Running,
    Starting,
    Stopping,
    Vanished,
)

HISTORY = 10
# A kubelet that rejects every pod would otherwise be sent new ones for ever.
_FREE_REPLACEMENTS = 10
# A live kubelet kills the containers of a pod that is gone from the API within Kubernetes' default grace period.
_VANISHED_GRACE = timedelta(seconds=35)
# These fields outlast an attempt.
_LASTING = ("history", "child", "about", "item_attempts", "members", "teardown", "for_each", "recipe", "memory")
# These go from one attempt to the next until the task ends.
_OF_A_TRY = ("spent", "first_check_at", "checks", "resume")


@dataclass(frozen=True)
class Step:
    entry: TaskStatus
    create: bool = False
    stop: bool = False
    wake_at: datetime | None = None


def clipped(message: str | None) -> str | None:
    if message is None:
        return None
    line = " ".join(message[: 4 * limits.MESSAGE_CHARACTERS].split())
    return line if len(line) <= limits.MESSAGE_CHARACTERS else line[: limits.MESSAGE_CHARACTERS - 3] + "..."


def changed(entry: TaskStatus, **fields: Any) -> TaskStatus:
    """Returns the same object if nothing differs, which keeps comparing large runs cheap."""
    same = all(getattr(entry, field) == value for field, value in fields.items())
    return entry if same else entry.model_copy(update=fields)


def archived(entry: TaskStatus, *, keep_history: bool = True) -> TaskStatus:
    """Puts the latest attempt in the history, so that the reason and message are free to say something else."""
    is_kept = keep_history and not entry.resume
    if not is_kept or not entry.finished_at or any(old.attempt == entry.attempt for old in entry.history):
        return entry
    # An entry that waits after its attempt has ended waits to try again.
    ended = changed(entry, phase=Phase.FAILED) if entry.phase is Phase.WAITING else entry
    return changed(entry, history=[*entry.history, Attempt.model_validate(ended, from_attributes=True)][-HISTORY:])


def opened(entry: TaskStatus, pod: str | None, *, keep_history: bool = True) -> TaskStatus:
    fresh, entry = NotCreated(), archived(entry, keep_history=keep_history)
    lasting = {field: getattr(entry, field) for field in (*_LASTING, *_OF_A_TRY, "deferrals")}
    # With no history, this is all that is kept of what earlier attempts have used.
    lasting["usage"] = None if keep_history and not entry.resume else entry.usage
    return TaskStatus(
        phase=Phase.PENDING, reason=fresh.reason, message=fresh.message, attempt=entry.attempt + 1, pod=pod, **lasting
    )


def backed_off(first: timedelta, factor: float, cap: timedelta, times: int) -> timedelta:
    if factor == 1 or not first or first >= cap:
        return first
    # In logarithms, as the plain power overflows after a thousand attempts.
    return cap if times * math.log(factor) >= math.log(cap / first) else first * factor**times


def advance(task: Task, entry: TaskStatus, seen: Observation, now: datetime, halt: Stop | None) -> Step | Ended:
    """Returns the next step of an open attempt, or how it ended. `halt` stops it from outside."""
    stopping = entry.stopping
    if halt and (stopping is None or stopping.reason == Reason.DISRUPTED):
        stopping = halt
    wake_at = None
    match seen:
        case Ended():
            return _as_stopped(seen, entry)
        case NotCreated() if stopping:
            return Ended(Outcome.FAILED, stopping.reason, stopping.message)
        case NotCreated():
            due = seen.retry_at is None or seen.retry_at <= now
            waiting = changed(entry, reason=seen.reason, message=clipped(seen.message), waits_for=seen.awaited)
            return Step(waiting, create=due, wake_at=None if due else seen.retry_at)
        case Vanished():
            return _vanished(entry, seen, stopping, now)
        case Stopping():
            stopping = stopping or Stop(reason=Reason.DISRUPTED, message=seen.message[:300], since=now)
            entry = changed(entry, pod_uid=seen.uid, node=seen.node, stopping=stopping)
            return Step(changed(entry, reason=seen.reason, message=clipped(seen.message)))
        case Starting():
            entry = changed(
                entry,
                pod_uid=seen.uid,
                node=seen.node,
                reason=seen.reason,
                message=clipped(seen.message),
                waits_for=seen.awaited,
            )
            wake_at = after(seen.created_at, task.start_timeout)
            late = Reason.START_TIMEOUT, f"did not start within {format_duration(task.start_timeout)}: {seen.message}"
        case Running():
            entry = changed(entry, phase=Phase.RUNNING, pod_uid=seen.uid, node=seen.node, started_at=seen.started_at)
            entry = changed(entry, reason=None, message=None, waits_for=None)
            # The runner of a sensor that stays in its pod times each check itself.
            wake_at = (
                after(seen.started_at, task.timeout + timedelta(seconds=entry.checks_for)) if task.timeout else None
            )
            late = Reason.TIMEOUT, overdue(task)
    if stopping is None and wake_at and wake_at <= now:
        stopping = Stop(reason=late[0], message=clipped(late[1]) or "", since=now)
    if stopping:
        return Step(changed(entry, stopping=stopping, reason=Reason.STOPPING, message=stopping.message), stop=True)
    return Step(entry, wake_at=wake_at)


def overdue(task: Task) -> str:
    return f"ran for longer than its timeout of {format_duration(task.timeout or timedelta())}"


def after(start: datetime, limit: timedelta) -> datetime:
    """Returns when a limit strikes. Kubernetes rounds its times down to a second, and it must never strike early."""
    return start + limit + timedelta(seconds=0 if start.microsecond else 1)


def _vanished(entry: TaskStatus, seen: Vanished, stopping: Stop | None, now: datetime) -> Step | Ended:
    message = f"the pod {entry.pod} was removed before its outcome was recorded"
    if entry.reason != Reason.POD_VANISHED or stopping is None:
        stopping = (stopping or Stop(reason=Reason.DISRUPTED, message=message, since=now)).model_copy(
            update={"since": now}
        )
    safe_at = stopping.since + _VANISHED_GRACE
    if seen.node_responds and safe_at <= now:
        return _as_stopped(Ended(Outcome.INTERRUPTED, Reason.POD_LOST, message), entry)
    wait = "its process to stop" if seen.node_responds else f"the node {entry.node}, which does not respond"
    entry = changed(entry, stopping=stopping, reason=Reason.POD_VANISHED, message=f"{message}; waiting for {wait}")
    return Step(entry, wake_at=safe_at if safe_at > now else None)


def _as_stopped(ended: Ended, entry: TaskStatus) -> Ended:
    """Makes an attempt that was told to stop end for that reason, whatever its exit code."""
    if ended.outcome is Outcome.NEVER_RAN and entry.phase is Phase.RUNNING:
        ended = replace(ended, outcome=Outcome.INTERRUPTED)
    stop = entry.stopping
    if stop is None or ended.vouched:
        return ended
    if stop.reason != Reason.DISRUPTED:
        return replace(
            ended, outcome=Outcome.FAILED, reason=stop.reason, message=stop.message, output=None, final=False, lack=None
        )
    if ended.outcome in (Outcome.SUCCEEDED, Outcome.SKIPPED):
        return replace(ended, outcome=Outcome.INTERRUPTED, reason=Reason.INTERRUPTED, message=stop.message, output=None)
    return ended


def closed(entry: TaskStatus, ended: Ended, now: datetime) -> TaskStatus:
    return TaskStatus(
        phase={Outcome.SUCCEEDED: Phase.SUCCEEDED, Outcome.SKIPPED: Phase.SKIPPED}.get(ended.outcome, Phase.FAILED),
        reason=ended.reason,
        message=clipped(ended.message),
        attempt=entry.attempt,
        pod=None if ended.outcome is Outcome.INVALID else entry.pod,
        inputs=entry.inputs,
        output_bytes=entry.output_bytes if entry.for_each else 0,
        deferrals=entry.deferrals,
        opened_at=entry.opened_at,
        started_at=ended.started_at or entry.started_at,
        finished_at=ended.finished_at or now.replace(microsecond=0),
        **{field: getattr(entry, field) for field in _LASTING},
    )


def going_on(before: TaskStatus, done: TaskStatus) -> TaskStatus:
    """Makes the task wait for an attempt that takes up where the closed one began."""
    return changed(done, phase=Phase.WAITING, **{field: getattr(before, field) for field in _OF_A_TRY})


def retried(task: Task, before: TaskStatus, done: TaskStatus, outcome: Outcome, now: datetime) -> TaskStatus:
    """Makes a failed task wait for another attempt if it has one left."""
    spent = before.spent or Spent()
    if outcome is Outcome.NEVER_RAN and spent.replacements < _FREE_REPLACEMENTS:
        counter, delay = "replacements", timedelta(seconds=min(2**spent.replacements - 1, 60))
    elif outcome is Outcome.INTERRUPTED and spent.disruptions < task.disruption_retries:
        counter, delay = "disruptions", timedelta()
    elif spent.retries < task.retries:
        counter, delay = (
            "retries",
            backed_off(task.retry_delay, task.retry_backoff, task.max_retry_delay, spent.retries),
        )
    else:
        return done
    spent = spent.model_copy(update={counter: getattr(spent, counter) + 1})
    resume = before.resume if counter == "replacements" else None
    return changed(done, phase=Phase.WAITING, spent=spent, retry_at=now + delay, resume=resume)
