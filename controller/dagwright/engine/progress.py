"""Moving on one task, item or callback that the graph has let through."""

from dagwright.api.run import Phase, Stop
from dagwright.engine.board import Board
from dagwright.engine.orders import obeying
from dagwright.engine.task import attempts
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.observations import Ended, Observation
from dagwright.engine.task.path import Instance, has_pod
from dagwright.engine.task.results import SENSOR_TIMEOUT, finish, sensor_timed_out, without_decision
from dagwright.engine.task.waits import follow_wait


def follow_attempt(board: Board, instance: Instance, seen: Observation) -> None:
    task, status, halt = board.task(instance), board[instance], board.halt_for(instance)
    if not has_pod(status):
        if isinstance(seen, Ended) and status.phase is Phase.WAITING:
            finish(board, instance, seen)
        return
    if (
        not halt
        and task.sensor
        and status.first_check_at
        and board.has_come(status.first_check_at + task.sensor.timeout)
    ):
        halt = Stop(reason=SENSOR_TIMEOUT, message="it was still running", since=board.now)
    step = attempts.advance(task, status, seen, board.now, halt)
    if isinstance(step, Ended):
        finish(board, instance, step)
        return
    board[instance] = step.status
    board.create += [instance] * step.create
    board.stop += [instance] * step.stop
    if step.wake_at:
        board.has_come(step.wake_at)


def move_waiting(board: Board, instance: Instance) -> None:
    """Ends it, leaves it waiting, or adds it to what is due a pod."""
    task, status = board.task(instance), board[instance]
    if halt := board.halt_for(instance):
        board[instance] = obeying(status, halt, had_begun=status.attempt > 0 and not status.cleared)
    elif task.sensor and status.first_check_at and board.has_come(status.first_check_at + task.sensor.timeout):
        board[instance] = without_decision(task, sensor_timed_out(task.sensor, status))
    elif status.retry_at and not board.has_come(status.retry_at):
        return
    elif task.has_pod:
        board.due.append(instance)
    else:
        if status.retry_at or not status.started_at:
            board[instance] = changed(attempts.opened(status, None), phase=Phase.WAITING, started_at=board.now)
        follow_wait(board, instance)
        if retry_at := board[instance].retry_at:
            board.wake_at = min(retry_at, board.wake_at or retry_at)
