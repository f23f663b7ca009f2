"""Clears tasks so that they run again, with Airflow's meaning, together with what that entails."""

from collections.abc import Iterable
from enum import IntEnum

from dagwright.api.run import FINAL, OPEN, Phase, Stop, TeardownStatus
from dagwright.engine import effort, ranges
from dagwright.engine.definition.compile import outside_reads
from dagwright.engine.definition.graph import Graph
from dagwright.engine.definition.teardowns import Lifetime
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.trigger_rules import FAILURES
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task import items, outputs, saving
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.instance import Instance, within
from dagwright.engine.task.stopping import cleared, reopened

CLEARED_AS_FAILED = frozenset({*FAILURES, Phase.CANCELLED})
# These never ran, and would otherwise blame a failure that is no longer there.
_DOOMED = (Phase.UPSTREAM_FAILED, Phase.CANCELLED)


class Extent(IntEnum):
    """Says how much of a task runs again. If two reasons ask for different extents, the greater holds."""

    # Something within it has been cleared, which the caller sees to.
    INSIDE = 1
    FAILURES = 2
    WHOLE = 3


def has_failure(draft: Draft, instance: Instance) -> bool:
    entry = draft[instance]
    if entry.phase in CLEARED_AS_FAILED or (entry.for_each and entry.for_each.failed):
        return entry.reason != Reason.MARKED_SUCCEEDED
    looks_within = entry.reason != Reason.MARKED_SUCCEEDED and not entry.stopping
    return looks_within and any(has_failure(draft, child) for child in draft.table.children(instance))


def clear_whole(draft: Draft, instance: Instance, stop: Stop | None = None) -> None:
    """Clears all of an instance. If it is under way, it is stopped first."""
    entry = draft[instance]
    if entry.phase in OPEN or (entry.is_wait_in_progress and entry.child):
        draft[instance] = changed(
            entry, stopping=stop or Stop(reason=Reason.CLEARED, message="cleared", since=draft.now)
        )
        return
    if instance.is_item:
        items.take_back(draft, instance)
    if entry.for_each:
        within_it = [draft[each] for each in draft.table.descendants(instance)]
        highest = max([entry.item_attempts, *(max(each.attempt, each.item_attempts) for each in within_it)])
        entry = changed(entry, item_attempts=highest)
        draft.remove_within(instance)
    draft[instance] = cleared(entry)
    if instance.is_group:
        Clearing(draft, instance).add(draft[instance].members or (), Extent.WHOLE).carry_out()


def reopen(draft: Draft, container: Instance) -> None:
    """Makes a container that has ended wait to start again, with all that it has done."""
    if container.is_item:
        items.take_back(draft, container)
    if draft[container].phase in FINAL:
        draft[container] = changed(reopened(draft[container]), inputs=draft[container].inputs)
        if container.is_for_each and draft[container].for_each:
            items.update(draft, container, next=0)


def _resume_items(draft: Draft, instance: Instance) -> None:
    fan, has_ended = draft[instance].for_each, draft[instance].phase in FINAL
    assert fan
    for item in draft.table.children(instance):
        if draft[item].phase in FINAL and ranges.holds(fan.failed, item.indexes[-1]):
            draft.remove(item)
        elif has_failure(draft, item):
            resume(draft, item)
    reopen(draft, instance)
    items.update(
        draft,
        instance,
        failed="",
        resumable=ranges.union(fan.resumable, fan.failed) if fan.of_groups else "",
        ended=fan.ended - ranges.size(fan.failed),
        next=0,
        attempts_before=draft[instance].item_attempts,
        # An item that has an entry holds on to its value.
        relist=fan.relist or (has_ended and not draft.table.children(instance)),
    )


def resume(draft: Draft, instance: Instance) -> None:
    """Clears what has failed or was cancelled within a container, and all of anything else."""
    if instance.is_for_each and draft[instance].for_each:
        _resume_items(draft, instance)
    elif instance.is_group:
        reopen(draft, instance)
        failed = (member.task.name for member in instance.members() if has_failure(draft, member))
        Clearing(draft, instance).add(failed, Extent.FAILURES).carry_out()
    else:
        clear_whole(draft, instance)


class Clearing:
    """Collects which tasks of one graph run again, adds what their teardowns call for, and then clears them."""

    def __init__(self, draft: Draft, group: Instance | None, stop: Stop | None = None) -> None:
        self._draft, self._group, self._stop = draft, group, stop
        self.graph: Graph = (group and group.node.members) or draft.definition.graph
        self.extents: dict[str, Extent] = {}
        # These teardowns run before their set-ups run again.
        self._first: set[str] = set()

    def __getitem__(self, name: str) -> Instance:
        return within(self._group, self.graph, name)

    def add(self, names: Iterable[str], extent: Extent) -> "Clearing":
        for name in names:
            self.extents[name] = max(extent, self.extents.get(name, extent))
        return self

    def add_doomed(self, roots: Iterable[str], phases: Iterable[Phase] = _DOOMED) -> "Clearing":
        """Adds what could not run downstream of these."""
        among, phases = set(roots), tuple(phases)
        below = (name for name in self.graph.with_downstream(among) if name not in among)
        return self.add([name for name in below if self._draft[self[name]].phase in phases], Extent.FAILURES)

    def add_cancelled(self) -> "Clearing":
        """Adds what a cancel or a timeout had cut short."""
        names = (name for name in self.graph.nodes if self._draft[self[name]].phase is Phase.CANCELLED)
        return self.add(list(names), Extent.FAILURES)

    def _add_for(self, lifetime: Lifetime) -> None:
        draft, extents, name = self._draft, self.extents, lifetime.teardown
        entry = draft[self[name]]
        is_owed = entry.teardown is not None and entry.phase is not Phase.SUCCEEDED
        is_running = entry.is_under_way or (entry.phase is Phase.WAITING and entry.spent is not None)
        has_begun = is_running or entry.phase in (Phase.SUCCEEDED, Phase.FAILED)
        if extents.keys().isdisjoint(lifetime.waits_for):
            return
        if entry.phase in FINAL:
            self.add([name], Extent.WHOLE)
        if not lifetime.of:
            self._first |= {name} if is_running else set()
            return
        if has_begun and not extents.keys().isdisjoint(lifetime.between):
            self.add(lifetime.of, Extent.WHOLE)
        # A set-up that only goes on with its failed items has set nothing up twice.
        again = [
            each
            for each in lifetime.of
            if each in extents and (has_begun or extents[each] is Extent.WHOLE or not self[each].is_container)
        ]
        self.add(again, Extent.WHOLE)
        if again and is_owed:
            self._first.add(name)
            self.add(lifetime.of, Extent.WHOLE)
            for inner in (self.graph.lifetimes[each] for each in lifetime.between if each in self.graph.lifetimes):
                self.add(inner.of if draft[self[inner.teardown]].teardown else (), Extent.WHOLE)

    def _complete(self, kept: str | None) -> None:
        before = None
        while before != (before := (dict(self.extents), set(self._first))):
            effort.spend(5 * len(self.graph.nodes))
            self.add_doomed(self.extents)
            for lifetime in self.graph.lifetimes.values():
                if kept not in (lifetime.teardown, *lifetime.of):
                    self._add_for(lifetime)
            self.extents.pop(kept or "", None)
        # A `forEach` keeps what succeeded only if what its items read is not being made again, but for a set-up.
        set_ups = {each for lifetime in self.graph.lifetimes.values() for each in lifetime.of}
        for name, extent in self.extents.items():
            node = self.graph.nodes[name]
            if extent is Extent.FAILURES and node.task.for_each and self._draft[self[name]].phase in FINAL:
                read = {
                    source
                    for each in node.with_members()
                    for source in (*each.reads.values(), *(each.list_reads.values() if each is not node else ()))
                }
                if any(each.graph is self.graph and each.task.name in self.extents.keys() - set_ups for each in read):
                    self.extents[name] = Extent.WHOLE

    def _pin_inputs(self, teardown: Instance) -> None:
        """A teardown removes what was set up, so it keeps the outputs that it was set up from."""
        draft, name, is_here = self._draft, teardown.task.name, teardown.node.graph is self.graph
        owed = draft[teardown].teardown
        assert owed
        is_first = is_here and name in self._first
        for node in outside_reads(teardown.node):
            is_cleared = node.graph is self.graph and node.task.name in self.extents
            is_redone_first = is_here and node.task.name in {
                *self.graph.lifetimes[name].between,
                *self.graph.lifetimes[name].of,
            }
            entry = draft[source := teardown.near(node)]
            if node.name not in owed.pinned and (
                is_first or (is_cleared and entry.phase in FINAL and not is_redone_first)
            ):
                saved = saving.save(draft, draft.output(source), f"the output of {source} for {teardown}")
                version = outputs.version_of(entry) if entry.phase in FINAL else 0
                pins = {"pinned": owed.pinned | {node.name: saved}, "inputs": owed.inputs | {node.name: version}}
                owed = owed.model_copy(update=pins)
        draft[teardown] = changed(draft[teardown], teardown=owed.model_copy(update={"again": owed.again or is_first}))

    def _stop_users(self, lifetime: Lifetime) -> None:
        draft = self._draft
        stop = Stop(
            reason=Reason.SET_UP_CLEARED, message=f"stopped, as {lifetime.teardown} must run first", since=draft.now
        )
        for each in map(self.__getitem__, lifetime.between):
            if draft[each].is_under_way and not (draft[each].stopping or each.is_teardown):
                draft[each] = changed(draft[each], stopping=stop)

    def carry_out(self, keeping: Instance | None = None) -> list[Instance]:
        """Returns the tasks that were cleared. `keeping` has just been marked, and stays so. Raises TaskError."""
        draft, group = self._draft, self._group and self._group.path
        if not self.extents:
            return []
        self._complete(keeping.task.name if keeping else None)
        for teardown in list(draft.table.owed.get(None, {}).values()):
            if group is None or any(each.path == group for each in teardown.ancestors):
                self._pin_inputs(teardown)
        chosen = [self[name] for name in self.graph.order if name in self.extents]
        for instance in chosen:
            self._clear(instance, self.extents[instance.task.name])
        for name in self._first:
            if self.graph.lifetimes[name].of:
                self._stop_users(self.graph.lifetimes[name])
        return sorted(chosen, key=lambda each: each.node.index)

    def _clear(self, instance: Instance, extent: Extent) -> None:
        draft, name = self._draft, instance.task.name
        if name in self._first and draft[instance].is_under_way:
            return
        if instance.is_teardown and draft[instance].phase is Phase.SUCCEEDED:
            # A teardown that is cleared by itself runs again.
            is_alone = self.extents.keys().isdisjoint(self.graph.lifetimes[name].set_ups)
            draft[instance] = changed(draft[instance], teardown=TeardownStatus() if is_alone else None)
        if extent is Extent.WHOLE:
            clear_whole(draft, instance, self._stop)
        elif extent is Extent.FAILURES:
            resume(draft, instance)
        else:
            reopen(draft, instance)
