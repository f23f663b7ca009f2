"""Clears tasks so that they run again, with Airflow's meaning, together with what that entails."""

from collections.abc import Iterable
from enum import IntEnum

from dagwright.api.run import FINAL, OPEN, Phase, Stop, TeardownStatus
from dagwright.engine import effort, ranges
from dagwright.engine.definition.compile import outside_reads
from dagwright.engine.definition.graph import Graph, Node
from dagwright.engine.definition.teardowns import Lifetime
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.trigger_rules import FAILURES
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task import items, leftovers, outputs, saving
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.instance import Instance, within
from dagwright.engine.task.stopping import cleared, reopened
from dagwright.runner.protocol import TaskError

CLEARED_AS_FAILED = frozenset({*FAILURES, Phase.CANCELLED})
# These never ran, and would otherwise blame a failure that is no longer there.
_DOOMED = (Phase.UPSTREAM_FAILED, Phase.CANCELLED)


class Extent(IntEnum):
    """Says how much of a task runs again. If two reasons ask for different extents, the greater holds."""

    # Something within it has been cleared, which the caller sees to.
    INSIDE = 1
    # The same, and that had succeeded.
    REDONE_INSIDE = 2
    FAILURES = 3
    WHOLE = 4


def has_failure(draft: Draft, instance: Instance) -> bool:
    entry = draft[instance]
    if entry.phase in CLEARED_AS_FAILED or (entry.for_each and entry.for_each.failed):
        return entry.reason != Reason.MARKED_SUCCEEDED
    looks_within = entry.reason != Reason.MARKED_SUCCEEDED and not entry.stopping
    return looks_within and any(has_failure(draft, child) for child in draft.table.children(instance))


def is_tearing_down(draft: Draft, teardown: Instance) -> bool:
    """Tells whether a teardown has begun and not ended, also between attempts and after a clear of its own."""
    entry, graph = draft[teardown], teardown.node.graph
    if entry.phase is not Phase.WAITING or entry.is_under_way or entry.spent or entry.checks:
        return entry.phase not in FINAL
    set_ups = (graph.nodes[name].name for name in graph.lifetimes[teardown.task.name].of)
    return entry.teardown is not None and not entry.teardown.inputs.keys().isdisjoint(set_ups)


def has_success(draft: Draft, instance: Instance) -> bool:
    """Tells whether the instance, or anything within it, has succeeded or may be about to."""
    entry = draft[instance]
    if entry.phase is Phase.SUCCEEDED or ((fan := entry.for_each) and (fan.succeeded or (fan.of_groups and fan.next))):
        return True
    if not instance.is_container:
        return entry.is_under_way
    return any(has_success(draft, child) for child in draft.table.children(instance))


def clear_whole(draft: Draft, instance: Instance, stop: Stop | None = None) -> None:
    """Clears all of an instance. If it is under way, it is stopped first.

    A `stop` comes with a request, which is refused with TaskError if it would lose sight of something that is set up.
    """
    entry = draft[instance]
    if entry.phase in OPEN or (entry.is_wait_in_progress and entry.child):
        draft[instance] = changed(
            entry, stopping=stop or Stop(reason=Reason.CLEARED, message="cleared", since=draft.now)
        )
        return
    if stop and (obstacle := leftovers.obstacle_to_clearing(draft, instance)):
        raise TaskError(obstacle)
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
    keeps_its_list = not has_ended or leftovers.obstacle_to_clearing(draft, instance)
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
        relist=fan.relist or not (keeps_its_list or draft.table.children(instance)),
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


def _read_by_items(node: Node) -> set[Node]:
    inner_lists = (source for each in node.with_members() if each is not node for source in each.list_reads.values())
    return {*inner_lists, *(source for each in node.with_members() for source in each.reads.values())}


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

    def add_overtaken(self) -> "Clearing":
        """Adds what is yet to run though the teardown that should wait for it has begun or ended."""
        for lifetime in self.graph.lifetimes.values():
            if self._draft[self[lifetime.teardown]].phase in FINAL or self._has_begun(lifetime.teardown):
                waiting = [each for each in lifetime.waits_for if self._draft[self[each]].phase not in FINAL]
                self.add(waiting, Extent.INSIDE)
        return self

    def _has_begun(self, teardown: str) -> bool:
        entry = self._draft[self[teardown]]
        has_skipped_itself = entry.phase is Phase.SKIPPED and outputs.version_of(entry) > 0
        has_run = has_skipped_itself or entry.phase in (Phase.SUCCEEDED, Phase.FAILED)
        return has_run or is_tearing_down(self._draft, self[teardown])

    def _add_for(self, lifetime: Lifetime, kept: str | None) -> None:
        """Adds what has to run again for the sake of one teardown."""
        extents, name = self.extents, lifetime.teardown
        entry = self._draft[self[name]]
        if name in extents and entry.teardown and entry.teardown.again:
            # Its set-ups could not run because it failed.
            self.add([each for each in lifetime.of if self._draft[self[each]].phase in _DOOMED], Extent.WHOLE)
        if name == kept or extents.keys().isdisjoint(lifetime.waits_for):
            return
        if entry.phase in FINAL:
            # One that has failed first removes the rest, and is cleared whole after that.
            self.add([name], Extent.FAILURES if entry.phase is Phase.FAILED and lifetime.of else Extent.WHOLE)
        if not lifetime.of:
            self._first |= {name} if is_tearing_down(self._draft, self[name]) else set()
            return
        set_ups = [each for each in lifetime.of if each != kept]
        if self._has_begun(name) and not extents.keys().isdisjoint((*lifetime.between, *set_ups)):
            self.add(set_ups, Extent.WHOLE)
        is_owed = entry.teardown is not None and entry.phase is not Phase.SUCCEEDED
        if is_owed and any(map(self._sets_up_again, set_ups)):
            self._tear_down_first(lifetime, set_ups)

    def _sets_up_again(self, name: str) -> bool:
        """A container that only goes on with what failed in it sets nothing up twice."""
        if (extent := self.extents.get(name)) is None:
            return False
        if extent is Extent.FAILURES and self[name].is_for_each:
            return self._may_get_another_list(self[name])
        return extent in (Extent.WHOLE, Extent.REDONE_INSIDE) or not self[name].is_container

    def _may_get_another_list(self, for_each: Instance) -> bool:
        sources = for_each.node.list_reads.values()
        is_remade = any(each.graph is self.graph and each.task.name in self.extents for each in sources)
        return is_remade or self._draft.inputs(for_each) != self._draft[for_each].inputs

    def redoes_a_success(self) -> bool:
        """Tells whether the clear, with all that it entails, repeats something that has succeeded."""
        self._complete(None)
        whole = (self[name] for name, extent in self.extents.items() if extent is Extent.WHOLE)
        return Extent.REDONE_INSIDE in self.extents.values() or any(has_success(self._draft, each) for each in whole)

    def _tear_down_first(self, lifetime: Lifetime, set_ups: list[str]) -> None:
        self._first.add(lifetime.teardown)
        self.add(set_ups, Extent.WHOLE)
        for name in lifetime.between & self.graph.lifetimes.keys():
            if self._draft[self[name]].teardown:
                self.add(self.graph.lifetimes[name].of, Extent.WHOLE)

    def _add_stale_items(self) -> None:
        """A `forEach` keeps what succeeded only if what its items read is not being made again, but for a set-up."""
        set_ups = {each for lifetime in self.graph.lifetimes.values() for each in lifetime.of}
        remade = {self.graph.nodes[name] for name in self.extents.keys() - set_ups}
        for name in [name for name, extent in self.extents.items() if extent is Extent.FAILURES]:
            node = self.graph.nodes[name]
            if node.task.for_each and self._draft[self[name]].phase in FINAL and remade & _read_by_items(node):
                self.extents[name] = Extent.WHOLE

    def _complete(self, kept: str | None) -> None:
        before = None
        while before != (before := (dict(self.extents), set(self._first))):
            effort.spend(5 * len(self.graph.nodes))
            self.add_doomed(self.extents)
            self._add_stale_items()
            for lifetime in self.graph.lifetimes.values():
                self._add_for(lifetime, kept)
            self.extents.pop(kept or "", None)

    def _goes_first(self, teardown: Instance) -> bool:
        return teardown.node.graph is self.graph and teardown.task.name in self._first

    def _would_lose(self, teardown: Instance, source: Instance) -> bool:
        """Tells whether the clear takes away an output that the teardown needs as it is now."""
        if self._goes_first(teardown):
            return True
        name = source.task.name
        if source.node.graph is not self.graph or name not in self.extents or self._draft[source].phase not in FINAL:
            return False
        if teardown.node.graph is not self.graph:
            return True
        lifetime = self.graph.lifetimes[teardown.task.name]
        return name not in lifetime.between and name not in lifetime.of

    def _pin_inputs(self, teardown: Instance, before: outputs.Entries) -> None:
        """A teardown removes what was set up, so it keeps the outputs that it was set up from."""
        draft, owed = self._draft, self._draft[teardown].teardown
        assert owed
        pinned, inputs = dict(owed.pinned), dict(owed.inputs)
        for source in map(teardown.near, outside_reads(teardown.node)):
            if (name := source.node.name) not in pinned and self._would_lose(teardown, source):
                ended = old if (old := before(source.path)) and old.phase in FINAL else None
                value, entry = draft.output(source, before if ended else None), ended or draft[source]
                pinned[name] = saving.save(draft, value, f"the output of {source} for {teardown}")
                inputs[name] = outputs.version_of(entry) if entry.phase in FINAL else 0
        owed = TeardownStatus(again=owed.again or self._goes_first(teardown), pinned=pinned, inputs=inputs)
        draft[teardown] = changed(draft[teardown], teardown=owed)

    def _stop_users(self, lifetime: Lifetime) -> None:
        draft = self._draft
        stop = Stop(
            reason=Reason.SET_UP_CLEARED, message=f"stopped, as {lifetime.teardown} must run first", since=draft.now
        )
        for each in map(self.__getitem__, lifetime.between):
            if draft[each].is_under_way and not (draft[each].stopping or each.is_teardown):
                draft[each] = changed(draft[each], stopping=stop)

    def carry_out(self, keeping: Instance | None = None, before: outputs.Entries | None = None) -> list[Instance]:
        """Returns the tasks that were cleared. Raises TaskError.

        `keeping` has just been marked, and stays so. `before` has the entries from before that mark.
        """
        draft, group = self._draft, self._group and self._group.path
        if not self.extents:
            return []
        self._complete(keeping.task.name if keeping else None)
        for teardown in list(draft.table.owed.get(None, {}).values()):
            if group is None or any(each.path == group for each in teardown.ancestors):
                self._pin_inputs(teardown, before or draft.get)
        chosen = [self[name] for name in self.graph.order if name in self.extents]
        for instance in chosen:
            self._clear(instance, self.extents[instance.task.name])
        for name in self._first:
            if self.graph.lifetimes[name].of:
                self._stop_users(self.graph.lifetimes[name])
        return sorted(chosen, key=lambda each: each.node.index)

    def _still_owed(self, teardown: Instance) -> TeardownStatus | None:
        """Returns what is left to do for a teardown that is cleared after it has begun."""
        entry, lifetime = self._draft[teardown], self.graph.lifetimes[teardown.task.name]
        # A set-up that is under way and goes on will not say again that it has started.
        going_on = (name for name in lifetime.set_ups if self.extents.get(name) is not Extent.WHOLE)
        is_set_up = any(self._draft[self[name]].is_under_way for name in going_on)
        # One that was only marked as failed has nothing to make up for.
        owes_nothing = entry.phase is Phase.SUCCEEDED or not (entry.teardown or outputs.version_of(entry))
        if owes_nothing and not (is_set_up or self.extents.keys().isdisjoint(lifetime.set_ups)):
            return None
        owed = entry.teardown or TeardownStatus()
        if not self.extents.keys().isdisjoint(lifetime.waits_for):
            return owed
        # It is cleared by itself. The attempts of its set-ups are noted, to tell that they can no longer be used.
        attempts = {self[name].node.name: outputs.version_of(self._draft[self[name]]) for name in lifetime.of}
        return owed.model_copy(update={"inputs": attempts | owed.inputs})

    def _clear(self, instance: Instance, extent: Extent) -> None:
        draft, name = self._draft, instance.task.name
        if name in self._first and draft[instance].is_under_way:
            return
        if instance.is_teardown and self._has_begun(name):
            draft[instance] = changed(draft[instance], teardown=self._still_owed(instance))
        if extent is Extent.WHOLE:
            clear_whole(draft, instance, self._stop)
        elif extent is Extent.FAILURES:
            resume(draft, instance)
        else:
            reopen(draft, instance)
