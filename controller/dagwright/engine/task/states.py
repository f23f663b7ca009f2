"""This is the state machine that every instance goes through. One visit moves it as far as it can go."""

from dagwright.api.problems import Invalid
from dagwright.api.run import BY_INTERVAL, FINAL, OPEN, Phase, Stop
from dagwright.engine import effort
from dagwright.engine.ahead import adopting
from dagwright.engine.code import preparations
from dagwright.engine.requests.clear import clear_whole
from dagwright.engine.run import slots
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.readiness import NotRun, obstacle
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task import attempts, for_each, groups, objects, teardown, waits
from dagwright.engine.task.attempts import changed, clipped
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, NotCreated, Outcome, Running
from dagwright.engine.task.results import finish, invalid, sensor_timed_out, withdraw
from dagwright.engine.task.stopping import reopened, stopped
from dagwright.runner.protocol import TaskError


def visit(draft: Draft, instance: Instance) -> None:
    effort.spend(40)
    entry = draft[instance]
    if entry.phase in FINAL:
        _after_its_end(draft, instance)
    elif entry.has_open_pod:
        _follow_pod(draft, instance)
    elif draft.status.phase != "Running" and not (draft.halt or instance.is_outside_graph):
        return
    elif entry.phase in OPEN:
        groups.follow(draft, instance)
    elif entry.is_wait_in_progress:
        waits.follow(draft, instance)
    else:
        _follow_waiting(draft, instance)


def _after_its_end(draft: Draft, instance: Instance) -> None:
    if instance.is_item:
        for_each.fold(draft, instance)
    elif (owed := draft[instance].teardown) and teardown.has_done_its_part(draft, instance):
        draft[instance] = changed(draft[instance], teardown=None)
        if owed.again:
            clear_whole(draft, instance)


def _follow_pod(draft: Draft, instance: Instance) -> None:
    task, entry, halt = instance.task, draft[instance], draft.stop_from_outside(instance)
    seen = draft.watch(instance, "observation", str(entry.pod))
    if seen and entry.ahead:
        seen, entry = adopting.as_ordinary(draft, instance, seen), draft[instance]
    if seen is None:
        return
    is_due_a_pod = isinstance(seen, NotCreated) and not (
        halt or entry.stopping or entry.follow_up or instance.is_callback
    )
    if is_due_a_pod and draft.inputs_have_changed(instance):
        withdraw(draft, instance)
        return
    if task.sensor and isinstance(seen, Running) and not entry.first_check_at:
        entry = changed(entry, first_check_at=seen.started_at)
    gives_up_at = (
        attempts.after(entry.first_check_at, task.sensor.timeout) if task.sensor and entry.first_check_at else None
    )
    if gives_up_at and not halt and not draft.wake_at(instance, gives_up_at):
        halt = Stop(reason=Reason.SENSOR_TIMEOUT, message="it was still running", since=draft.now)
    elif entry.checks_for and not halt and isinstance(seen, Running) and not draft.watch(instance, "room", ""):
        halt = entry.stopping or Stop(reason=Reason.DISRUPTED, message="it makes room for other work", since=draft.now)
    if task.resource:
        step = objects.advance(draft, instance, entry, seen, halt)
    else:
        step = attempts.advance(task, entry, seen, draft.now, halt)
    if isinstance(step, Ended):
        if halt or not (step.lack and preparations.try_again(draft, instance, step, step.lack)):
            finish(draft, instance, step)
        return
    draft.note(instance, step.entry)
    if step.create or step.stop:
        draft.act(draft.create if step.create else draft.stop, instance)
    if step.wake_at:
        draft.wake_at(instance, step.wake_at)


def _follow_waiting(draft: Draft, instance: Instance) -> None:
    task, entry, container = instance.task, draft[instance], instance.parent and draft[instance.parent]
    if container and container.phase in FINAL:
        groups.inherit_ending(draft, instance, container)
    elif container and container.phase is Phase.WAITING:
        draft.hold(instance, Hold(Reason.WAITING_FOR_UPSTREAM, f"waiting for {instance.parent} to start"))
    elif halt := draft.stop_from_outside(instance):
        draft[instance] = stopped(entry, halt, had_begun=entry.attempt > 0 and not entry.cleared)
    elif (
        task.sensor and entry.first_check_at and not draft.wake_at(instance, entry.first_check_at + task.sensor.timeout)
    ):
        draft[instance] = sensor_timed_out(task, task.sensor, entry)
    elif not (entry.retry_at and draft.wake_at(instance, entry.retry_at)):
        try:
            _start_if_ready(draft, instance)
        except (Invalid, TaskError) as error:
            finish(draft, instance, invalid(error))


def _start_if_ready(draft: Draft, instance: Instance) -> None:
    """Readiness is judged before each attempt, so that a retry too waits for an upstream task that was cleared."""
    task, entry, found = instance.task, draft[instance], obstacle(draft, instance)
    if isinstance(found, Hold):
        draft.hold(instance, found, attempts.archived(entry, keep_history=task.sensor is None))
    elif isinstance(found, NotRun):
        draft[instance] = changed(
            reopened(entry), phase=found.phase, reason=found.reason, message=clipped(found.message)
        )
    elif not instance.is_outside_graph and (mock := _mock(draft, instance)):
        teardown.note_start(draft, instance)
        draft.note(instance, members=None)
        finish(draft, instance, mock)
    elif (draft.definition.has_preparations or instance.is_preparation) and preparations.holds_back(draft, instance):
        return
    elif instance.is_item and for_each.must_wait_for_room(draft, instance):
        draft.hold(instance, Hold(Reason.WAITING_FOR_SLOT, "waiting for another item to end, as maxActive is reached"))
    elif instance.is_container:
        groups.start(draft, instance)
    elif task.body.is_instant:
        teardown.note_start(draft, instance)
        finish(draft, instance, Ended(Outcome.SUCCEEDED))
        if task.latest_only and not _is_latest(draft):
            draft[instance] = changed(draft[instance], chosen=[])
    elif instance.node.has_pod:
        slots.join_line(draft, instance)
    else:
        opened = attempts.opened(entry, None)
        draft[instance] = changed(opened, phase=Phase.WAITING, started_at=draft.now, inputs=draft.inputs(instance))
        teardown.note_start(draft, instance)


def _mock(draft: Draft, instance: Instance) -> Ended | None:
    mocks = draft.facts.mocks
    return (mocks.get(str(instance)) or mocks.get(instance.node.name)) if mocks else None


def _is_latest(draft: Draft) -> bool:
    status, timetable = draft.status, draft.definition.timetable
    if status.trigger not in BY_INTERVAL or timetable is None or status.data_interval is None:
        return True
    return timetable.ticks.after(status.data_interval.end) > draft.now
