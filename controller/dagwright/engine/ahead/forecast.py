"""Estimates when the waiting tasks of a run will be ready, from how long tasks took before."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from dagwright.api.run import FINAL, Phase, TaskStatus
from dagwright.api.usage import PastTask
from dagwright.engine import effort
from dagwright.engine.ahead.fitness import loads_airflow, may_change_secrets
from dagwright.engine.ahead.logins import may_hold_a_login
from dagwright.engine.definition.graph import Node
from dagwright.engine.run.draft import Draft
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.instance import of_node

# A task may take this many seconds longer than expected, or this share of its time, before nothing waits for it.
_PATIENCE, _SHARE, _MOST_PATIENCE = 4, 0.03, 60
# A pod is asked for this many seconds before it is needed, at least and at most.
_LEAST_LEAD, MOST_LEAD = 1.5, 30
_TO_LOAD_AIRFLOW = 6
# One forecast looks at no more tasks than this, so that its cost does not grow with the run.
_MOST_LOOKED_AT = 150
_UNKNOWN = PastTask()


class Estimate(NamedTuple):
    at: datetime
    # The estimate no longer holds after this, unless the run has moved on. It is None for what has happened.
    until: datetime | None = None
    # This is how long the tasks just before took, which is the best guess for a task that has never run.
    pace: float | None = None
    # A task that has yet to end could change a Secret.
    may_change_secrets: bool = False


class Forecast:
    """An estimate is None if the wait may be long, or if a task before is late or in trouble."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._past, self._template = draft, draft.world.state().tasks, draft.world.pod_template()
        self._ends: dict[Node, Estimate | None] = {}
        self._done = Estimate(draft.status.started_at or draft.now)

    def lead(self, node: Node) -> timedelta:
        """Returns how long before its turn the task's pod is to be asked for."""
        seconds = self._past.get(node.name, _UNKNOWN).start_seconds or _TO_LOAD_AIRFLOW * loads_airflow(node.task)
        return timedelta(seconds=min(MOST_LEAD, max(_LEAST_LEAD, 1.25 * seconds)))

    def _may_change_secrets(self, node: Node) -> bool:
        return may_change_secrets(node.task, self._template) or may_hold_a_login(node.task, self._template)

    def _all_of(self, estimates: Iterable[Estimate | None]) -> Estimate | None:
        known = [self._done]
        for each in estimates:
            if each is None:
                return None
            known.append(each)
        return Estimate(
            max(each.at for each in known),
            min((each.until for each in known if each.until), default=None),
            max((each.pace for each in known if each.pace is not None), default=None),
            any(each.may_change_secrets for each in known),
        )

    def _before(self, node: Node) -> Estimate | None:
        before = [self.end(node.graph.nodes[name]) for name in node.graph.parents[node.task.name][:_MOST_LOOKED_AT]]
        if (group := node.graph.group) and self._draft[of_node(group)].phase is Phase.WAITING:
            before.append(self.ready(group))
        return self._all_of(before)

    def ready(self, node: Node) -> Estimate | None:
        entry = self._draft[of_node(node)]
        if entry.phase is not Phase.WAITING or entry.reason != Reason.WAITING_FOR_UPSTREAM:
            return None
        found = self._before(node)
        # If all its parents have ended, it waits for something else.
        return found if found and found.until else None

    def end(self, node: Node) -> Estimate | None:
        if node not in self._ends and len(self._ends) < _MOST_LOOKED_AT:
            effort.spend(15)
            self._ends[node] = None
            self._ends[node] = self._end(node, self._draft[of_node(node)])
        return self._ends.get(node)

    def _end(self, node: Node, entry: TaskStatus) -> Estimate | None:
        task = node.task
        if entry.phase in FINAL:
            return self._done._replace(pace=entry.usage.seconds if entry.usage else None)
        if task.for_each or task.sensor or entry.stopping:
            return None
        if node.members:
            return self._all_of(map(self.end, node.members.nodes.values()))
        if entry.has_open_pod:
            return self._end_of_open(node, entry)
        if not (node.has_pod or task.body.is_instant) or (ready := self.ready(node)) is None:
            return None
        if not node.has_pod:
            return ready
        past = self._past.get(node.name, _UNKNOWN)
        if (seconds := ready.pace if past.seconds is None else past.seconds) is None:
            return None
        changes = ready.may_change_secrets or self._may_change_secrets(node)
        return Estimate(ready.at + timedelta(seconds=seconds), ready.until, seconds, changes)

    def _end_of_open(self, node: Node, entry: TaskStatus) -> Estimate | None:
        if entry.reason not in (None, Reason.STARTING) or entry.opened_at is None:
            return None
        past, before = self._past.get(node.name, _UNKNOWN), self._before(node)
        pace = (before and before.pace) if past.seconds is None else past.seconds
        # A task that has never run may end at any moment, unless those before it were slow.
        seconds = pace if pace and (past.seconds is not None or pace > _PATIENCE) else 0
        patience = min(_MOST_PATIENCE, max(_PATIENCE, seconds * _SHARE))
        if entry.phase is Phase.PENDING or (loads_airflow(node.task) and not entry.ahead):
            # It may not be ready for its work yet. Loading Airflow is slower while the pods ahead load it too.
            patience += self.lead(node).total_seconds() + 2 * _TO_LOAD_AIRFLOW * loads_airflow(node.task)
        asked_at = entry.ahead.since if entry.ahead else entry.opened_at
        start = entry.started_at or max(entry.opened_at, asked_at + timedelta(seconds=past.start_seconds))
        at = start + timedelta(seconds=seconds)
        if (until := at + timedelta(seconds=patience)) <= self._draft.now:
            return None
        return Estimate(at, until, pace, self._may_change_secrets(node))
