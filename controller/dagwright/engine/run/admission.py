"""Decides whether a queued run starts, stays queued, or fails before it has started."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from dagwright.api import names
from dagwright.api.fields import Json, compact_json, format_duration
from dagwright.api.params import Param
from dagwright.api.problems import Invalid, listing, parse
from dagwright.api.run import Phase, PipelineRunSpec, PipelineRunStatus, RunPhase
from dagwright.engine import effort
from dagwright.engine.code.clearing import forgotten
from dagwright.engine.datasets.needs import lacks, reads_of
from dagwright.engine.datasets.windows import stands_for_its_interval, time_of_run
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.outline import Outline
from dagwright.engine.definition.params import resolve_params, safe_params
from dagwright.engine.run.callbacks import without_undefined
from dagwright.engine.run.facts import Decision, Facts, Pinned, Reservations
from dagwright.engine.run.needs import NeedsPin, NeedsWorkspace
from dagwright.engine.run.past_runs import runs_before
from dagwright.engine.run.remembering import recalled
from dagwright.engine.run.workspace import awaits_a_new_one
from dagwright.engine.schedule.run_dates import dated, previous_success
from dagwright.engine.status.phases import in_phase
from dagwright.engine.status.reasons import OUT_OF_LINE, Hold, Reason
from dagwright.engine.task.entries import new_entry
from dagwright.engine.templating.checks import names_read_by

# ConfigMaps are not watched, so a run that lacks one looks again this often.
_RECHECK = timedelta(seconds=5)
_TAKES_A_SLOT = Reservations(run_slot=True)


def latest(facts: Facts, *, to_run: bool = True) -> Pinned | Hold:
    if facts.latest is None:
        raise NeedsPin(to_run)
    return facts.latest


def _params(
    facts: Facts, declared: Mapping[str, Param], resolve: Callable[[Mapping[str, Param], Json], Json] = resolve_params
) -> str | None:
    """Returns the run's parameters as its status keeps them. Raises Invalid."""
    given = facts.body["spec"].get("params") or {}

    def as_text() -> str | None:
        text = compact_json(values) if (values := resolve(declared, given)) else None
        effort.spend(len(text or "") // 50)
        return text

    # Comparing large declarations would take as long as the check, so each is known by its identity.
    return facts.cache.value(("params", resolve, id(declared)), (declared, given), as_text, keep=False)


def for_callbacks(facts: Facts, status: PipelineRunStatus, outline: Outline) -> Decision:
    """Pins a definition for a run that has not started, so that it can fire a callback. It pins another to start."""
    if isinstance(pinned := latest(facts, to_run=False), Hold):
        return Decision(status)
    params = _params(facts, outline.params, safe_params)
    status = without_undefined(status, pinned.revision.definition)
    return Decision(status.model_copy(update={"revision": pinned.revision.name, "params": params}), pinned.revision)


def _queued(facts: Facts, status: PipelineRunStatus, outline: Outline, hold: Hold, now: datetime) -> Decision:
    if hold.reason not in OUT_OF_LINE and (holders := facts.world.deadlock()):
        message = f"it could never start: {hold.message}, and {listing(holders)} cannot end before it has"
        return Decision(in_phase(status, RunPhase.FAILED, Reason.DEADLOCK, message, now))
    status = in_phase(status, RunPhase.QUEUED, hold.reason, hold.message, now, awaited=hold.awaited)
    if outline.late_after is None or status.revision:
        return Decision(status)
    if (late_at := facts.run.created_at + outline.late_after) > now:
        return Decision(status, wake_at=late_at)
    return for_callbacks(facts, status, outline)


def _stalled(status: PipelineRunStatus, hold: Hold, now: datetime) -> Decision:
    status = in_phase(status, RunPhase.QUEUED, hold.reason, hold.message, now, stalled=True, awaited=hold.awaited)
    return Decision(status, wake_at=now + _RECHECK if hold.recheck else None)


def _for_datasets(facts: Facts, status: PipelineRunStatus, outline: Outline, now: datetime) -> Decision | None:
    """Keeps the run queued until all that it needs is covered. One that was cleared waits with no timeout."""
    if not (outline.needs and outline.timetable):
        return None
    time = time_of_run(facts.body, status, outline.timetable)
    if not (lacking := list(lacks(outline.needs, outline.timetable, time, facts.world.coverage))):
        return None
    since = status.waiting_since or now
    for need, hold in () if status.tasks else lacking:
        if need.timeout and since + need.timeout <= now:
            message = f"gave up after {format_duration(need.timeout)} of {hold.message}"
            status = status.model_copy(update={"waiting_since": None})
            return Decision(
                in_phase(status, RunPhase.FAILED, Reason.DATASET_TIMEOUT, message, now, awaited=hold.awaited)
            )
    decision = _queued(facts, status.model_copy(update={"waiting_since": since}), outline, lacking[0].hold, now)
    deadlines = [since + need.timeout for need in outline.needs if need.timeout and not status.tasks]
    coming = (each for each in (decision.wake_at, *deadlines) if each and each > now)
    return replace(decision, wake_at=min(coming, default=None))


def _kept(status: PipelineRunStatus) -> list[str]:
    return [name for name, entry in status.tasks.items() if entry.phase is Phase.SUCCEEDED or entry.for_each]


def with_state(facts: Facts, status: PipelineRunStatus, definition: Definition, now: datetime) -> PipelineRunStatus:
    """Reads `state` afresh, unless a task that has succeeded has used it."""
    if not definition.remembers:
        return status
    done = (each.task for name in _kept(status) for each in definition.nodes[name].with_members())
    is_bound = any(task.remember or "state" in names_read_by(task) for task in done)
    current = recalled(facts.world.state(), definition.remembers.values(), facts.body, status, now)
    return status.model_copy(update={"state": current | status.state if is_bound else current})


def _with_inputs(facts: Facts, status: PipelineRunStatus, definition: Definition, now: datetime) -> PipelineRunStatus:
    """Notes the datasets and the state that the run reads. A task that has succeeded binds it to the old ones."""
    update: Json = {"started_at": now, "waiting_since": None}
    needs, timetable = definition.spec.needs, definition.timetable
    if needs and timetable and not _kept(status) and stands_for_its_interval(facts.body, status, now):
        update["reads"] = reads_of(needs, timetable, time_of_run(facts.body, status, timetable), facts.world.coverage)
    return with_state(facts, status.model_copy(update=update), definition, now)


def _started(facts: Facts, status: PipelineRunStatus, pinned: Pinned, now: datetime) -> Decision:
    definition = pinned.revision.definition
    params = _params(facts, definition.spec.params)
    assert status.logical_date
    update = {
        "revision": pinned.revision.name,
        "workspace": pinned.workspace,
        "params": params,
        "previous_success": previous_success(facts.world.state(), status.logical_date, definition.timetable),
        "past_runs": runs_before(facts.world.state(), status.logical_date),
        "tasks": {name: new_entry(definition.nodes[name]) for name in definition.tasks},
    }
    status = forgotten(without_undefined(status, definition), now).model_copy(update=update)
    running = in_phase(_with_inputs(facts, status, definition, now), RunPhase.RUNNING, Reason.RUNNING, "", now)
    return Decision(running, pinned.revision, reservations=_TAKES_A_SLOT, is_partial=True)


def _resumed(facts: Facts, status: PipelineRunStatus, now: datetime) -> Decision:
    """A run that was reopened goes on with what it has pinned."""
    if awaits_a_new_one(status, facts.definition):
        if facts.new_workspace is None:
            raise NeedsWorkspace
        if isinstance(facts.new_workspace, Hold):
            return _stalled(status, facts.new_workspace, now)
        status = status.model_copy(update={"workspace": facts.new_workspace})
    if definition := facts.definition:
        status = _with_inputs(facts, status, definition, now)
    status = in_phase(status, RunPhase.RUNNING, Reason.RUNNING, "", now)
    return Decision(status, reservations=_TAKES_A_SLOT, is_partial=True)


def admit(facts: Facts, now: datetime) -> Decision:
    status = facts.status
    try:
        spec = parse(PipelineRunSpec, facts.body["spec"] | {"requests": None})
        if isinstance(outline := facts.world.outline(spec.pipeline), Hold):
            return _stalled(status, outline, now)
        if status.logical_date is None:
            status = dated(status, facts.body, outline.timetable, outline.zone)
        if not status.tasks:
            _params(facts, outline.params)
        if (
            not status.tasks
            and names.EVENT in facts.body["metadata"].get("annotations", {})
            and facts.world.is_paused()
        ):
            return _queued(facts, status, outline, Hold(Reason.PAUSED, "waiting for its Pipeline to be resumed"), now)
        if waiting := _for_datasets(facts, status, outline, now):
            return waiting
        if hold := facts.world.run_slot_hold():
            return _queued(facts, status, outline, hold, now)
        if status.tasks:
            return _resumed(facts, status, now)
        if isinstance(pinned := latest(facts), Hold):
            return _stalled(status, pinned, now)
        return _started(facts, status, pinned, now)
    except Invalid as invalid:
        return Decision(in_phase(status, RunPhase.FAILED, Reason.INVALID_SPEC, str(invalid), now))
