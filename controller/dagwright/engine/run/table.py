"""Holds a run's entries, with the counts and indexes that follow from them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from dagwright.api.run import FINAL, OPEN, Phase, PipelineRunStatus, TaskStatus
from dagwright.engine import effort
from dagwright.engine.definition.compile import Definition
from dagwright.engine.run.line import Line
from dagwright.engine.run.worklist import Worklist
from dagwright.engine.status.diff import changed_keys
from dagwright.engine.status.reasons import ROUTINE, Reason
from dagwright.engine.status.waiting import cause_of_wait, is_stuck
from dagwright.engine.task.instance import Instance, instance_at, preparation_of
from dagwright.engine.task.path import SECTIONS, Path, Section, entries_of

# The key of an output costs about this much in status.
ENTRY_BYTES = 10
# If more entries differ, the table is built again.
_MOST_FOLLOWED = 200


def inline_bytes(texts: Iterable[str | None]) -> int:
    given = list(filter(None, texts))
    return len("".join(given).encode()) + ENTRY_BYTES * len(given)


def _inline_bytes(entry: TaskStatus) -> int:
    if fan := entry.for_each:
        return inline_bytes((entry.output, fan.items.text if fan.items else None, *fan.outputs.values()))
    return len(entry.output.encode()) + ENTRY_BYTES if entry.output else 0


def _has_same_outputs(old: TaskStatus, new: TaskStatus) -> bool:
    """Spares counting the bytes of a `forEach` each time that only its ranges change."""
    before, after = old.for_each, new.for_each
    same_items = before is after or bool(
        before and after and before.outputs is after.outputs and before.items is after.items
    )
    return old.output is new.output and same_items


def _urgency(entry: TaskStatus) -> int:
    """Ranks what holds a run up: first trouble with an attempt, then any other wait, and last the past."""
    return 0 if entry.phase in OPEN or entry.spent else 2 if entry.reason == Reason.WAITING_FOR_PAST else 1


def _toggle(index: dict[Any, dict[Path, Any]], key: Hashable, path: Path, value: Any, sign: int) -> None:
    if sign > 0:
        index.setdefault(key, {})[path] = value
    elif index[key].pop(path) is not None and not index[key]:
        del index[key]


class Table:
    """A key of None stands for the run itself. Callbacks are in no index but `open` and those about preparations."""

    def __init__(self, definition: Definition, status: PipelineRunStatus) -> None:
        effort.spend(20 * (len(status.tasks) + len(status.items) + len(status.callbacks)))
        self.definition, self.work, self.line = definition, Worklist(), Line()
        self._entries: dict[Section, dict[str, TaskStatus]] = {
            section: dict(getattr(status, section)) for section in SECTIONS
        }
        # These are a status's own maps, for each section that has not changed since it was read or written.
        self._shared: dict[Section, dict[str, TaskStatus]] = {each: getattr(status, each) for each in SECTIONS}
        self.instances: dict[Path, Instance] = {}
        self.inline_bytes = self.stored_bytes = self.ended_tasks = self.unfinished_callbacks = 0
        # These two cover all that lies within a container, at any depth.
        self.unfinished: Counter[Path | None] = Counter()
        self.held: dict[Path | None, dict[Path, tuple[int, tuple[int, ...], Path]]] = {}
        # For each container, these count what within it waits, by cause. What is at work counts under None.
        self.activity: defaultdict[Path, Counter[str | None]] = defaultdict(Counter)
        # These need a person: for an "approval", or as they are "stuck" or have "failed".
        self.needing: dict[str, dict[Path, Instance]] = {}
        self.items: dict[Path, dict[Path, Instance]] = {}
        # Open attempts are listed under their section (items under "tasks"), their `forEach`, and under their pool.
        # Tasks whose pods wait are listed under "ahead".
        self.open: dict[Hashable, dict[Path, Instance]] = {}
        # These are the preparations that have not ended. What waits for one is listed by its name, and by container.
        self.preparing: dict[None, dict[Path, Instance]] = {}
        self.waiting_for: dict[Hashable, dict[Path, Instance]] = {}
        # These are the teardowns that have something to tear down.
        self.owed: dict[None, dict[Path, Instance]] = {}
        # For each graph, these are the short circuits that have tripped and those that still could, as its bits.
        self.tripped: defaultdict[Path | None, int] = defaultdict(int)
        self.armed: defaultdict[Path | None, int] = defaultdict(int)
        self._unfinished_in_items: dict[Hashable, dict[Path, Instance]] = {}
        self._waiting_for_room: dict[Path, Instance] = {}
        # The decision keeps here what, apart from the entries, all instances were last judged by.
        self.judged_by: object = None
        for path, entry in entries_of(status):
            if instance := instance_at(definition, path):
                self.instances[path] = instance
                self._count(instance, entry, 1)
                self.wake(instance)

    def __getitem__(self, instance: Instance) -> TaskStatus:
        section, key = instance.path
        return self._entries[section][key]

    def get(self, path: Path) -> TaskStatus | None:
        return self._entries[path.section].get(path.key)

    def section(self, section: Section) -> dict[str, TaskStatus]:
        """Returns a map for a status. It is not changed afterwards."""
        if section not in self._shared:
            self._shared[section] = self._entries[section].copy()
        return self._shared[section]

    def size(self, section: Section) -> int:
        return len(self._entries[section])

    def follow(self, status: PipelineRunStatus) -> bool:
        """Makes the table equal to the status. Returns False, with nothing changed, if too much differs."""
        differing: list[Path] = []
        for section in SECTIONS:
            if (theirs := getattr(status, section)) is not self._shared.get(section):
                ours = self._entries[section]
                gone = ours.keys() - theirs.keys() if section != "tasks" or len(ours) != len(theirs) else ()
                differing += (Path(section, key) for key in (*changed_keys(ours, theirs), *gone))
        if len(differing) > _MOST_FOLLOWED:
            return False
        instances = [self.instances.get(path) or instance_at(self.definition, path) for path in differing]
        if None in instances:
            return False
        for instance in filter(None, instances):
            self.set(instance, instance.path.entry_in(status))
        self._shared = {section: getattr(status, section) for section in SECTIONS}
        return True

    def set(self, instance: Instance, new: TaskStatus | None, *, wake: bool = True) -> None:
        """Sets or removes an entry, and wakes what that could let move."""
        effort.spend(25)
        path, entries = instance.path, self._entries[instance.path.section]
        self._shared.pop(path.section, None)
        old = entries.get(path.key)
        has_same_outputs = old is not None and new is not None and _has_same_outputs(old, new)
        if old:
            self._count(instance, old, -1, outputs=not has_same_outputs)
        if new is None:
            self.work.forget(path)
            self.leave_line(instance)
            self.activity.pop(path, None)
            del entries[path.key], self.instances[path]
        else:
            entries[path.key], self.instances[path] = new, instance
            self._count(instance, new, 1, outputs=not has_same_outputs)
            if wake:
                self.wake(instance)
        if not instance.is_outside_graph:
            self._wake_others(instance, old, new)
        elif instance.is_preparation and old and new and old.phase is not new.phase:
            concerned = self.instances if old.phase is Phase.SUCCEEDED else self.waiting_for.get(path.key, {})
            for each in concerned.values():
                self.wake(each)
        if old and old.waits_for and old.waits_for.preparation:
            self.wake(preparation_of(self.definition, old.waits_for.preparation))
        if new is None or ((instance.is_callback or instance.is_item) and new.phase in FINAL):
            while self._waiting_for_room:
                self.wake(self._waiting_for_room.popitem()[1])

    def wait_for_room(self, instance: Instance) -> None:
        """Wakes a `forEach` or an item when an entry is removed, or an item or a callback ends."""
        self._waiting_for_room[instance.path] = instance

    def _count(self, instance: Instance, entry: TaskStatus, sign: int, *, outputs: bool = True) -> None:
        """Adds the entry to the counts and indexes, or takes it out."""
        path, is_unfinished = instance.path, entry.phase not in FINAL
        parent = instance.parent.path if instance.parent else None
        if entry.has_open_pod:
            for key in (path.section if instance.is_outside_graph else "tasks", instance.is_item and parent):
                if key:
                    _toggle(self.open, key, path, instance, sign)
            if entry.pool:
                _toggle(self.open, ("pool", entry.pool), path, instance, sign)
        elif entry.waiting_pod:
            _toggle(self.open, "ahead", path, instance, sign)
        if entry.waits_for and entry.waits_for.preparation and entry.reason == Reason.WAITING_FOR_PREPARATION:
            for awaited in (entry.waits_for.preparation, *(each.path for each in instance.ancestors)):
                _toggle(self.waiting_for, awaited, path, instance, sign)
        if is_unfinished and not instance.is_callback and not (instance.is_container and entry.phase in OPEN):
            self._count_activity(instance, entry, sign)
        if instance.is_outside_graph:
            if instance.is_callback:
                self.unfinished_callbacks += sign * is_unfinished
            elif is_unfinished:
                _toggle(self.preparing, None, path, instance, sign)
                if entry.reason not in ROUTINE:
                    _toggle(self.held, None, path, (_urgency(entry), (-1,), path), sign)
            return
        if outputs:
            self.inline_bytes += sign * _inline_bytes(entry)
        self.stored_bytes += sign * entry.output_bytes
        if is_unfinished:
            # A container that is running only repeats what holds up something within it.
            is_held = entry.reason not in ROUTINE and not (instance.is_container and entry.phase in OPEN)
            for key in (None, *(each.path for each in instance.ancestors)):
                self.unfinished[key] += sign
                if not self.unfinished[key]:
                    del self.unfinished[key]
                if is_held:
                    _toggle(self.held, key, path, (_urgency(entry), instance.order, path), sign)
            if instance.indexes:
                _toggle(self._unfinished_in_items, instance.node, path, instance, sign)
        elif path.section == "tasks":
            self.ended_tasks += sign
        if entry.phase is Phase.FAILED and not any(each.task.allow_failure for each in (instance, *instance.ancestors)):
            _toggle(self.needing, "failed", path, instance, sign)
        if instance.is_item:
            _toggle(self.items, parent, path, instance, sign)
        if entry.teardown:
            _toggle(self.owed, None, path, instance, sign)
        if instance.task.short_circuit and (is_unfinished or entry.short_circuited):
            bits = self.armed if is_unfinished else self.tripped
            bits[parent] ^= instance.node.graph.bit[instance.task.name]
            if not bits[parent]:
                del bits[parent]

    def _count_activity(self, instance: Instance, entry: TaskStatus, sign: int) -> None:
        if entry.reason == Reason.WAITING_FOR_APPROVAL:
            _toggle(self.needing, "approval", instance.path, instance, sign)
        elif is_stuck(entry):
            _toggle(self.needing, "stuck", instance.path, instance, sign)
        if instance.parent and ((cause := cause_of_wait(entry)) or entry.phase in OPEN):
            for each in instance.ancestors:
                self.activity[each.path][cause] += sign

    def wake(self, instance: Instance) -> None:
        """Lists the instance for a visit, unless it has ended and nothing follows from that."""
        if (entry := self.get(instance.path)) is None:
            return
        self.leave_line(instance)
        if entry.phase not in FINAL or instance.is_item or entry.teardown:
            self.work.add(instance, ending=instance.is_container and entry.phase is not Phase.WAITING)
        else:
            self.work.forget(instance.path)

    def wake_all(self) -> None:
        for instance in self.instances.values():
            self.wake(instance)

    def leave_line(self, instance: Instance) -> None:
        """A `forEach` that has nothing in line any more may start another item."""
        if instance.path in self.line:
            self.line.remove(instance)
            for ancestor in instance.ancestors:
                if ancestor.is_for_each and ancestor.path not in self.line.within:
                    self.wake(ancestor)

    def children(self, instance: Instance) -> list[Instance]:
        """Returns the items or tasks that have an entry directly within a container."""
        if instance.is_for_each:
            return list(self.items.get(instance.path, {}).values())
        return [member for member in instance.members() if member.path in self.instances]

    def descendants(self, instance: Instance) -> list[Instance]:
        return [each for child in self.children(instance) for each in (child, *self.descendants(child))]

    def _wake_others(self, instance: Instance, old: TaskStatus | None, new: TaskStatus | None) -> None:
        for ancestor in instance.ancestors:
            self.wake(ancestor)
        if old is None or new is None:
            return
        if instance.is_container and (old.phase, old.stopping, old.teardown) != (new.phase, new.stopping, new.teardown):
            for child in self.descendants(instance):
                self.wake(child)
        elif old.for_each and new.for_each and new.for_each.ended < old.for_each.ended:
            # An item that is marked as before must be counted again, though its own entry is the same.
            for child in self.children(instance):
                self.wake(child)
        if instance.is_item:
            return
        graph, name = instance.node.graph, instance.task.name
        followers: list[str] = []
        if any(each.teardown and each.teardown.again for each in (old, new)):
            followers += (*graph.lifetimes[name].waits_for, *graph.teardowns_after.get(name, ()))
        if has_result_changed := old.phase in FINAL or new.phase in FINAL:
            followers += graph.with_downstream([name]) if instance.task.short_circuit else graph.children[name]
            self._wake_readers(instance)
        if has_result_changed or old.is_under_way != new.is_under_way:
            followers += graph.teardowns_after.get(name, ())
        effort.spend(3 * len(followers))
        for follower in followers:
            self.wake(instance.sibling(follower))

    def _wake_readers(self, source: Instance) -> None:
        for reader in source.node.needed_by:
            if static := self.instances.get(Path("tasks", reader.name)):
                self.wake(static)
            if reader.graph is source.node.graph and not reader.task.for_each:
                self.wake(source.sibling(reader.task.name))
                continue
            for each in list(self._unfinished_in_items.get(reader, {}).values()):
                if each.indexes[: len(source.indexes)] == source.indexes:
                    self.wake(each)
