"""The next steps of a run, from what is known about it."""

from datetime import datetime

from dagwright.api.fields import format_duration
from dagwright.api.problems import Invalid
from dagwright.api.run import FINAL, Phase, RunPhase, Stop, TaskStatus, Trigger
from dagwright.engine.board import Board
from dagwright.engine.orders import on_record
from dagwright.engine.progress import follow_attempt, move_waiting
from dagwright.engine.requests.answers import answer_approvals
from dagwright.engine.run import callbacks
from dagwright.engine.run.facts import Facts, Plan
from dagwright.engine.run.readiness import Readiness
from dagwright.engine.run.slots import SLOT_WAITS, start_due
from dagwright.engine.run.verdict import summarised
from dagwright.engine.schedule.siblings import WAITING_FOR_PAST
from dagwright.engine.scopes import is_defined
from dagwright.engine.task.attempts import changed, clipped
from dagwright.engine.task.for_each import FanOut, expand, items_by_task
from dagwright.engine.task.path import Group, Instance
from dagwright.engine.task.results import finish, invalid
from dagwright.engine.templating.rendering import condition_holds
from dagwright.runner.protocol import TaskError


def plan(facts: Facts, now: datetime) -> Plan:
    """A run that is queued or has ended is planned only for its callbacks."""
    board, running = Board(facts, now), facts.status.phase is RunPhase.RUNNING
    _drop_undefined_callbacks(board)
    if running:
        board.halt = facts.status.stopping or facts.halt or _run_timeout(board)
    _follow_attempts(board, ("tasks", "items"))
    answer_approvals(board)
    if running:
        _walk_graph(board)
        start_due(board)
    status = summarised(board.status, facts.definition, board.tasks, board.halt, now) if running else board.status
    if status.finished_at:
        board.wake_at = None
    elif not status.reopened:
        callbacks.note_lateness(board)
    _follow_attempts(board, ("callbacks",))
    callbacks.fire_for_changes(board, status)
    callbacks.run_callbacks(board)
    status = status.model_copy(update=board.updates | {"callbacks": board.entries["callbacks"]})
    return Plan(board.outputs.to_store, status, board.create, board.spawn, board.stop, board.wants, board.wake_at)


def _follow_attempts(board: Board, groups: tuple[Group, ...]) -> None:
    for instance, seen in board.facts.observations.items():
        if instance.group in groups and is_defined(board.definition, instance):
            follow_attempt(board, instance, seen)


def _drop_undefined_callbacks(board: Board) -> None:
    """A run that was late while it queued can start with a newer definition than its callback had."""
    for key, entry in list(board.entries["callbacks"].items()):
        if entry.phase not in FINAL and not is_defined(board.definition, instance := Instance("callbacks", key)):
            board[instance] = changed(entry, phase=Phase.CANCELLED, reason="Removed", message="it is no longer defined")


def _run_timeout(board: Board) -> Stop | None:
    timeout, started_at = board.definition.spec.timeout, board.facts.status.started_at
    if timeout and started_at and board.has_come(started_at + timeout):
        message = f"the run took longer than its timeout of {format_duration(timeout)}"
        return Stop(reason="RunTimeout", message=message, since=board.now)
    return None


def _walk_graph(board: Board) -> None:
    """Parents first, so that one pass settles everything that needs no pod."""
    readiness, items = Readiness(board.definition, board.tasks), items_by_task(board)
    for name in board.tasks.walk(everything=board.halt is not None):
        status, task = board.tasks[name], Instance.of_task(name)
        is_through = (status.attempt and not status.cleared) or status.reason in SLOT_WAITS or board.halt
        if not is_through and not _let_through(board, task, readiness):
            continue
        if board.tasks[name].for_each and board.tasks[name].phase is Phase.RUNNING:
            FanOut(board, name, items[name]).advance()
        elif board.tasks[name].phase is Phase.WAITING:
            move_waiting(board, task)


def _let_through(board: Board, instance: Instance, readiness: Readiness) -> bool:
    """Whether the task goes on to run. If not, its status says why."""
    facts, name, task = board.facts, instance.key, board.task(instance)
    try:
        instead = readiness.obstacle(name) or _waiting_for_past(facts, name) or _skipped_by_when(board, instance)
    except (Invalid, TaskError) as error:
        finish(board, instance, invalid(error))
        return False
    if instead:
        board[instance] = on_record(board[instance], instead)
    elif name in facts.mocks:
        finish(board, instance, facts.mocks[name])
    elif task.for_each:
        expand(board, name)
        return True
    elif task.empty or task.latest_only:
        chosen: list[str] | None = None if task.empty or _is_latest(board) else []
        board[instance] = TaskStatus(phase=Phase.SUCCEEDED, finished_at=board.now.replace(microsecond=0), chosen=chosen)
    else:
        return True
    return False


def _waiting_for_past(facts: Facts, name: str) -> TaskStatus | None:
    needed = facts.definition.needs_of_past.get(name)
    if needed and (
        message := (facts.previous and facts.previous.obstacle(needed, facts.definition.zone)) or facts.hold
    ):
        return TaskStatus(phase=Phase.WAITING, reason=WAITING_FOR_PAST, message=clipped(message))
    return None


def _skipped_by_when(board: Board, instance: Instance) -> TaskStatus | None:
    when = board.task(instance).when
    if when is None or condition_holds(when, board.scopes.of(instance, board[instance])):
        return None
    return TaskStatus(phase=Phase.SKIPPED, reason="WhenFalse", message=clipped(f"{when:.200} is false"))


def _is_latest(board: Board) -> bool:
    status, timetable = board.facts.status, board.definition.timetable
    if status.trigger not in (Trigger.SCHEDULE, Trigger.BACKFILL) or timetable is None or status.data_interval is None:
        return True
    return timetable.ticks.after(status.data_interval.end) > board.now
