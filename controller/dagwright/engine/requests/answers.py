"""The requests in a run's spec, and approvals. Each id is answered once, so applying it again replays nothing."""

from collections.abc import Container, Sequence

from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, parse
from dagwright.api.requests import Request
from dagwright.api.run import PipelineRunStatus
from dagwright.engine.board import Board
from dagwright.engine.requests.clear import check_uid, named_task
from dagwright.engine.task.for_each import items_by_task
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.path import Instance
from dagwright.engine.task.results import finish
from dagwright.engine.task.waits import WAITING_FOR_APPROVAL
from dagwright.runner.protocol import TaskError


def _answer_approval(board: Board, request: Request) -> str:
    check_uid(request, board.facts.run.uid)
    name, approved = named_task(board.facts.status, request), request.action == "Approve"
    asked = items_by_task(board)[name] if board.tasks[name].for_each else [Instance.of_task(name)]
    waiting = [each for each in asked if board[each].reason == WAITING_FOR_APPROVAL]
    if not waiting:
        raise TaskError(f"{name} is not waiting for approval")
    word = "approved" if approved else "rejected"
    message = f"{word}: {request.comment}" if request.comment else word
    for instance in waiting:
        finish(board, instance, Ended(Outcome.SUCCEEDED if approved else Outcome.INVALID, word.title(), message))
    return f"{word} {name}"


def answer_approvals(board: Board) -> None:
    answers = dict(board.facts.status.requests)
    for request in board.facts.requests:
        if request.id not in answers:
            try:
                answers[request.id] = _answer_approval(board, request)
            except TaskError as error:
                answers[request.id] = f"refused: {error}"
            board.updates["requests"] = answers


def answered(status: PipelineRunStatus, request: str, answer: str) -> PipelineRunStatus:
    return status.model_copy(update={"requests": status.requests | {request: answer[:500]}})


def read_requests(spec: Json, status: PipelineRunStatus) -> tuple[list[Request], PipelineRunStatus]:
    """The requests that have no answer yet. One that is not valid gets its answer here."""
    pending = []
    for key, written in unanswered(spec, status.requests).items():
        try:
            pending.append(parse(Request, written, at=()))
        except Invalid as invalid:
            status = answered(status, key, f"refused: {invalid}")
    return pending, status


def unanswered(spec: Json, answers: Container[str]) -> dict[str, Json]:
    keyed = [(written.get("id") or f"#{place}", written) for place, written in enumerate(spec.get("requests", ()))]
    return {key: written for key, written in keyed if key not in answers}


def without_plan(requests: Sequence[Request], status: PipelineRunStatus) -> PipelineRunStatus:
    """For a run that has no definition pinned."""
    refusals = {request.id: "refused: no task of the run is waiting for approval" for request in requests}
    return status.model_copy(update={"requests": status.requests | refusals})
