"""The kinds that wait with no pod: `waitFor`, `runPipeline` and `approval`."""

import re
from datetime import UTC, datetime, timedelta

from dagwright.api import limits, names
from dagwright.api.fields import Json, compact_json, format_duration
from dagwright.api.packing import tasks_in
from dagwright.api.problems import Invalid, suggestion
from dagwright.api.run import FINAL, Phase, TaskStatus
from dagwright.api.task import Task
from dagwright.engine.board import Board
from dagwright.engine.run.facts import Facts, Neighbour
from dagwright.engine.schedule import coverage
from dagwright.engine.schedule.dates import parse_date, shown
from dagwright.engine.schedule.run_dates import given_date
from dagwright.engine.schedule.siblings import Hold
from dagwright.engine.scopes import task_to_start
from dagwright.engine.task.attempts import changed, clipped
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.path import Instance
from dagwright.engine.task.results import finish, invalid
from dagwright.kinds.run_pipeline import RunPipeline
from dagwright.kinds.wait_for import WaitFor
from dagwright.runner.protocol import TaskError

WAITING_FOR_APPROVAL = "WaitingForApproval"
_DONE = Ended(Outcome.SUCCEEDED)


def _moment(board: Board, wait: WaitFor, status: TaskStatus) -> datetime:
    zone, interval = board.definition.zone, board.facts.status.data_interval
    if wait.time is None:
        return (status.started_at or board.now) + (wait.delay or timedelta())
    if interval and re.fullmatch(r"\d\d?:\d\d(:\d\d)?", wait.time):
        day = interval.end.astimezone(zone).date()
        days = (parse_date(f"{day + timedelta(days=n)} {wait.time}", ("waitFor", "time"), zone) for n in (0, 1))
        return next(moment for moment in days if moment >= interval.end)
    return parse_date(wait.time, ("waitFor", "time"), zone)


def _date_elsewhere(board: Board, wait: WaitFor, other: Neighbour) -> datetime:
    outline, date = other.outline, board.facts.status.logical_date or board.now
    timetable = outline.timetable if outline else None
    if wait.logical_date is not None:
        date = given_date(wait.logical_date, timetable, outline.zone if outline else UTC, ("waitFor", "logicalDate"))
    if timetable and timetable.first_tick_from(date) != date:
        raise TaskError(
            f"{wait.pipeline} ({timetable.summary}) has no run for {shown(date)}; "
            'to wait for its run of the same day, set logicalDate: "{{ ds }}"'
        )
    if outline and wait.task is not None and wait.task not in outline.tasks:
        raise TaskError(f"{wait.pipeline} has no task named {wait.task!r}{suggestion(wait.task, outline.tasks)}")
    return date


def _phase_elsewhere(other: Neighbour, date: datetime, task: str | None) -> str | None:
    for _, status in other.runs:
        if "standsUntil" in status and datetime.fromisoformat(status["logicalDate"]) == date:
            return str(tasks_in(status).get(task, {}).get("phase", "Waiting") if task else status["phase"])
    if (span := coverage.span_at(other.state, date)) is None or span.phase == "Unfinished":
        return None
    return span.phase if task is None or span.tasks is None else span.tasks.get(task, Phase.SUCCEEDED)


def _wait_for(board: Board, wait: WaitFor, status: TaskStatus) -> Ended | Hold:
    if wait.pipeline is None:
        moment = _moment(board, wait, status)
        return (
            _DONE
            if board.has_come(moment)
            else Hold("WaitingForTime", f"waiting until {shown(moment, board.definition.zone)}")
        )
    other = board.facts.world.neighbour(wait.pipeline)
    date = _date_elsewhere(board, wait, other)
    subject = (
        f"{f'{wait.task} in ' if wait.task else ''}the run of {wait.pipeline} for {shown(date, board.definition.zone)}"
    )
    phase = _phase_elsewhere(other, date, wait.task)
    if phase == Phase.SUCCEEDED:
        return _DONE
    if phase == Phase.SKIPPED:
        return Ended(Outcome.SKIPPED, "AwaitedWasSkipped", f"{subject} was skipped")
    if phase in FINAL and wait.if_failed == "Fail":
        return Ended(Outcome.FAILED, "AwaitedFailed", f"{subject} is {phase}")
    if phase is None and coverage.is_forgotten(other.state, date):
        raise TaskError(f"{subject} is older than what is remembered")
    missing = "has not run" if other.outline else f"has not run, and no valid Pipeline is named {wait.pipeline}"
    return Hold("WaitingForPipeline", f"waiting for {subject}, which {f'is {phase}' if phase else missing}")


def _run_pipeline(board: Board, instance: Instance, call: RunPipeline) -> Ended | Hold:
    run, status, world = board.facts.run, board[instance], board.facts.world
    # The name outlasts the attempt, so neither a retry nor a restart starts a second child. A clear does.
    name = status.child or f"{names.slug(call.pipeline, 52)}-{names.digest(run.uid, *instance, status.attempt)}"
    board[instance] = status = changed(status, child=name)
    if (child := world.child(name)) is None:
        if status.child_seen:
            raise TaskError(f"the run {name} was deleted")
        if run.depth >= limits.NESTED_RUNS:
            raise TaskError(f"runs that start runs can go at most {limits.NESTED_RUNS} deep")
        if not world.has_pipeline(call.pipeline):
            raise TaskError(f"there is no Pipeline named {call.pipeline!r}")
        board.spawn.append(instance)
        return Hold("WaitingForChild", f"starting {name}")
    board[instance] = changed(status, child_seen=True)
    if not call.wait or child.get("phase") == "Succeeded":
        return Ended(Outcome.SUCCEEDED, output=compact_json(name))
    if "finishedAt" in child:
        return Ended(Outcome.FAILED, "ChildFailed", f"{name} is {child['phase']}: {child.get('message')}")
    held = f": {child['message']}" if child.get("phase") == "Queued" else ""
    return Hold("WaitingForChild", f"waiting for {name}{held}")


def _look(board: Board, instance: Instance, task: Task) -> Ended | Hold:
    if task.wait_for:
        return _wait_for(board, task.wait_for, board[instance])
    if task.run_pipeline:
        return _run_pipeline(board, instance, task.run_pipeline)
    if task.approval:
        asked = task.approval.message or "waiting for approval"
        return board.facts.world.approval(instance.task) or Hold(WAITING_FOR_APPROVAL, asked)
    return _DONE


def follow_wait(board: Board, instance: Instance) -> None:
    """An attempt that has a start and no pod is a wait in progress."""
    task = board.task(instance)
    try:
        seen = _look(board, instance, board.scopes.rendered(instance, board[instance]))
    except (Invalid, TaskError) as error:
        seen = invalid(error)
    since = board[instance].started_at or board.now
    if isinstance(seen, Hold) and task.timeout and board.has_come(since + task.timeout):
        seen = Ended(Outcome.FAILED, "Timeout", f"timed out after {format_duration(task.timeout)}: {seen.message}")
    if isinstance(seen, Ended):
        finish(board, instance, seen)
    else:
        board[instance] = changed(board[instance], reason=seen.reason, message=clipped(seen.message))


def child_run(facts: Facts, instance: Instance) -> Json:
    """The run that a `runPipeline` task starts."""
    call, name = task_to_start(facts, instance).run_pipeline, str(instance.status_in(facts.status).child)
    assert call
    annotations = {
        names.PARENT: facts.run.name,
        names.PARENT_UID: facts.run.uid,
        names.DEPTH: str(facts.run.depth + 1),
    } | ({names.AWAITED: "true"} if call.wait else {})
    labels = {names.PIPELINE: names.label_value(call.pipeline), names.RUN: name, names.TRIGGER: "pipeline"}
    return {
        "apiVersion": names.API_VERSION,
        "kind": "PipelineRun",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": call.model_dump(by_alias=True, exclude_defaults=True, exclude={"wait"}),
    }
