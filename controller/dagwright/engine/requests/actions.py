"""Carries out a clear, a mark or an approval at any path. Each returns its answer, or raises TaskError."""

from dagwright.api.problems import listing
from dagwright.api.requests import Request
from dagwright.api.run import FINAL, Phase, PipelineRunStatus, Stop
from dagwright.engine.requests.clear import (
    Clearing,
    Extent,
    clear_whole,
    has_failure,
    has_success,
    is_tearing_down,
    reopen,
    resume,
)
from dagwright.engine.requests.paths import find
from dagwright.engine.requests.timeline import signed
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.trigger_rules import FAILURES
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task import groups, items, leftovers, objects, saving, teardown
from dagwright.engine.task.attempts import archived, changed
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Ended, Outcome
from dagwright.engine.task.outputs import phase_of_item
from dagwright.engine.task.results import finish
from dagwright.engine.task.stopping import stopped
from dagwright.runner.protocol import TaskError


def _levels(target: Instance) -> list[Instance]:
    """Returns the task that holds the target in each graph on the way to it, the outermost first."""
    return [each for each in (*reversed(target.ancestors), target) if not each.is_item]


def _check_containers(draft: Draft, target: Instance) -> None:
    if stopping := next((each for each in target.ancestors if draft[each].stopping), None):
        raise TaskError(f"{stopping} is being stopped; ask again when it has ended")


def _clearing_around(draft: Draft, task: Instance, stop: Stop) -> Clearing:
    """If the graph had ended, what was cut short in it goes again too."""
    clearing = Clearing(draft, task.parent, stop)
    has_ended = draft[task.parent].phase in FINAL if task.parent else draft.status.finished_at
    return clearing.add_cancelled() if has_ended else clearing


def _add_chosen(draft: Draft, clearing: Clearing, names: list[str], request: Request) -> bool:
    chosen = [name for name in names if not request.failed or has_failure(draft, clearing[name])]
    clearing.add(chosen, Extent.FAILURES if request.failed else Extent.WHOLE)
    return bool(chosen)


def _plan_clear(draft: Draft, target: Instance, request: Request, stop: Stop) -> list[tuple[Instance, Clearing]]:
    """Returns what to clear in each graph on the way to the target, the outermost first."""
    planned: list[tuple[Instance, Clearing]] = []
    runs_again = target.is_item and (not request.failed or has_failure(draft, target))
    is_redone = target.is_item and not request.failed and has_success(draft, target)
    # A graph runs again if anything within it does, so they are worked out from the inside.
    for task in reversed(_levels(target)):
        clearing, name = _clearing_around(draft, task, stop), task.task.name
        if runs_again:
            clearing.add([name], Extent.REDONE_INSIDE if is_redone else Extent.INSIDE)
        chosen = [name] if task.path == target.path else []
        if request.downstream:
            chosen += (each for each in clearing.graph.with_downstream([name]) if each != name)
        if runs_again := _add_chosen(draft, clearing, chosen, request) or runs_again:
            planned.insert(0, (task, clearing))
            is_redone = clearing.redoes_a_success()
    return planned


def _clear_path(draft: Draft, target: Instance, request: Request, stop: Stop) -> list[Instance]:
    if not (planned := _plan_clear(draft, target, request, stop)):
        return []
    cleared: list[Instance] = []
    # They are carried out from the outside, so that teardowns pin the outputs as they were.
    for task, clearing in planned:
        if task.parent and task.parent.is_item:
            reopen(draft, task.parent)
        done = clearing.carry_out()
        if task.path == target.path or clearing.extents.get(task.task.name) is Extent.WHOLE:
            return done + cleared
        cleared[:0] = [each for each in done if each.path != task.path]
        if draft.get(target.path) is None:
            return cleared or [target]
    if target.is_item and not request.failed:
        clear_whole(draft, target, stop)
        return [target, *cleared]
    if target.is_item and has_failure(draft, target):
        resume(draft, target)
        return [target, *cleared]
    return cleared or [target]


def _clear_run(draft: Draft, request: Request, stop: Stop) -> list[Instance]:
    clearing = Clearing(draft, None, stop)
    _add_chosen(draft, clearing, list(clearing.graph.nodes), request)
    return clearing.carry_out()


def _set_up_for_new_tasks(draft: Draft, container: Instance | None, stop: Stop) -> list[Instance]:
    """A task that a newer definition puts before a teardown that is past counts as cleared, at any depth."""
    if container and container.is_for_each:
        cleared, inner = [], draft.table.children(container)
    else:
        clearing = Clearing(draft, container, stop).add_overtaken()
        cleared, inner = clearing.carry_out(), [clearing[name] for name in clearing.graph.nodes]
    for each in inner:
        if each.is_container and draft[each].phase not in FINAL:
            cleared += _set_up_for_new_tasks(draft, each, stop)
    return cleared


def clear(draft: Draft, request: Request, stop: Stop) -> str:
    if request.task is None:
        cleared = _clear_run(draft, request, stop)
    else:
        _check_containers(draft, target := find(draft, request.task))
        cleared = _clear_path(draft, target, request, stop)
    if not cleared:
        raise TaskError("nothing has failed there")
    if request.latest:
        cleared += _set_up_for_new_tasks(draft, None, stop)
    return f"cleared {listing(dict.fromkeys(map(str, cleared)), 5)}"


def _set_mark(draft: Draft, target: Instance, stop: Stop) -> None:
    entry = draft[target]
    if target.is_item:
        items.take_back(draft, target)
        if not target.is_group and entry.phase is not Phase.SUCCEEDED and entry.attempt:
            # It gets no output, so what an attempt before its last clear gave must not show.
            saving.gather(draft, target, "null")
    if entry.is_under_way and (entry.child or not entry.is_wait_in_progress):
        draft[target] = changed(entry, stopping=stop)
    else:
        finished_at = entry.finished_at or draft.now
        draft[target] = changed(stopped(archived(entry), stop), chosen=entry.chosen or None, finished_at=finished_at)


def _teardowns_of(task: Instance) -> list[Instance]:
    """Returns the teardowns that name this task as a set-up."""
    lifetimes = task.node.graph.lifetimes_over(task.task.name)
    return [task.sibling(each.teardown) for each in lifetimes if task.task.name in each.of]


def _check_mark(draft: Draft, target: Instance, request: Request) -> None:
    if objects.is_deleting(draft[target]):
        return
    is_in_teardown = any(each.is_teardown for each in (target, *target.ancestors))
    if not is_in_teardown:
        _check_containers(draft, target)
    stops_a_teardown = is_in_teardown and draft[target].phase not in FINAL
    if draft.status.stopping and not draft.status.finished_at and not stops_a_teardown:
        raise TaskError("the run is being stopped; ask again when it has ended")
    for each in (each for task in _levels(target) for each in _teardowns_of(task)):
        entry = draft[each]
        goes_first = entry.teardown is not None and entry.teardown.again
        if is_tearing_down(draft, each) or (goes_first and entry.phase not in FINAL):
            raise TaskError(f"{each} is tearing down what that has set up; ask again when it has ended")
        if goes_first and entry.phase is Phase.FAILED and request.phase == "Succeeded" and not is_in_teardown:
            # It would be tried again next, and remove what was set up by hand.
            raise TaskError(f"{each} has failed to tear down what that had set up; clear or mark it first")


def _after_mark(draft: Draft, task: Instance, request: Request, *, resumes: bool) -> Clearing:
    """Returns what runs again in the graph of a task that is marked, or that holds what is."""
    stop, name = Stop(reason=Reason.CLEARED, message="cleared", since=draft.now), task.task.name
    clearing = _clearing_around(draft, task, stop) if resumes else Clearing(draft, task.parent, stop)
    clearing.extents.pop(name, None)
    clearing.add_doomed([name], FAILURES)
    if request.phase != "Succeeded":
        return clearing
    idle = (each for each in _teardowns_of(task) if draft[each].reason == Reason.NOTHING_TO_TEAR_DOWN)
    clearing.add((each.task.name for each in idle), Extent.WHOLE)
    if (owed := draft[task].teardown) and owed.again:
        held_up = (each for each in clearing.graph.lifetimes[name].of if draft[clearing[each]].phase in FINAL)
        clearing.add(held_up, Extent.FAILURES)
    return clearing


def _end_if_done(draft: Draft, container: Instance, runs_again: bool) -> bool:
    """Ends a container anew after a mark within it, unless something in it is to run. Returns whether it has.

    It needs neither its upstream tasks nor its set-ups for that.
    """
    if runs_again or container.path in draft.table.unfinished:
        return False
    if fan := draft[container].for_each:
        unfolded = sum(not phase_of_item(fan, each.indexes[-1]) for each in draft.table.children(container))
        if fan.ended + unfolded < fan.count:
            return False
    reopen(draft, container)
    groups.end_again(draft, container)
    return True


def _follow_mark(draft: Draft, target: Instance, request: Request, before: PipelineRunStatus) -> None:
    """Clears what the mark lets run, from its own graph outwards, as far as the containers had ended."""
    runs_again, resumes = False, True
    # These are found first, as clearing from the inside hides that a teardown has failed.
    obstacles = {task.path: leftovers.obstacle_to_clearing(draft, task) for task in _levels(target)}
    for task in reversed(_levels(target)):
        is_target = task.path == target.path
        if not is_target and draft[task].phase not in FINAL:
            return
        # Whoever marks a teardown is tidying up, and does not mean cancelled work to go on.
        resumes = resumes and not task.is_teardown
        clearing = _after_mark(draft, task, request, resumes=resumes)
        is_settled = is_target or _end_if_done(draft, task, runs_again)
        if not is_settled:
            clearing.add([task.task.name], Extent.INSIDE)
        runs_again = bool(clearing.carry_out(task if is_settled else None, lambda path: path.entry_in(before)))
        if clearing.extents.get(task.task.name) is Extent.WHOLE and (obstacle := obstacles[task.path]):
            raise TaskError(obstacle)
        if (item := task.parent) and item.is_item and draft[item].phase in FINAL:
            runs_again = not _end_if_done(draft, item, runs_again)
            if runs_again:
                reopen(draft, item)


def mark(draft: Draft, request: Request, stop: Stop) -> str:
    _check_mark(draft, target := find(draft, str(request.task)), request)
    before = draft.result()
    _set_mark(draft, target, stop)
    _follow_mark(draft, target, request, before)
    if request.phase == "Succeeded" and draft.get(target.path):
        # A set-up that is marked counts as set up by hand.
        teardown.note_start(draft, target)
    return f"marked {target} as {request.phase}"


def approve(draft: Draft, request: Request) -> str:
    target, approved = find(draft, str(request.task)), request.action == "Approve"
    asking = [
        each
        for each in (target, *draft.table.descendants(target))
        if draft[each].reason == Reason.WAITING_FOR_APPROVAL
        and draft[each].is_wait_in_progress
        and not draft[each].stopping
    ]
    if not asking:
        raise TaskError(f"{target} is not waiting for approval")
    if not request.all and (len(asking) > 1 or asking[0].indexes != target.indexes):
        raise TaskError(f"say which to answer, or ask for all: {listing(map(str, asking))}")
    word, reason = ("approved", Reason.APPROVED) if approved else ("rejected", Reason.REJECTED)
    message = signed(word, request.by, request.comment)
    for instance in asking:
        finish(draft, instance, Ended(Outcome.SUCCEEDED if approved else Outcome.INVALID, reason, message))
    return f"{word} {listing(map(str, asking), 5)}"
