"""Takes a run from created to finished. The controller, `dagwright run`, previews and tests all call `decide`."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from dagwright.api.run import PipelineRunStatus, RunPhase, Stop
from dagwright.engine import effort
from dagwright.engine.ahead import planning
from dagwright.engine.code import preparations
from dagwright.engine.datasets import writes
from dagwright.engine.definition.outline import Outline
from dagwright.engine.definition.revision import Revision
from dagwright.engine.requests import timeline
from dagwright.engine.requests.answers import answer_requests
from dagwright.engine.requests.restore import as_restored, is_restored
from dagwright.engine.run import admission, callbacks, halts, verdict, workspace
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.facts import Decision, Facts, Reservations
from dagwright.engine.run.needs import Need
from dagwright.engine.run.slots import Slots
from dagwright.engine.status.migrate import migrate
from dagwright.engine.status.reasons import Reason
from dagwright.engine.status.waiting import with_times
from dagwright.engine.task.states import visit

_WITH_PODS = "tasks", "callbacks", "preparations", "ahead"


def decide(facts: Facts, now: datetime) -> Decision | Need:
    """Returns the run's next status and what to do about it, or what is lacking to tell. Its work is bounded."""
    try:
        with effort.measured():
            decision = _decide(facts, now)
    except Need as need:
        return need
    definition = decision.revision.definition if decision.revision else facts.definition
    status = with_times(facts.status, workspace.with_expiry(facts.status, decision.status, definition), now)
    if definition and not is_restored(facts.body):
        status = writes.with_changes(facts.body, facts.status, status, definition, now)
    if status.outbox:
        status = writes.without_published(
            status, lambda each: is_restored(facts.body) or facts.world.is_published(each)
        )
    return decision if status is decision.status else replace(decision, status=status)


def _decide(facts: Facts, now: datetime) -> Decision:
    # 1. A copy from a backup is held, and a status from an earlier release is brought up to date.
    status = facts.status
    if status.observed_generation < 0 and not is_restored(facts.body):
        status = timeline.with_trigger(status, facts.body)
    if status.observed_generation != (generation := facts.body["metadata"].get("generation", -1)):
        status = status.model_copy(update={"observed_generation": generation})
    if restored := is_restored(facts.body):
        status = as_restored(status, facts.body["spec"], now)
    elif status.uid != facts.run.uid and not status.finished_at:
        status = status.model_copy(update={"uid": facts.run.uid})
    facts = replace(facts, status=status)
    if not restored and (migrated := migrate(facts, now)):
        return migrated

    # 2. Requests are answered before anything else moves.
    if answered := answer_requests(facts, now):
        return answered
    revision = facts.revision if isinstance(facts.revision, Revision) else None
    halt = halts.halt_of(facts, now)
    if restored and not status.stopping:
        return Decision(status)

    # 3. A run that is queued starts, stays so, or ends without starting.
    queued = Decision(status)
    if status.phase in (None, RunPhase.QUEUED) and not (halt and status.tasks):
        queued = Decision(verdict.halted(status, halt, now)) if halt else admission.admit(facts, now)
        if queued.is_partial:
            return queued
        if queued.status.phase is RunPhase.FAILED and not queued.status.revision:
            outline = facts.world.outline(facts.run.pipeline)
            if isinstance(outline, Outline) and outline.has_failure_callback:
                queued = admission.for_callbacks(facts, queued.status, outline)
        revision = queued.revision or revision

    # 4. Its tasks and callbacks move on.
    if queued.status.revision is None:
        return queued
    if revision is None:
        return Decision(verdict.abandoned(queued.status, Reason.REVISION_LOST, str(facts.revision), now))
    if status.reason == Reason.WAITING_FOR_PAST:
        # The run that this one waits for may move `state` on.
        queued = Decision(admission.with_state(facts, status, revision.definition, now))
    moved = _move(facts.after(queued), revision, halt, now, has_just_ended=_has_ended(status, queued.status))
    return replace(moved, wake_at=_earliest(moved.wake_at, queued.wake_at, halts.deletion_deadline(facts.body)))


def _has_ended(old: PipelineRunStatus, new: PipelineRunStatus) -> bool:
    return new.finished_at is not None and old.finished_at is None


def _earliest(*moments: datetime | None) -> datetime | None:
    return min(filter(None, moments), default=None)


def _work_through(draft: Draft, start_next: Callable[[], bool]) -> bool:
    """Visits all that may move, and gives out a slot whenever that is done. Returns False if the effort runs out."""
    work, has_worked = draft.table.work, False
    while not (has_worked and effort.is_used_up()):
        has_worked = True
        if instance := work.pop():
            try:
                visit(draft, instance)
                callbacks.fire_for_changes(draft)
            except Need:
                draft.table.wake(instance)
                raise
        elif not start_next():
            return True
    return False


def _move(facts: Facts, revision: Revision, halt: Stop | None, now: datetime, *, has_just_ended: bool) -> Decision:
    before, table = facts.status, facts.cache.table(revision.definition, facts.status)
    draft, work = Draft(facts, revision, table, now), table.work
    draft.halt, slots = None if before.finished_at else halt, Slots(draft)
    if table.judged_by != (judged_by := (before.phase, draft.halt and (draft.halt.reason, draft.halt.message))):
        table.judged_by = judged_by
        table.wake_all()
    preparations.start_fetching(draft)
    # A round that was begun is finished first, so that a stream of news cannot keep pods from starting.
    if is_new_round := not work.is_mid_round:
        for instance in work.due(now, draft.look_up):
            table.wake(instance)
    is_settled = _work_through(draft, slots.start_next)

    if before.phase is RunPhase.RUNNING or (draft.halt and before.tasks):
        verdict.sum_up(draft, is_settled=is_settled)
    late_at = None if draft.status.finished_at or before.reopened else callbacks.note_lateness(draft)
    if has_just_ended or _has_ended(before, draft.status):
        callbacks.fire_for_ending(draft)
    for instance in table.preparing.get(None, {}).values() if _has_ended(before, draft.status) else ():
        table.wake(instance)
    if is_settled and (table.unfinished_callbacks or table.preparing):
        is_settled = _work_through(draft, slots.start_next)
    callbacks.forget_old(draft)
    work.is_mid_round = not is_settled
    ahead = planning.plan(draft) if is_settled else planning.Plan([])

    pools = [key[1] for key in table.open if isinstance(key, tuple) and key[0] == "pool"]
    takes_slot_back = before.reason == Reason.WAITING_FOR_PAST != draft.status.reason
    timeout_at = None if draft.halt else halts.timeout_at(draft.status, revision.definition)
    return Decision(
        draft.result(),
        revision,
        draft.store,
        list(draft.create.values()),
        list(draft.stop.values()),
        draft.ask,
        Reservations(
            takes_slot_back, {pool: slots.pods_in(pool) for pool in pools}, slots.wants if is_settled else None
        ),
        open=[each for key in _WITH_PODS for each in table.open.get(key, {}).values()],
        start_ahead=ahead.create,
        subscriptions={name for kind, name in work.facts_read if kind in ("pipeline", "past")},
        wake_at=_earliest(work.next_time, late_at, timeout_at, ahead.wake_at),
        is_partial=not (is_settled and is_new_round),
    )
