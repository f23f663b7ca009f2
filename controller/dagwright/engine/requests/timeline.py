"""Records who has triggered a run, and who has asked what of it."""

from datetime import datetime

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.requests import Act, Request
from dagwright.api.run import PipelineRunStatus

_ANSWER_CHARACTERS = 300


def signed(words: str, by: str | None, comment: str | None) -> str:
    """Adds who did something, and why."""
    return words + f" by {by}" * bool(by) + f": {comment}" * bool(comment)


def with_trigger(status: PipelineRunStatus, run: Json) -> PipelineRunStatus:
    """Takes the name from a run that is seen for the first time, which is when the admission policy vouches for it."""
    by, comment = map(run["spec"].get, ("by", "comment"))
    if status.timeline or not (by or comment):
        return status
    act = Act(action="Trigger", at=run["metadata"]["creationTimestamp"], by=by, comment=comment)
    return status.model_copy(update={"timeline": [act]})


def _worth(act: Act) -> int:
    if (act.answer or "").startswith("refused"):
        return 0
    return {"Trigger": 3, "Approve": 2, "Reject": 2}.get(act.action, 1)


def with_answer(status: PipelineRunStatus, request: Request, answer: str, now: datetime) -> PipelineRunStatus:
    """In a full timeline, the oldest refusal makes room, or else the oldest entry that is no approval."""
    act = Act(
        action=request.action,
        at=now,
        id=request.id,
        by=request.by,
        comment=request.comment,
        answer=answer[:_ANSWER_CHARACTERS],
        latest=request.latest and not answer.startswith("refused"),
    )
    earlier = list(status.timeline)
    if len(earlier) >= limits.TIMELINE:
        earlier.remove(min(earlier, key=_worth))
    return status.model_copy(update={"timeline": [*earlier, act]})
