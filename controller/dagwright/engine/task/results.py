"""From the way an attempt ended to the task's next status: its output, its decision, and whether it goes again."""

import json
from dataclasses import replace
from datetime import timedelta
from typing import Any

from dagwright.api.fields import format_duration
from dagwright.api.repeats import Sensor
from dagwright.api.run import Phase, TaskStatus
from dagwright.api.task import Task
from dagwright.engine.board import Board
from dagwright.engine.orders import CLEARED, MARKS, obeying
from dagwright.engine.task import attempts
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.outputs import branch_choice
from dagwright.engine.task.path import Instance
from dagwright.engine.templating.text import is_true
from dagwright.runner.protocol import TaskError

NOT_YET = "NotYet"
SENSOR_TIMEOUT = "SensorTimeout"
# Without it, a sensor with no interval would start pods as fast as it could.
_SHORTEST_INTERVAL = timedelta(seconds=1)


def invalid(error: Exception) -> Ended:
    return Ended(Outcome.INVALID, "InvalidTask", str(error))


def _decision(board: Board, task: Task, ended: Ended) -> dict[str, Any]:
    if not (task.branch or task.short_circuit):
        return {}
    output = json.loads(ended.output or "null")
    if task.branch:
        return {"chosen": branch_choice(board.definition, task.name, output if ended.branch is None else ended.branch)}
    return {"short_circuited": not is_true(output)}


def _results(board: Board, instance: Instance, task: Task, ended: Ended) -> dict[str, Any]:
    if instance.group == "callbacks":
        return {}
    results = _decision(board, task, ended)
    if ended.output is None:
        return results
    if instance.group == "items":
        board.outputs.gather(instance.task, instance.position, ended.output)
        return results
    return results | board.outputs.keep(ended.output)


def _was_found(task: Task, ended: Ended) -> bool:
    """Whether a check that ran to its end found what the sensor waits for."""
    output = json.loads(ended.output or "null")
    if task.sql and output:
        return is_true(next(iter(output[0].values()), None))
    if task.python or task.sql or (task.elasticsearch and task.elasticsearch.action == "search"):
        return is_true(output)
    return True


def sensor_timed_out(sensor: Sensor, status: TaskStatus) -> TaskStatus:
    last = (status.message or "").removeprefix("not yet: ")
    message = f"gave up after {format_duration(sensor.timeout)} and {status.attempt} checks; the last said: {last}"
    phase = Phase.SKIPPED if sensor.skip_on_timeout else Phase.FAILED
    return changed(status, phase=phase, reason=SENSOR_TIMEOUT, message=attempts.clipped(message), retry_at=None)


def _next_check(board: Board, sensor: Sensor, before: TaskStatus, failed: TaskStatus) -> TaskStatus:
    first = before.first_check_at or failed.started_at or board.now
    delay = attempts.backed_off(sensor.interval, sensor.backoff, sensor.max_interval, before.checks)
    message = attempts.clipped(f"not yet: {failed.message}")
    waiting = {"phase": Phase.WAITING, "reason": NOT_YET, "message": message, "checks": before.checks + 1}
    return changed(failed, first_check_at=first, retry_at=board.now + max(delay, _SHORTEST_INTERVAL), **waiting)


def finish(board: Board, instance: Instance, ended: Ended) -> None:
    task, before, results = board.task(instance), board[instance], {}
    halt = board.halt_for(instance)
    ordered = before.stopping if before.stopping and before.stopping.reason in (CLEARED, *MARKS) else None
    if stop := ordered or (halt if halt and ended.reason == halt.reason else None):
        stopped = replace(ended, outcome=Outcome.FAILED, reason=stop.reason, message=stop.message)
        board[instance] = obeying(attempts.closed(before, stopped, board.now), stop, had_begun=True)
        return
    if ended.outcome is Outcome.SUCCEEDED and task.sensor and before.attempt and not _was_found(task, ended):
        ended = replace(ended, outcome=Outcome.FAILED, message=f"the check gave {ended.output or 'nothing':.100}")
    if ended.outcome is Outcome.SUCCEEDED:
        try:
            results = _results(board, instance, task, ended)
        except TaskError as error:
            outcome = Outcome.INVALID if task.sensor else Outcome.FAILED
            ended = replace(ended, outcome=outcome, reason="InvalidOutput", message=str(error))
    status = changed(attempts.closed(before, ended, board.now), **results)
    if status.phase is Phase.FAILED and ended.outcome is not Outcome.INVALID:
        if task.sensor:
            status = _next_check(board, task.sensor, before, status)
        else:
            status = attempts.retried(task, before, status, ended.outcome, board.now)
    board[instance] = without_decision(task, status)


def without_decision(task: Task, status: TaskStatus) -> TaskStatus:
    """A branch or check that was allowed to fail has cleared nothing to run."""
    if status.phase is not Phase.FAILED or not task.allow_failure:
        return status
    return changed(status, chosen=[] if task.branch else None, short_circuited=task.short_circuit)
