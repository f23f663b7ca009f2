"""Decides whether a waiting instance may start, must wait on, or ends without running."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dagwright.api.problems import Invalid, listing
from dagwright.api.run import FINAL, Awaited, Phase, TaskStatus
from dagwright.engine import effort
from dagwright.engine.code.recipes import gets_code
from dagwright.engine.definition.compile import outside_reads
from dagwright.engine.definition.graph import Node
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.trigger_rules import FAILURES, SEE_ALLOWED_FAILURES, Verdict, verdict
from dagwright.engine.status.reasons import MARKS, Hold, Reason
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.outputs import RANGES, phase_of_item
from dagwright.engine.task.path import Path
from dagwright.engine.task.teardown import has_done_its_part
from dagwright.runner.protocol import TaskError

_PAST_TENSE = {
    Phase.SUCCEEDED: "succeeded",
    Phase.FAILED: "failed",
    Phase.SKIPPED: "was skipped",
    Phase.UPSTREAM_FAILED: "could not run",
    Phase.CANCELLED: "was cancelled",
}


class NotRun(NamedTuple):
    phase: Phase
    reason: Reason
    message: str


Obstacle = Hold | NotRun | None


def _waiting(names: list[str]) -> Hold:
    return Hold(Reason.WAITING_FOR_UPSTREAM, f"waiting for {listing(names)}")


def _skipped(reason: Reason, message: str) -> NotRun:
    return NotRun(Phase.SKIPPED, reason, message)


def _has_items(entry: TaskStatus) -> bool:
    """Tells whether a `forEach` has ended through its items, and not by a mark, a stop or an empty list."""
    fan = entry.for_each
    return (
        fan is not None and fan.ended == fan.count > 0 and entry.reason in (None, Reason.ITEM_FAILED, Reason.NO_ITEMS)
    )


class _Siblings:
    """Looks at the other tasks of an instance's graph."""

    def __init__(self, draft: Draft, instance: Instance) -> None:
        self.draft, self.instance, self.graph, self.name = draft, instance, instance.node.graph, instance.task.name
        self.group = instance.parent.path if instance.parent else None
        self.parents = self.graph.parents[self.name]

    def __getitem__(self, name: str) -> TaskStatus:
        entry = self.draft.get(self.group.member(name) if self.group else Path("tasks", name))
        assert entry
        return entry

    def _tell(self, names: Iterable[str]) -> str:
        return " and ".join(f"{name} {_PAST_TENSE[self[name].phase]}" for name in names)

    def _choice(self, name: str) -> list[str] | None:
        """A branch that was marked, and so made no choice, must not send the run down every side."""
        entry, branch = self[name], self.graph.nodes[name].task
        passed = entry.phase is Phase.SUCCEEDED or branch.allow_failure
        return [] if entry.chosen is None and branch.branch and entry.reason in MARKS and passed else entry.chosen

    def _in_lane(self) -> list[str]:
        """Returns the parents whose items are paired with this task's, unless they have none."""
        own = self.instance.task.for_each
        lanes = ((name, self.graph.nodes[name].task.for_each) for name in self.parents if own and own.lane)
        paired = [name for name, theirs in lanes if own and theirs and theirs.lane == own.lane]
        return [name for name in paired if self[name].phase not in FINAL or _has_items(self[name])]

    def _phases_of(self, parent: str, position: int | None) -> Iterator[tuple[Phase, str]]:
        """Yields the endings that a parent counts as, each with a name for it. `position` picks one of its items."""
        entry, for_each = self[parent], self.graph.nodes[parent].task.for_each
        if not (for_each and entry.for_each and _has_items(entry)):
            yield entry.phase, parent
        elif position is not None:
            yield phase_of_item(entry.for_each, position) or Phase.SKIPPED, f"{parent}[{position}]"
        elif for_each.count_items:
            yield from ((phase, f"an item of {parent}") for phase, at in RANGES.items() if getattr(entry.for_each, at))
        else:
            yield entry.phase, parent

    def _endings(self, position: int | None = None) -> tuple[dict[Phase, str], list[str]]:
        """Returns a few words for each ending that occurs among the parents, and the parents that have not ended."""
        effort.spend(len(self.parents))
        forgiving = self.instance.task.trigger_rule not in SEE_ALLOWED_FAILURES
        in_lane = () if position is None else self._in_lane()
        endings: dict[Phase, str] = {}
        unfinished = []
        for parent in self.parents:
            if self[parent].phase not in FINAL:
                unfinished.append(parent)
                continue
            for phase, name in self._phases_of(parent, position if parent in in_lane else None):
                is_forgiven = phase is Phase.FAILED and forgiving and self.graph.nodes[parent].task.allow_failure
                counted = Phase.UPSTREAM_FAILED if phase is Phase.CANCELLED else phase
                endings.setdefault(Phase.SUCCEEDED if is_forgiven else counted, f"{name} {_PAST_TENSE[phase]}")
        return endings, unfinished

    def _by_rule(self, undecided: list[str], position: int | None = None) -> Obstacle:
        rule, (endings, unfinished) = self.instance.task.trigger_rule, self._endings(position)
        decided = verdict(rule, frozenset(endings), len(unfinished))
        if decided is Verdict.SKIP:
            return _skipped(Reason.TRIGGER_RULE_NOT_MET, f"{' and '.join(endings.values())}, and the rule is {rule}")
        # A branch or a short circuit skips a task whatever its rule says, so nothing else is certain before them.
        if decided is None or undecided:
            return _waiting(unfinished if decided is None else undecided)
        if decided is Verdict.UPSTREAM_FAILED:
            message = " and ".join(words for phase, words in endings.items() if phase in FAILURES)
            # The ranges of a `forEach` know no other kind of failure.
            return NotRun(Phase.UPSTREAM_FAILED if position is None else Phase.FAILED, Reason.UPSTREAM_FAILED, message)
        return None

    def for_item(self, position: int) -> Obstacle:
        return self._by_rule([], position) if self._in_lane() else None

    def by_edges(self) -> Obstacle:
        graph, table, name = self.graph, self.draft.table, self.name
        if tripped := graph.first_upstream(name, table.tripped.get(self.group, 0)):
            return _skipped(Reason.SHORT_CIRCUIT, f"{tripped} skipped everything downstream")
        undecided = [armed] if (armed := graph.first_upstream(name, table.armed.get(self.group, 0))) else []
        for branch in (parent for parent in self.parents if parent in graph.branches) if graph.branches else ():
            if self[branch].phase not in FINAL:
                undecided.append(branch)
            elif (chosen := self._choice(branch)) is not None and not graph.follows_any(name, chosen):
                if graph.nodes[branch].task.latest_only:
                    return _skipped(Reason.NOT_LATEST, f"{branch} found that a later interval is due")
                return _skipped(Reason.BRANCH_NOT_TAKEN, f"{branch} chose {listing(chosen) or 'no task'}")

        if not self._in_lane():
            return self._by_rule(undecided)
        # Each item is judged by itself, once all parents have ended.
        unfinished = [parent for parent in self.parents if self[parent].phase not in FINAL] or undecided
        return _waiting(unfinished) if unfinished else None

    def by_lifetimes(self) -> Obstacle:
        """Keeps a set-up from running before its teardown has, and a task from running without its set-up."""
        for lifetime in self.graph.lifetimes_over(self.name):
            teardown = self[lifetime.teardown]
            goes_first = teardown.teardown is not None and teardown.teardown.again
            is_set_up = self.name in lifetime.set_ups
            is_to_come = teardown.phase not in FINAL or has_done_its_part(
                self.draft, self.instance.sibling(lifetime.teardown)
            )
            if goes_first and is_to_come and (is_set_up or self.name in lifetime.between):
                awaited = Awaited(task=str(self.instance.sibling(lifetime.teardown)))
                return Hold(Reason.WAITING_FOR_TEARDOWN, f"waiting for {lifetime.teardown} to tear down first", awaited)
            if goes_first and is_set_up:
                message = f"{self._tell([lifetime.teardown])}, so what was set up before may still be there"
                return NotRun(Phase.UPSTREAM_FAILED, Reason.UPSTREAM_FAILED, message)
            for set_up in (each for each, users in lifetime.users.items() if users.get(self.name)):
                if self[set_up].phase is Phase.SKIPPED:
                    return _skipped(Reason.TRIGGER_RULE_NOT_MET, f"its set-up {self._tell([set_up])}")
                if self[set_up].phase in FAILURES:
                    return NotRun(Phase.UPSTREAM_FAILED, Reason.UPSTREAM_FAILED, f"its set-up {self._tell([set_up])}")
        return None

    def for_teardown(self) -> Obstacle:
        """A teardown waits for the last of its tasks. Before a cleared set-up, it waits only for what is under way."""
        owed = self.draft[self.instance].teardown
        for count, parent in enumerate(reversed(self.parents)):
            entry = self[parent]
            is_due_first = entry.teardown and entry.teardown.again and entry.phase not in FINAL
            if entry.is_under_way or is_due_first if owed and owed.again else entry.phase not in FINAL:
                effort.spend(count)
                return _waiting([parent])
        if not owed:
            return _skipped(Reason.NOTHING_TO_TEAR_DOWN, "nothing has been set up")
        written = self.instance.task.teardown
        assert written
        phases = {self[each].phase for each in written.of}
        if not written.needs_success or owed.again or Phase.SUCCEEDED in phases:
            return None
        phase = Phase.UPSTREAM_FAILED if phases & FAILURES else Phase.SKIPPED
        return NotRun(phase, Reason.NOTHING_TO_TEAR_DOWN, self._tell(written.of))


def _by_inputs(draft: Draft, instance: Instance) -> Obstacle:
    node = instance.node
    if instance.is_item:
        needs: Iterable[Node] = node.reads.values()
    elif instance.is_teardown:
        # A group that started without these would hold up a teardown that they wait for.
        needs = outside_reads(node)
    else:
        needs = node.needs
    unfinished = [source.name for source in needs if draft.input_version(instance, source) is None]
    return _waiting(unfinished) if unfinished else None


def _by_past(draft: Draft, instance: Instance) -> Obstacle:
    task, graph = instance.task, instance.node.graph
    if not (task.depends_on_past or task.wait_for_downstream):
        return None
    previous, run_slot_hold = draft.watch(instance, "past", draft.run.pipeline)
    nodes = (graph.nodes[name] for name in (task.name, *(graph.children[task.name] * task.wait_for_downstream)))
    needed = {node.name: node.task.allow_failure for node in nodes}
    if previous and (message := previous.obstacle(needed, draft.definition.zone)):
        return Hold(
            Reason.WAITING_FOR_PAST, message, Awaited(pipeline=draft.run.pipeline, date=previous.date, run=previous.run)
        )
    return run_slot_hold and Hold(Reason.WAITING_FOR_PAST, run_slot_hold.message, run_slot_hold.awaited)


def _by_condition(draft: Draft, instance: Instance) -> Obstacle:
    when = instance.task.when
    if when is None or instance.is_item != instance.node.when_sees_item or draft.condition_holds(instance):
        return None
    return _skipped(Reason.WHEN_FALSE, f"{when:.200} is false")


def _needs_the_store(draft: Draft, instance: Instance) -> bool:
    has_code = draft.definition.checkout is not None and gets_code(instance.task)
    if has_code or instance.is_preparation or instance.task.outputs_a_file:
        return True
    try:
        return bool(
            (instance.node.reads or instance.indexes or instance.is_callback) and draft.with_inputs(instance).parts
        )
    except (Invalid, TaskError):
        # Its attempt will fail of the same.
        return False


def _by_store(draft: Draft, instance: Instance) -> Obstacle:
    if not instance.node.has_pod or instance.is_for_each:
        return None
    if (trouble := draft.watch(instance, "store", "")) and _needs_the_store(draft, instance):
        return Hold(Reason.WAITING_FOR_STORE, f"waiting for the store: {trouble}")
    return None


def obstacle(draft: Draft, instance: Instance) -> Obstacle:
    """Returns why it must wait or ends without running, or None if it may start. Raises Invalid or TaskError."""
    if instance.is_outside_graph:
        return _by_store(draft, instance)
    if instance.is_item:
        has_lane = instance.task.for_each and instance.task.for_each.lane
        by_lane = _Siblings(draft, instance.whole).for_item(instance.indexes[-1]) if has_lane else None
        return by_lane or _by_inputs(draft, instance) or _by_condition(draft, instance) or _by_store(draft, instance)
    siblings = _Siblings(draft, instance)
    by_graph = siblings.for_teardown() if instance.is_teardown else siblings.by_edges() or siblings.by_lifetimes()
    in_run = by_graph or _by_inputs(draft, instance) or _by_past(draft, instance) or _by_condition(draft, instance)
    return in_run or _by_store(draft, instance)
