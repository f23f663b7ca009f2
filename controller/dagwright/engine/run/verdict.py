"""Sums a run up: what it is doing, or how it has ended and why."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

from dagwright.api.problems import listing
from dagwright.api.run import FINAL, OPEN, Phase, PipelineRunStatus, RunPhase, Stop
from dagwright.engine import effort
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.trigger_rules import FAILURES
from dagwright.engine.status.phases import in_phase
from dagwright.engine.status.reasons import MARKS, Reason
from dagwright.engine.task.attempts import clipped
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.path import SECTIONS

_COUNTED = {
    Phase.SUCCEEDED: "succeeded",
    Phase.SKIPPED: "skipped",
    Phase.FAILED: "failed",
    Phase.UPSTREAM_FAILED: "could not run",
}


def abandoned(status: PipelineRunStatus, reason: Reason, message: str, now: datetime) -> PipelineRunStatus:
    """Ends a run for which nothing more can be decided."""
    cancelled = {"phase": Phase.CANCELLED, "reason": reason, "message": message, "retry_at": None, "pool": None}
    sections: dict[str, object] = {
        str(section): {
            key: e if e.phase in FINAL else e.model_copy(update=cancelled)
            for key, e in getattr(status, section).items()
        }
        for section in SECTIONS
    }
    status = status.model_copy(update=sections | {"approvals": 0, "stuck": None, "failing": None})
    return status if status.finished_at else in_phase(status, RunPhase.FAILED, reason, message, now)


def halted(status: PipelineRunStatus, halt: Stop, now: datetime, more: str = "") -> PipelineRunStatus:
    phase = RunPhase.CANCELLED if halt.reason == Reason.CANCELLED else RunPhase(MARKS.get(halt.reason, Phase.FAILED))
    return in_phase(status, phase, halt.reason, halt.message + more, now)


def first_causes(draft: Draft, tasks: Sequence[Instance]) -> list[Instance]:
    """Returns the failures of a graph that has ended, the first cause first. It is empty if the graph has passed."""
    unsuccessful = [each for each in tasks if draft[each].phase in (*FAILURES, Phase.CANCELLED)]
    counted = [each for each in unsuccessful if not each.task.allow_failure]
    by_leaves = draft.definition.spec.verdict == "Leaves"
    if not any(each.is_teardown or not (by_leaves and each.node.graph.children[each.task.name]) for each in counted):
        return []
    graph = tasks[0].node.graph
    failed = [each for each in unsuccessful if draft[each].phase is Phase.FAILED]
    causes = [each for each in failed if not each.task.allow_failure] or failed or counted
    among = sum(graph.bit[each.task.name] for each in causes)

    def lateness(cause: Instance) -> tuple[bool, datetime, int]:
        follows_another = graph.first_upstream(cause.task.name, among) is not None
        return follows_another, draft[cause].finished_at or draft.now, cause.node.index

    return sorted(causes, key=lateness)


def has_skipped_its_work(draft: Draft, tasks: Sequence[Instance]) -> bool:
    """Tells whether every task of a graph was skipped. Tearing down after those does not count."""
    work = [each for each in tasks if not each.is_teardown] or tasks
    return all(draft[each].phase is Phase.SKIPPED for each in work)


def tell_failures(draft: Draft, causes: Sequence[Instance], name_of: Callable[[Instance], str] = str) -> str:
    others = f" (also failed: {listing(map(name_of, causes[1:]))})" if causes[1:] else ""
    return f"{name_of(causes[0])} failed: {draft[causes[0]].message}{others}"


def _tell_activity(draft: Draft) -> None:
    """Says what holds the run up, or else what it is doing."""
    table, cause = draft.table, None
    urgency, _, path = min(table.held.get(None, {}).values(), default=(3, (), None))
    reason, message = str(Reason.RUNNING), ""
    # A run frees its slot only while it has no pod, and waits for nothing but an earlier date.
    if urgency and (running := table.open.get("tasks")):
        first = heapq.nsmallest(3, running.values(), key=lambda each: each.order)
        message = f"running {', '.join(map(str, first))}" + f" and {len(running) - 3} more" * (len(running) > 3)
    elif path:
        entry, cause = table[table.instances[path]], str(path)
        is_retry = entry.retry_at and entry.spent and entry.phase not in OPEN
        reason, message = Reason.WAITING_TO_RETRY if is_retry else str(entry.reason), f"{path}: {entry.message}"
    elif preparing := table.preparing.get(None):
        message = f"preparing {listing(sorted(map(str, preparing)))}"
    if draft.halt:
        message = "; ".join(filter(None, (draft.halt.message, message)))
    draft.status = in_phase(draft.status, RunPhase.RUNNING, reason, message, draft.now, cause=cause)


def _tell_ending(draft: Draft) -> None:
    table, halt, now = draft.table, draft.halt, draft.now
    tasks = [each for each in table.instances.values() if each.parent is None and not each.is_outside_graph]
    phases = Counter(table[each].phase for each in tasks)
    draft.update(only_tore_down=draft.definition.has_teardowns and has_skipped_its_work(draft, tasks))
    owed = (each for each in table.owed.get(None, {}).values() if table[each].phase is not Phase.SKIPPED)
    left = min(owed, key=lambda each: each.order, default=None)
    more = f"; the teardown {left} is {table[left].phase}: {table[left].message}" if left else ""
    if halt and (halt.reason in MARKS or phases[Phase.CANCELLED]):
        draft.status = halted(draft.status, halt, now, more)
    elif causes := first_causes(draft, tasks):
        message = tell_failures(draft, causes)
        draft.status = in_phase(draft.status, RunPhase.FAILED, Reason.TASK_FAILED, message, now, cause=str(causes[0]))
    else:
        message = ", ".join(f"{phases[phase]} {word}" for phase, word in _COUNTED.items() if phases[phase])
        draft.status = in_phase(draft.status, RunPhase.SUCCEEDED, Reason.SUCCEEDED, message + more, now)
    if left and table[left].is_failed_teardown and not left.task.allow_failure:
        draft.update(stuck=clipped(more.removeprefix("; ")))


def _first_needing(draft: Draft, kind: str) -> str | None:
    effort.spend(len(found := draft.table.needing.get(kind, {})) // 10)
    first = min(found.values(), key=lambda each: each.order, default=None)
    return clipped(f"{first}: {draft[first].message}") if first else None


def sum_up(draft: Draft, *, is_settled: bool) -> None:
    """Sets the run's phase, reason and message. It can end only if nothing is left to visit."""
    draft.update(progress=f"{draft.table.ended_tasks}/{draft.table.size('tasks')}", stopping=draft.halt)
    approvals = len(draft.table.needing.get("approval", ()))
    draft.update(approvals=approvals, stuck=_first_needing(draft, "stuck"), failing=_first_needing(draft, "failed"))
    if is_settled and None not in draft.table.unfinished:
        _tell_ending(draft)
    elif draft.status.phase is RunPhase.RUNNING and (is_settled or draft.status.reason != Reason.WAITING_FOR_PAST):
        _tell_activity(draft)
