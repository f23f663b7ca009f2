"""Callbacks and lateness. A callback's entry is written with the change that fires it, so it fires exactly once."""

from dagwright.api.fields import format_duration
from dagwright.api.run import FINAL, About, Phase, PipelineRunStatus, RunPhase, TaskStatus
from dagwright.engine.agenda import WAITING_FOR_SLOT
from dagwright.engine.board import Board
from dagwright.engine.orders import MARKS
from dagwright.engine.progress import move_waiting
from dagwright.engine.run.slots import open_attempt
from dagwright.engine.status.diff import changed_entries, retried_attempt
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.path import Instance, has_pod

_AT_ONCE = 8
_SETTLED_KEPT = 100
_ERROR_CHARACTERS = 500


def _fire(board: Board, event: str, owner: str, about: About, number: int) -> None:
    """`owner` is the task whose callback it is, or empty for the Pipeline's. `number` tells firings apart."""
    instance = Instance.of_callback(event, number, owner)
    if (owner, event) in board.definition.callbacks and instance.key not in board.entries["callbacks"]:
        about = about.model_copy(update={"error": about.error[:_ERROR_CHARACTERS]})
        mocked = "*" in board.facts.mocks
        board[instance] = TaskStatus(phase=Phase.SUCCEEDED if mocked else Phase.WAITING, about=about)


def _fire_for_task(board: Board, event: str, about: About) -> None:
    """The Pipeline's `retry` and `late` stand in for a task that has none."""
    if (about.task, event) in board.definition.callbacks or event in ("success", "failure"):
        _fire(board, event, about.task, about, about.attempt)
    else:
        _fire(board, event, "", about, (board.definition.places[about.task] + 1) * 1000 + min(about.attempt, 999))


def note_lateness(board: Board) -> None:
    """Counted from the run's creation, so that time spent queued or blocked counts."""
    status, created_at = board.facts.status, board.facts.run.created_at
    if (after := board.definition.spec.late_after) and not status.late and board.has_come(created_at + after):
        board.updates["late"] = True
        _fire(
            board, "late", "", About(error=f"the run has not ended after {format_duration(after)}: {status.message}"), 0
        )
    for name, after in board.definition.late_after.items():
        task = board.tasks.get(name) or TaskStatus(phase=Phase.WAITING, message=status.message)
        if task.phase not in FINAL and name not in status.late_tasks and board.has_come(created_at + after):
            board.updates["late_tasks"] = [*board.updates.get("late_tasks", status.late_tasks), name]
            error = f"{name} has not ended after {format_duration(after)}: {task.message or 'it is running'}"
            _fire_for_task(board, "late", About(task=name, attempt=task.attempt, error=error))


def fire_for_changes(board: Board, new: PipelineRunStatus) -> None:
    if not board.definition.callbacks:
        return
    for instance, before, after in changed_entries(board.facts.status, new):
        if after.reason in MARKS:
            continue
        if instance.group != "callbacks" and (failed := retried_attempt(before, after)):
            _fire_for_task(
                board, "retry", About(task=instance.task, attempt=failed.attempt, error=failed.message or "")
            )
        elif (
            instance.group == "tasks" and before.phase != after.phase and after.phase in (Phase.SUCCEEDED, Phase.FAILED)
        ):
            about = About(task=instance.task, attempt=after.attempt, error=after.message or "")
            _fire_for_task(board, "success" if after.phase is Phase.SUCCEEDED else "failure", about)
    if new.phase is not board.facts.status.phase and new.phase in (RunPhase.SUCCEEDED, RunPhase.FAILED):
        failed_tasks = (
            name
            for name, task in board.definition.tasks.items()
            if new.tasks[name].phase is Phase.FAILED and not task.allow_failure
        )
        name = next(failed_tasks, "") if new.phase is RunPhase.FAILED else ""
        error = str(new.message) if new.phase is RunPhase.FAILED else ""
        about = About(task=name, attempt=new.tasks[name].attempt if name else 0, error=error)
        _fire(board, "success" if new.phase is RunPhase.SUCCEEDED else "failure", "", about, new.reopened)


def run_callbacks(board: Board) -> None:
    """They have slots of their own, so that an alert never waits behind the tasks that it is about."""
    entries = board.entries["callbacks"]
    for key in [key for key, entry in entries.items() if entry.phase is Phase.WAITING]:
        move_waiting(board, Instance("callbacks", key))
    free = _AT_ONCE - sum(map(has_pod, entries.values()))
    for place, instance in enumerate(board.due):
        if place < free:
            open_attempt(board, instance)
        elif not board[instance].attempt:
            board[instance] = changed(board[instance], reason=WAITING_FOR_SLOT, message="other callbacks go first")
    board.due = []
    settled = sorted(
        (entry.phase is not Phase.SUCCEEDED, key) for key, entry in entries.items() if entry.phase in FINAL
    )
    for _, key in settled[:-_SETTLED_KEPT]:
        del entries[key]
