"""Whether the graph lets a task start, holds it back, or ends it without running it."""

from collections.abc import Iterable

from dagwright.api.problems import listing
from dagwright.api.run import FINAL, Phase, TaskStatus
from dagwright.api.task import Task
from dagwright.engine.agenda import WAITING_FOR_UPSTREAM, Agenda
from dagwright.engine.definition.compile import Definition
from dagwright.engine.orders import MARKS
from dagwright.engine.run.trigger_rules import FAILURES, SEE_ALLOWED_FAILURES, Verdict, verdict

_PAST_TENSE = {
    Phase.SUCCEEDED: "succeeded",
    Phase.FAILED: "failed",
    Phase.SKIPPED: "was skipped",
    Phase.UPSTREAM_FAILED: "could not run",
}


def _waiting(names: list[str]) -> TaskStatus:
    return TaskStatus(phase=Phase.WAITING, reason=WAITING_FOR_UPSTREAM, message=f"waiting for {listing(names)}")


def _choice(branch: Task, state: TaskStatus) -> list[str] | None:
    """A branch that was marked, and so made no choice, must not send the run down every side."""
    passed = state.phase is Phase.SUCCEEDED or branch.allow_failure
    return [] if state.chosen is None and branch.branch and state.reason in MARKS and passed else state.chosen


def _skipped(reason: str, message: str) -> TaskStatus:
    return TaskStatus(phase=Phase.SKIPPED, reason=reason, message=message)


class Readiness:
    def __init__(self, definition: Definition, tasks: Agenda) -> None:
        self._definition, self._tasks = definition, tasks

    def obstacle(self, name: str) -> TaskStatus | None:
        """The status that the task gets instead of starting, or None if it is certain to run."""
        graph = self._definition.graph
        if tripped := graph.first_upstream(name, self._tasks.tripped):
            return _skipped("ShortCircuit", f"{tripped} skipped everything downstream")
        undecided = [armed] if (armed := graph.first_upstream(name, self._tasks.armed)) else []
        for branch in self._definition.branches_above[name]:
            state = self._tasks[branch]
            chosen = _choice(self._definition.tasks[branch], state)
            if state.phase not in FINAL:
                undecided.append(branch)
            elif chosen is not None and not graph.follows_any(name, chosen):
                if self._definition.tasks[branch].latest_only:
                    return _skipped("NotLatest", f"{branch} found that a later interval is due")
                return _skipped("BranchNotTaken", f"{branch} chose {listing(chosen) or 'no task'}")

        rule = self._definition.tasks[name].trigger_rule
        endings, unfinished = self._upstream(name)
        decided = verdict(rule, frozenset(endings), len(unfinished))
        if decided is Verdict.SKIP:
            return _skipped("TriggerRuleNotMet", f"{self._tell(endings.values())}, and the rule is {rule}")
        # A branch or a short circuit skips a task whatever its rule says, so nothing else is certain before them.
        if decided is None or undecided:
            return _waiting(unfinished if decided is None else undecided)
        if decided is Verdict.UPSTREAM_FAILED:
            message = self._tell(parent for phase, parent in endings.items() if phase in FAILURES)
            return TaskStatus(phase=Phase.UPSTREAM_FAILED, reason="UpstreamFailed", message=message)
        unread = [source for source in self._definition.reads[name] if self._tasks[source].phase not in FINAL]
        return _waiting(unread) if unread else None

    def _upstream(self, name: str) -> tuple[dict[Phase, str], list[str]]:
        """One upstream task for each ending that occurs, and the upstream tasks that have not ended."""
        forgiving = self._definition.tasks[name].trigger_rule not in SEE_ALLOWED_FAILURES
        endings: dict[Phase, str] = {}
        unfinished = []
        for parent in self._definition.graph.parents[name]:
            phase = self._tasks[parent].phase
            if phase not in FINAL:
                unfinished.append(parent)
            elif phase is Phase.FAILED and forgiving and self._definition.tasks[parent].allow_failure:
                endings.setdefault(Phase.SUCCEEDED, parent)
            else:
                endings.setdefault(phase, parent)
        return endings, unfinished

    def _tell(self, names: Iterable[str]) -> str:
        return " and ".join(f"{name} {_PAST_TENSE[self._tasks[name].phase]}" for name in names)
