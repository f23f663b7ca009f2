"""Answers the requests in a run's spec. Each id is answered once, so applying it again replays nothing."""

from dataclasses import replace
from datetime import datetime

from dagwright.api import limits
from dagwright.api.problems import Invalid, parse
from dagwright.api.requests import Request
from dagwright.api.run import PipelineRunStatus, RunPhase, Stop
from dagwright.engine.code.clearing import forgotten, without_failures
from dagwright.engine.definition.revision import Revision
from dagwright.engine.requests import actions, timeline
from dagwright.engine.requests.effects import digest_of
from dagwright.engine.requests.latest import redefined
from dagwright.engine.requests.listing import unanswered
from dagwright.engine.run import admission, callbacks, workspace
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.facts import Decision, Facts
from dagwright.engine.run.table import Table
from dagwright.engine.run.verdict import halted
from dagwright.engine.status.phases import in_phase
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.runner.protocol import TaskError

_ANSWER_CHARACTERS = 500
CHANGED = "the run has changed since the preview"


def _stop(reason: str, words: str, request: Request, now: datetime) -> Stop:
    return Stop(reason=reason, message=timeline.signed(words, request.by, request.comment), since=now)


def _is_over(status: PipelineRunStatus) -> bool:
    return status.finished_at is not None or status.reason == Reason.RESTORED


def _queued_again(status: PipelineRunStatus, now: datetime) -> PipelineRunStatus:
    status = status.model_copy(update={"stopping": None, "waiting_since": None, "reopened": status.reopened + 1})
    return in_phase(status, RunPhase.QUEUED, Reason.REOPENED, "waiting to go on", now)


def _stop_run(status: PipelineRunStatus, stop: Stop, now: datetime) -> Decision:
    """The decisions that follow stop its tasks. A run that has ended or is held only changes its phase."""
    if _is_over(status):
        return Decision(halted(status, stop, now))
    return Decision(status.model_copy(update={"stopping": stop}))


def _check(facts: Facts, request: Request) -> None:
    status = facts.status
    if request.action in ("Mark", "Approve", "Reject") and request.run_uid != facts.run.uid:
        raise TaskError("runUid must be the UID of this run")
    if request.action != "Cancel" and len(status.requests) >= limits.ANSWERS:
        raise TaskError(f"the run has answered {limits.ANSWERS:,} requests, and can only be cancelled")
    if status.stopping and not status.finished_at and (request.task is None or request.action == "Clear"):
        raise TaskError("the run is being stopped; ask again when it has ended. To stop a teardown, mark it")
    if request.action == "Cancel" and status.finished_at:
        raise TaskError("the run has ended already")
    if status.reason == Reason.RESTORED and not status.tasks and (request.action == "Mark" or request.failed):
        raise TaskError("it was restored with no record of its tasks; delete it, or clear all of it to run it again")
    if request.action in ("Approve", "Reject") and (request.task is None or not status.tasks):
        raise TaskError("no task of the run is waiting for approval" if request.task else "say which task to answer")


def _draft(facts: Facts, request: Request, now: datetime) -> Draft:
    """Each request works on a table of its own, so one that is refused halfway leaves no trace."""
    revision = facts.revision if isinstance(facts.revision, Revision) else None
    facts = replace(facts, status=without_failures(facts.status))
    if request.latest:
        if isinstance(pinned := admission.latest(facts), Hold):
            raise TaskError(pinned.message)
        status = redefined(facts.status, facts.definition, pinned, facts.body["spec"].get("params", {}))
        facts, revision = replace(facts, status=forgotten(status, now)), pinned.revision
    if revision is None:
        raise TaskError("the pinned definition is gone; clear with latest")
    return Draft(facts, revision, Table(revision.definition, facts.status), now)


def _carry_out(facts: Facts, request: Request, now: datetime) -> tuple[Decision, str]:
    """Raises Invalid or TaskError."""
    _check(facts, request)
    status, marked = facts.status, _stop(f"Marked{request.phase}", f"marked as {request.phase}", request, now)
    if request.action == "Cancel":
        return _stop_run(status, _stop(Reason.CANCELLED, "cancelled", request, now), now), "cancelled the run"
    if request.action == "Mark" and request.task is None:
        is_producer = facts.definition and facts.definition.produces
        note = "; to change what its datasets cover, mark the tasks that produce them" * bool(is_producer)
        return _stop_run(status, marked, now), f"marked the run as {request.phase}{note}"
    if not status.tasks:
        if request.task is None and _is_over(status):
            return Decision(_queued_again(status, now)), "queued the run again"
        raise TaskError("the run has not started")
    draft = _draft(facts, request, now)
    if request.action == "Clear":
        answer = actions.clear(draft, request, _stop(Reason.CLEARED, "cleared", request, now))
    else:
        answer = actions.mark(draft, request, marked) if request.action == "Mark" else actions.approve(draft, request)
    answer += workspace.replace_if_changed(draft, facts.definition)
    workspace.renew_if_needed(draft, facts.definition)
    callbacks.fire_for_changes(draft)
    status = _queued_again(draft.result(), now) if status.finished_at else draft.result()
    return Decision(status, draft.revision, draft.store), answer


def _answer(facts: Facts, key: str, written: object, now: datetime) -> Decision:
    request = None
    try:
        decision, answer = _carry_out(facts, request := parse(Request, written, at=()), now)
        if request.previewed and request.previewed != digest_of(facts.status, decision.status, request):
            raise TaskError(CHANGED)
    except (Invalid, TaskError) as error:
        decision, answer = Decision(facts.status), f"refused: {error}"
    # The ids of requests that have left the spec are remembered, but their answers only in short.
    listed = unanswered(facts.body["spec"], ())
    answers = {each: text if each in listed else text.partition(" ")[0] for each, text in facts.status.requests.items()}
    status = decision.status.model_copy(update={"requests": answers | {key: answer[:_ANSWER_CHARACTERS]}})
    status = timeline.with_answer(status, request, answer, now) if request else status
    # Run slots are counted from what is recorded, which has to show a reopened run before it can be given one.
    is_reopened = status.reopened != facts.status.reopened
    return replace(decision, status=status, wake_at=now, is_partial=not is_reopened)


def answer_requests(facts: Facts, now: datetime) -> Decision | None:
    """Answers the first request that has no answer yet, if there is one."""
    if not (pending := unanswered(facts.body["spec"], facts.status.requests)):
        return None
    key, written = next(iter(pending.items()))
    version = facts.status, key, facts.latest, facts.refused
    return facts.cache.value("answer", version, lambda: _answer(facts, key, written, now), keep=False)
