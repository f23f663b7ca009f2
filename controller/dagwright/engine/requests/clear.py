"""Cancel, clear and mark, with Airflow's meaning. They change the status before a plan is made from it."""

from datetime import datetime

from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import listing, suggestion
from dagwright.api.requests import Request
from dagwright.api.run import FINAL, OPEN, Phase, PipelineRunStatus, RunPhase, Stop, TaskStatus
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.orders import CANCELLED, CLEARED, cleared, obeying
from dagwright.engine.run.trigger_rules import FAILURES
from dagwright.engine.run.verdict import REOPENED, RESTORED, halted, in_phase
from dagwright.engine.task.attempts import archived, changed
from dagwright.engine.task.path import Instance
from dagwright.runner.protocol import TaskError

CLEARED_AS_FAILED = (*FAILURES, Phase.CANCELLED)

Done = tuple[PipelineRunStatus, str]


def named_task(status: PipelineRunStatus, request: Request) -> str:
    if request.task not in status.tasks:
        raise TaskError(f"the run has no task named {request.task!r}{suggestion(request.task or '', status.tasks)}")
    return str(request.task)


def check_uid(request: Request, uid: str) -> None:
    if request.run_uid != uid:
        raise TaskError("runUid must be the UID of this run")


def _stop(reason: str, words: str, request: Request, now: datetime) -> Stop:
    return Stop(reason=reason, message=f"{words}: {request.comment}" if request.comment else words, since=now)


def _stop_run(status: PipelineRunStatus, stop: Stop, now: datetime) -> PipelineRunStatus:
    if status.phase is RunPhase.RUNNING:
        return status.model_copy(update={"stopping": stop})
    tasks = {
        name: task if task.phase in FINAL else obeying(task, stop, had_begun=False)
        for name, task in status.tasks.items()
    }
    return halted(status.model_copy(update={"tasks": tasks}), stop, now)


def _downstream(definition: Definition, roots: list[str]) -> list[str]:
    reached = set(roots)
    for name in definition.graph.order:
        if not reached.isdisjoint(definition.graph.parents[name]):
            reached.add(name)
    return [name for name in definition.tasks if name in reached]


def _replaced(status: PipelineRunStatus, tasks: dict[str, TaskStatus], now: datetime) -> PipelineRunStatus:
    """A run that has ended queues again, and what a cancel or a timeout had cut short goes again too."""
    if status.finished_at or status.reason == RESTORED:
        tasks = {
            name: cleared(t, keep_items=True) for name, t in status.tasks.items() if t.phase is Phase.CANCELLED
        } | tasks
        status = status.model_copy(update={"stopping": None, "reopened": status.reopened + 1})
        status = in_phase(status, RunPhase.QUEUED, REOPENED, "waiting to go on", now)
    stays = {
        name for name, task in (status.tasks | tasks).items() if name not in tasks or task.phase is not Phase.WAITING
    }
    items = {key: item for key, item in status.items.items() if Instance("items", key).task in stays}
    return status.model_copy(update={"tasks": status.tasks | tasks, "items": items})


def tasks_to_clear(status: PipelineRunStatus, definition: Definition, request: Request) -> list[str]:
    tasks = status.tasks
    chosen = list(definition.tasks) if request.task is None else [named_task(status, request)]
    if request.downstream:
        chosen = _downstream(definition, chosen)
    if request.failed:
        chosen = [name for name in chosen if tasks[name].phase in CLEARED_AS_FAILED]
    if not chosen:
        raise TaskError("nothing has failed there")
    # These never ran, and would otherwise blame a failure that is no longer there.
    doomed = (Phase.UPSTREAM_FAILED, Phase.CANCELLED)
    return [name for name in _downstream(definition, chosen) if name in chosen or tasks[name].phase in doomed]


def _clear(status: PipelineRunStatus, definition: Definition, request: Request, now: datetime) -> Done:
    names, stop, tasks = tasks_to_clear(status, definition, request), _stop(CLEARED, "cleared", request, now), {}
    for name in names:
        task = status.tasks[name]
        # What succeeded of a forEach still holds only if its input does.
        keep_items = request.failed and not any(source in names for source in definition.reads[name])
        tasks[name] = changed(task, stopping=stop) if task.phase in OPEN else cleared(task, keep_items=keep_items)
    return _replaced(status, tasks, now), f"cleared {listing(names, 5)}"


def _mark(status: PipelineRunStatus, definition: Definition, request: Request, stop: Stop, now: datetime) -> Done:
    task = status.tasks[name := named_task(status, request)]
    tasks = {
        each: cleared(status.tasks[each])
        for each in _downstream(definition, [name])
        if status.tasks[each].phase in FAILURES
    }
    if task.phase in OPEN:
        tasks[name] = changed(task, stopping=stop)
    else:
        tasks[name] = changed(
            obeying(archived(task), stop, had_begun=True),
            chosen=task.chosen or None,
            finished_at=task.finished_at or now,
        )
    return _replaced(status, tasks, now), f"marked {name} as {request.phase}"


def operate(
    status: PipelineRunStatus, definition: Definition | None, request: Request, uid: str, now: datetime
) -> Done:
    """The new status and the answer. Raises TaskError."""
    if status.stopping and not status.finished_at:
        raise TaskError("the run is being stopped; ask again when it has ended")
    if request.action == "Cancel":
        if status.finished_at:
            raise TaskError("the run has ended already")
        return _stop_run(status, _stop(CANCELLED, "cancelled", request, now), now), "cancelled the run"
    stop = _stop(f"Marked{request.phase}", f"marked as {request.phase}", request, now)
    if status.reason == RESTORED and not status.tasks and (request.action == "Mark" or request.failed):
        raise TaskError("it was restored with no record of its tasks; delete it, or clear all of it to run it again")
    if request.action == "Mark":
        check_uid(request, uid)
        if request.task is None:
            return _stop_run(status, stop, now), f"marked the run as {request.phase}"
    if definition is None or not status.tasks:
        if request.action == "Clear" and request.task is None and (status.finished_at or status.reason == RESTORED):
            return _replaced(status, {}, now), "queued the run again"
        raise TaskError("the run has not started")
    return (
        _mark(status, definition, request, stop, now)
        if request.action == "Mark"
        else _clear(status, definition, request, now)
    )


def redefined(status: PipelineRunStatus, definition: Definition, params: Json) -> PipelineRunStatus:
    """The status under a newer definition. Raises Invalid or TaskError."""
    if running := [name for name, task in status.tasks.items() if task.phase in OPEN]:
        raise TaskError(f"the definition cannot change while {listing(running)} is running; cancel the run first")

    def carried(name: str) -> TaskStatus:
        task = status.tasks.get(name) or TaskStatus.waiting()
        chosen = task.chosen and [each for each in task.chosen if each in definition.tasks]
        return changed(task, chosen=chosen) if task.phase in FINAL else cleared(task)

    update = {
        "tasks": {name: carried(name) for name in definition.tasks},
        "items": {key: item for key, item in status.items.items() if Instance("items", key).task in definition.tasks},
        "params": compact_json(resolve_params(definition.spec.params, params)),
    }
    return status.model_copy(update=update)
