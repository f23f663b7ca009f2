"""Carries out a clear, a mark or an approval at any path. Each returns its answer, or raises TaskError."""

from dagwright.api.problems import listing
from dagwright.api.requests import Request
from dagwright.api.run import FINAL, Phase, Stop
from dagwright.engine.requests.clear import Clearing, Extent, clear_whole, has_failure, reopen, resume
from dagwright.engine.requests.paths import find
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.trigger_rules import FAILURES
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task import items, saving, teardown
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


def _clearing_around(draft: Draft, task: Instance, stop: Stop | None = None) -> Clearing:
    """If the graph had ended, what was cut short in it goes again too."""
    clearing = Clearing(draft, task.parent, stop)
    has_ended = draft[task.parent].phase in FINAL if task.parent else draft.status.finished_at
    return clearing.add_cancelled() if has_ended else clearing


def _add_chosen(draft: Draft, clearing: Clearing, names: list[str], request: Request) -> bool:
    chosen = [name for name in names if not request.failed or has_failure(draft, clearing[name])]
    clearing.add(chosen, Extent.FAILURES if request.failed else Extent.WHOLE)
    return bool(chosen)


def clear(draft: Draft, request: Request, stop: Stop) -> str:
    if request.task is None:
        clearing = Clearing(draft, None, stop)
        if not _add_chosen(draft, clearing, list(clearing.graph.nodes), request):
            raise TaskError("nothing has failed there")
        return f"cleared {listing(map(str, clearing.carry_out()), 5)}"

    _check_containers(draft, target := find(draft, request.task))
    clears_target, clearings = not request.failed or has_failure(draft, target), []
    # Each graph on the way runs again if anything within it does, so they are worked out from the inside.
    runs_again = False
    for task in reversed(_levels(target)):
        clearing, name = _clearing_around(draft, task, stop), task.task.name
        if task.path != target.path and (runs_again or (clears_target and target.whole.path == task.path)):
            runs_again = bool(clearing.add([name], Extent.INSIDE).extents)
        chosen = [name] if task.path == target.path else []
        chosen += [each for each in clearing.graph.with_downstream([name]) if request.downstream and each != name]
        if runs_again := _add_chosen(draft, clearing, chosen, request) or runs_again:
            clearings.append((task, clearing))
    if not runs_again:
        raise TaskError("nothing has failed there")

    cleared: list[Instance] = []
    # They are carried out from the outside, so that teardowns pin the outputs as they were.
    for task, clearing in reversed(clearings):
        if task.parent and task.parent.is_item:
            reopen(draft, task.parent)
        done = clearing.carry_out()
        is_on_the_way = task.path != target.path and clearing.extents.get(task.task.name) is not Extent.WHOLE
        cleared[:0] = [each for each in done if not (is_on_the_way and each.path == task.path)]
        if not is_on_the_way or draft.get(target.path) is None:
            break
    else:
        if target.is_item and clears_target:
            resume(draft, target) if request.failed else clear_whole(draft, target, stop)
            cleared.insert(0, target)
    return f"cleared {listing(map(str, cleared or [target]), 5)}"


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


def _is_holding_up_set_ups(draft: Draft, task: Instance) -> bool:
    return (owed := draft[task].teardown) is not None and owed.again


def mark(draft: Draft, request: Request, stop: Stop) -> str:
    target = find(draft, str(request.task))
    within_teardown = any(each.is_teardown for each in (target, *target.ancestors))
    if not within_teardown:
        _check_containers(draft, target)
    if (
        draft.status.stopping
        and not draft.status.finished_at
        and not (within_teardown and draft[target].phase not in FINAL)
    ):
        raise TaskError("the run is being stopped; ask again when it has ended")
    _set_mark(draft, target, stop)
    if request.phase == "Succeeded" and not target.is_item and not _has_run_its_teardown(draft, target):
        teardown.note_start(draft, target)
    runs_again = False
    for task in reversed(_levels(target)):
        clearing, name = _clearing_around(draft, task), task.task.name
        if task.path != target.path and draft[task].phase in FINAL:
            runs_again = _conclude_again(draft, task, runs_again)
            clearing.extents.pop(name, None)
            clearing.add([name] * runs_again, Extent.INSIDE)
        elif task.path != target.path:
            break
        clearing.add_doomed([name], FAILURES)
        if _is_holding_up_set_ups(draft, task) and request.phase == "Succeeded":
            clearing.add(
                [each for each in clearing.graph.lifetimes[name].of if draft[clearing[each]].phase in FINAL],
                Extent.FAILURES,
            )
        runs_again = bool(clearing.carry_out(keeping=task if task.path == target.path else None))
        if task.parent and task.parent.is_item and draft[task.parent].phase in FINAL:
            runs_again = _conclude_again(draft, task.parent, runs_again)
    return f"marked {target} as {request.phase}"


def _has_run_its_teardown(draft: Draft, task: Instance) -> bool:
    """A set-up that is marked counts as set up by hand, unless its teardown is past."""
    teardowns = task.node.graph.lifetimes_over(task.task.name)
    return any(draft[task.sibling(each.teardown)].phase is Phase.SUCCEEDED for each in teardowns)


def _conclude_again(draft: Draft, container: Instance, runs_again: bool) -> bool:
    """Reopens a container after a mark within it. Returns whether anything in it is to run.

    If nothing is, it only ends again, and needs neither its upstream tasks nor its set-ups for that.
    """
    entry = draft[container]
    if fan := entry.for_each:
        unfolded = sum(not phase_of_item(fan, each.indexes[-1]) for each in draft.table.children(container))
        runs_again = runs_again or fan.ended + unfolded < fan.count
    reopen(draft, container)
    if not runs_again:
        restarted = {"attempt": entry.attempt + 1, "cleared": False, "started_at": draft.second}
        draft[container] = changed(draft[container], phase=Phase.RUNNING, **restarted)
    return runs_again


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
    message = f"{word}: {request.comment}" if request.comment else word
    for instance in asking:
        finish(draft, instance, Ended(Outcome.SUCCEEDED if approved else Outcome.INVALID, reason, message))
    return f"{word} {listing(map(str, asking), 5)}"
