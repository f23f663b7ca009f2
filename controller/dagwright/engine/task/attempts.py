"""The life of one attempt: from an observation to the task's next status."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import format_duration
from dagwright.api.run import Attempt, Phase, Spent, Stop, TaskStatus
from dagwright.api.task import Task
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
_DISRUPTION = "Disrupted"
# What outlasts an attempt.
_LASTING = ("history", "child", "child_seen", "about", "item_attempts")


@dataclass(frozen=True)
class Step:
    status: TaskStatus
    create: bool = False
    stop: bool = False
    wake_at: datetime | None = None


def clipped(message: str | None) -> str | None:
    if message is None:
        return None
    line = " ".join(message[: 4 * limits.MESSAGE_CHARACTERS].split())
    return line if len(line) <= limits.MESSAGE_CHARACTERS else line[: limits.MESSAGE_CHARACTERS - 3] + "..."


def changed(status: TaskStatus, **fields: Any) -> TaskStatus:
    """The same object if nothing differs, which keeps comparing large runs cheap."""
    same = all(getattr(status, field) == value for field, value in fields.items())
    return status if same else status.model_copy(update=fields)


def archived(status: TaskStatus, *, keep_history: bool = True) -> TaskStatus:
    """With the latest attempt in the history, so that the reason and message are free to say something else."""
    if not keep_history or not status.finished_at or any(old.attempt == status.attempt for old in status.history):
        return status
    return changed(status, history=[*status.history, Attempt.model_validate(status, from_attributes=True)][-HISTORY:])


def opened(status: TaskStatus, pod: str | None, *, keep_history: bool = True) -> TaskStatus:
    fresh, status = NotCreated(), archived(status, keep_history=keep_history)
    lasting = {field: getattr(status, field) for field in (*_LASTING, "spent", "first_check_at", "checks")}
    return TaskStatus(
        phase=Phase.PENDING, reason=fresh.reason, message=fresh.message, attempt=status.attempt + 1, pod=pod, **lasting
    )


def backed_off(first: timedelta, factor: float, cap: timedelta, times: int) -> timedelta:
    if factor == 1 or not first or first >= cap:
        return first
    # In logarithms, as the plain power overflows after a thousand attempts.
    return cap if times * math.log(factor) >= math.log(cap / first) else first * factor**times


def advance(task: Task, status: TaskStatus, seen: Observation, now: datetime, halt: Stop | None) -> Step | Ended:
    """The next step of an open attempt, or how it ended. `halt` says that the whole run is being stopped."""
    stopping = status.stopping
    if halt and (stopping is None or stopping.reason == _DISRUPTION):
        stopping = halt
    wake_at = None
    match seen:
        case Ended():
            return _as_stopped(seen, status)
        case NotCreated() if stopping:
            return Ended(Outcome.FAILED, stopping.reason, stopping.message)
        case NotCreated():
            due = seen.retry_at is None or seen.retry_at <= now
            waiting = changed(status, reason=seen.reason, message=clipped(seen.message))
            return Step(waiting, create=due, wake_at=None if due else seen.retry_at)
        case Vanished():
            return _vanished(status, seen, stopping, now)
        case Stopping():
            stopping = stopping or Stop(reason=_DISRUPTION, message=seen.message[:300], since=now)
            status = changed(status, pod_uid=seen.uid, node=seen.node, stopping=stopping)
            return Step(changed(status, reason=seen.reason, message=clipped(seen.message)))
        case Starting():
            status = changed(
                status, pod_uid=seen.uid, node=seen.node, reason=seen.reason, message=clipped(seen.message)
            )
            wake_at = _after(seen.created_at, task.start_timeout)
            late = "StartTimeout", f"did not start within {format_duration(task.start_timeout)}: {seen.message}"
        case Running():
            status = changed(status, phase=Phase.RUNNING, pod_uid=seen.uid, node=seen.node, started_at=seen.started_at)
            status = changed(status, reason=None, message=None)
            wake_at = _after(seen.started_at, task.timeout) if task.timeout else None
            late = "Timeout", f"ran for longer than its timeout of {format_duration(task.timeout or timedelta())}"
    if stopping is None and wake_at and wake_at <= now:
        stopping = Stop(reason=late[0], message=clipped(late[1]) or "", since=now)
    if stopping:
        return Step(changed(status, stopping=stopping, reason="Stopping", message=stopping.message), stop=True)
    return Step(status, wake_at=wake_at)


def _after(start: datetime, limit: timedelta) -> datetime:
    # Kubernetes rounds its times down to a second, and a limit must never strike early.
    return start + limit + timedelta(seconds=0 if start.microsecond else 1)


def _vanished(status: TaskStatus, seen: Vanished, stopping: Stop | None, now: datetime) -> Step | Ended:
    message = f"the pod {status.pod} was removed before its outcome was recorded"
    if status.reason != "PodVanished" or stopping is None:
        stopping = (stopping or Stop(reason=_DISRUPTION, message=message, since=now)).model_copy(update={"since": now})
    safe_at = stopping.since + _VANISHED_GRACE
    if seen.node_responds and safe_at <= now:
        return _as_stopped(Ended(Outcome.INTERRUPTED, "PodLost", message), status)
    wait = "its process to stop" if seen.node_responds else f"the node {status.node}, which does not respond"
    status = changed(status, stopping=stopping, reason="PodVanished", message=f"{message}; waiting for {wait}")
    return Step(status, wake_at=safe_at if safe_at > now else None)


def _as_stopped(ended: Ended, status: TaskStatus) -> Ended:
    """An attempt that was told to stop ends for that reason, whatever its exit code."""
    if ended.outcome is Outcome.NEVER_RAN and status.phase is Phase.RUNNING:
        ended = replace(ended, outcome=Outcome.INTERRUPTED)
    stop = status.stopping
    if stop is None or ended.vouched:
        return ended
    if stop.reason != _DISRUPTION:
        return replace(ended, outcome=Outcome.FAILED, reason=stop.reason, message=stop.message, output=None)
    if ended.outcome in (Outcome.SUCCEEDED, Outcome.SKIPPED):
        return replace(ended, outcome=Outcome.INTERRUPTED, reason="Interrupted", message=stop.message, output=None)
    return ended


def closed(status: TaskStatus, ended: Ended, now: datetime) -> TaskStatus:
    return TaskStatus(
        phase={Outcome.SUCCEEDED: Phase.SUCCEEDED, Outcome.SKIPPED: Phase.SKIPPED}.get(ended.outcome, Phase.FAILED),
        reason=ended.reason,
        message=clipped(ended.message),
        attempt=status.attempt,
        pod=None if ended.outcome is Outcome.INVALID else status.pod,
        opened_at=status.opened_at,
        started_at=ended.started_at or status.started_at,
        finished_at=ended.finished_at or now.replace(microsecond=0),
        **{field: getattr(status, field) for field in _LASTING},
    )


def retried(task: Task, before: TaskStatus, done: TaskStatus, outcome: Outcome, now: datetime) -> TaskStatus:
    """A failed task, made to wait for another attempt if it has one left."""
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
    return changed(done, phase=Phase.WAITING, spent=spent, retry_at=now + delay)
