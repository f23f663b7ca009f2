"""Turns the way an attempt ended into the next entry: its output, its decision, and whether it goes again."""

import contextlib
import json
from dataclasses import replace
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import format_duration
from dagwright.api.repeats import Sensor
from dagwright.api.run import FINAL, Phase, TaskStatus
from dagwright.api.task import Task
from dagwright.api.usage import Usage
from dagwright.engine import effort
from dagwright.engine.code.results import what_was_made
from dagwright.engine.run.draft import Draft
from dagwright.engine.status.reasons import MARKS, RESTARTS, Reason
from dagwright.engine.task import attempts, items, outputs, parts, saving, sensors, usage
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.branches import branch_choice
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.stopping import stopped
from dagwright.kinds.base import PodKind
from dagwright.runner.protocol import TaskError
from dagwright.runner.truth import check_passes, is_true


def invalid(error: Exception) -> Ended:
    return Ended(Outcome.INVALID, Reason.INVALID_TASK, str(error))


def _output(ended: Ended) -> Any:
    effort.spend(len(ended.output or "") // 30)
    value = json.loads(ended.output or "null")
    return parts.joined(value) if ended.has_parts else value


def _as_its_own(draft: Draft, instance: Instance, ended: Ended) -> Ended:
    """Notes in each part that a pod has reported whose it is. A mock's parts say so already."""
    if not (ended.has_parts and ended.output and (entry := draft[instance]).has_open_pod):
        return ended
    text, has_parts = parts.text_of(parts.as_reported(ended.output, str(instance), str(entry.pod)))
    return replace(ended, output=text, has_parts=has_parts)


def _deciding(task: Task, ended: Ended) -> Any:
    """Returns the output, for a branch, a short circuit or a sensor. What `sql` decides by lies within its rows."""
    output = _output(ended)
    if ended.has_parts and task.sql and (part := parts.first_part(output)) is not None:
        raise part.refusal("the controller cannot decide by that; select only the rows that decide")
    return output


def _checked(draft: Draft, instance: Instance, ended: Ended) -> Ended:
    """Fails the check of a sensor whose output is false."""
    task = instance.task
    reads = task.body.sensor_reads if task.sensor and isinstance(task.body, PodKind) else None
    if reads and draft[instance].has_open_pod and not check_passes(reads, _deciding(task, ended)):
        gave = parts.in_words(_output(ended)) if ended.has_parts else ended.output or "nothing"
        return replace(ended, outcome=Outcome.FAILED, message=f"the check gave {gave:.100}")
    return ended


def _results(draft: Draft, instance: Instance, ended: Ended) -> dict[str, Any]:
    if instance.is_callback:
        return {}
    if instance.is_preparation:
        return what_was_made(draft, instance, ended.output)
    if instance.is_item:
        # After a clear, a null must replace what an earlier attempt gave.
        if ended.output or ((fan := draft[instance.whole].for_each) and fan.attempts_before):
            saving.gather(draft, instance, ended.output or "null", has_parts=ended.has_parts)
        return {}
    results: dict[str, Any] = {}
    body = instance.task.body
    if instance.task.branch and isinstance(body, PodKind):
        choice = body.choice(_deciding(instance.task, ended)) if ended.branch is None else ended.branch
        results["chosen"] = branch_choice(instance.node, choice)
    elif instance.task.short_circuit and isinstance(body, PodKind):
        results["short_circuited"] = not is_true(body.answer(_deciding(instance.task, ended)))
    if instance.task.remember and ended.output:
        if ended.has_parts or len(ended.output.encode()) > limits.REMEMBERED_BYTES:
            raise TaskError(f"remember takes at most {limits.REMEMBERED_BYTES // limits.KIB} KiB of JSON, and no file")
        return results | {"output": ended.output}
    if ended.has_parts:
        results["output_in_store"] = parts.in_words(_output(ended))
    return results if ended.output is None else results | saving.keep_output(draft, ended.output)


def sensor_timed_out(task: Task, sensor: Sensor, entry: TaskStatus) -> TaskStatus:
    last = (entry.message or "").removeprefix("not yet: ")
    checks = "1 check" if entry.checks == 1 else f"{entry.checks} checks"
    message = f"gave up after {format_duration(sensor.timeout)} and {checks}; the last said: {last}"
    phase = Phase.SKIPPED if sensor.skip_on_timeout else Phase.FAILED
    ending = {
        "reason": Reason.SENSOR_TIMEOUT,
        "message": attempts.clipped(message),
        "retry_at": None,
        "waits_for": None,
    }
    return _without_decision(task, changed(entry, phase=phase, **ending))


def _next_check(draft: Draft, sensor: Sensor, before: TaskStatus, failed: TaskStatus, made: int) -> TaskStatus:
    first = before.first_check_at or failed.started_at or draft.now
    delay = sensors.wait_after(sensor, checks := before.checks + made)
    message = attempts.clipped(f"not yet: {failed.message}")
    waiting = {"phase": Phase.WAITING, "reason": Reason.NOT_YET, "message": message, "checks": checks}
    return changed(failed, first_check_at=first, retry_at=draft.now + delay, **waiting)


def _without_decision(task: Task, entry: TaskStatus) -> TaskStatus:
    """Makes a branch or a short circuit that was allowed to fail let nothing through."""
    if entry.phase is not Phase.FAILED or not task.allow_failure:
        return entry
    return changed(entry, chosen=[] if task.branch else None, short_circuited=task.short_circuit)


def _deferred(draft: Draft, instance: Instance, closed: TaskStatus, ended: Ended) -> TaskStatus:
    """Makes the task wait with no pod, and keeps what it has left for the next one."""
    before = draft[instance]
    try:
        resume = saving.save(draft, json.loads(ended.left or "null"), f"what {instance} resumes from")
    except TaskError as error:
        return changed(closed, reason=Reason.INVALID_OUTPUT, message=attempts.clipped(str(error)))
    counts = {"checks": before.checks + 1, "deferrals": before.deferrals + 1}
    return changed(attempts.going_on(before, closed), resume=resume, retry_at=draft.now + ended.retry_after, **counts)


def _with_what_it_left(draft: Draft, instance: Instance, entry: TaskStatus, left: str) -> TaskStatus:
    """Keeps the output of a task that has failed or skipped itself. Its own message matters more than any trouble."""
    with contextlib.suppress(TaskError):
        if not instance.is_item:
            return changed(entry, **saving.keep_output(draft, left))
        saving.gather(draft, instance, left, mark=outputs.LEFT)
    return entry


def _add_to_its_for_each(draft: Draft, instance: Instance, used: Usage | None, *, has_succeeded: bool) -> None:
    """An item loses its entry when it ends, so the outermost `forEach` keeps the sums."""
    whole = next((each for each in reversed(instance.ancestors) if each.is_for_each), None)
    if used and whole and (fan := draft[whole].for_each):
        name, memory = instance.node.name, draft[instance].memory
        sizes = {name: max(memory, fan.memory.get(name, 0))} if memory and has_succeeded else {}
        sums = {name: usage.together(fan.usage.get(name), used)}
        items.update(draft, whole, usage=fan.usage | sums, memory=fan.memory | sizes)


def finish(draft: Draft, instance: Instance, ended: Ended) -> None:
    """Closes the attempt."""
    task, before, results = instance.task, draft[instance], {}
    halt = draft.stop_from_outside(instance)
    # A preparation that was told to stop may be needed again by now, which does not make this a failure.
    orders = (*RESTARTS, *MARKS, *[Reason.CANCELLED] * instance.is_preparation)
    ordered = before.stopping if before.stopping and before.stopping.reason in orders else None
    used = usage.of_attempt(before, ended)
    _add_to_its_for_each(draft, instance, used, has_succeeded=ended.outcome is Outcome.SUCCEEDED)
    total = usage.together(before.usage if before.has_open_pod else None, used)
    if stop := ordered or (halt if halt and ended.reason == halt.reason else None):
        ended = replace(ended, outcome=Outcome.FAILED, reason=stop.reason, message=stop.message)
        draft[instance] = stopped(changed(attempts.closed(before, ended, draft.now), usage=total), stop)
        return
    if ended.outcome is Outcome.SUCCEEDED:
        try:
            ended = _checked(draft, instance, _as_its_own(draft, instance, ended))
            results = _results(draft, instance, ended) if ended.outcome is Outcome.SUCCEEDED else {}
        except TaskError as error:
            outcome = Outcome.INVALID if task.sensor else Outcome.FAILED
            ended = replace(ended, outcome=outcome, reason=Reason.INVALID_OUTPUT, message=str(error))
    entry = changed(attempts.closed(before, ended, draft.now), usage=total, **results)
    if ended.outcome is Outcome.DEFERRED:
        draft[instance] = _deferred(draft, instance, entry, ended)
        return
    if task.on_out_of_memory and used and ended.reason == Reason.OUT_OF_MEMORY:
        entry = usage.with_more_memory(task, before, entry, used, draft.now)
    # A pod that has checked for a while may have an old Secret, so only a fresh one's failure is final.
    is_final = ended.final and ended.checks == 1
    if entry.phase is Phase.FAILED and ended.outcome is not Outcome.INVALID and not is_final:
        if task.sensor:
            entry = _next_check(draft, task.sensor, before, entry, ended.checks)
        else:
            entry = attempts.retried(task, before, entry, ended.outcome, draft.now)
        if entry.retry_at:
            entry = changed(entry, retry_at=max(entry.retry_at, draft.now + ended.retry_after))
    if ended.left and entry.phase in FINAL and not instance.is_outside_graph:
        entry = _with_what_it_left(draft, instance, entry, ended.left)
    draft[instance] = _without_decision(task, entry)


def withdraw(draft: Draft, instance: Instance) -> None:
    """Closes an attempt that has handed nothing over yet, as an output that it reads is no longer the same."""
    before = draft[instance]
    ended = Ended(Outcome.INVALID, Reason.INPUT_CHANGED, "an output that it reads was cleared before it had begun")
    draft[instance] = changed(attempts.going_on(before, attempts.closed(before, ended, draft.now)), child=None)
