"""Moves a run over to the Pipeline as it is now."""

from collections.abc import Iterable, Iterator
from functools import reduce

from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import listing
from dagwright.api.run import FINAL, OPEN, PipelineRunStatus, Spent, TaskStatus
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.run.callbacks import without_undefined
from dagwright.engine.run.facts import Pinned
from dagwright.engine.task import teardown
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.entries import carried, has_same_shape, left_out
from dagwright.engine.task.instance import Instance, instance_at, of_node
from dagwright.engine.task.path import Path, entries_of
from dagwright.engine.task.stopping import reopened
from dagwright.runner.protocol import TaskError


def _check_entry(path: Path, entry: TaskStatus, found: Instance | None) -> None:
    if entry.teardown and entry.phase not in FINAL and not (found and found.task.teardown):
        raise TaskError(f"the teardown {path} has yet to run, and the Pipeline no longer has it")
    is_still_a_call = found and found.task.run_pipeline and not found.is_container
    if entry.is_wait_in_progress and entry.child and not is_still_a_call:
        raise TaskError(f"the definition of {path} cannot change while it waits for {entry.child}")


def _teardowns(definition: Definition | None) -> set[str]:
    return {name for name, node in definition.nodes.items() if node.task.teardown} if definition else set()


def _check(status: PipelineRunStatus, definition: Definition, before: Definition | None) -> None:
    kept = _teardowns(definition)
    # A teardown that is new may stand in for one that has failed.
    for path, entry in _entries(status) if kept <= _teardowns(before) else ():
        if entry.is_failed_teardown and path.task not in kept:
            raise TaskError(
                f"the teardown {path} has failed, and the Pipeline no longer has it; first mark it as succeeded"
            )
    if running := [name for name, entry in status.tasks.items() if entry.phase in OPEN]:
        raise TaskError(f"the definition cannot change while {listing(running)} is running; cancel the run first")
    for path, entry in _entries(status):
        _check_entry(path, entry, instance_at(definition, path))


def _entries(status: PipelineRunStatus) -> Iterator[tuple[Path, TaskStatus]]:
    return ((path, entry) for path, entry in entries_of(status) if path.section in ("tasks", "items"))


def _highest_attempt(entries: Iterable[TaskStatus]) -> int:
    return max((max(entry.attempt, entry.item_attempts) for entry in entries), default=0)


def _live_items(status: PipelineRunStatus) -> dict[Path, list[int]]:
    """Returns the positions of the items that have an entry, by the path of their `forEach`."""
    found: dict[Path, list[int]] = {}
    for key in status.items:
        name, steps = Path("items", key).steps()
        if isinstance(last := steps.pop(), int):
            found.setdefault(reduce(Path.step, steps, Path.of_task(name)), []).append(last)
    return found


class _Carrying:
    """Collects the entries that a run has under the newer definition."""

    def __init__(self, status: PipelineRunStatus) -> None:
        self._status, self._items = status, _live_items(status)
        # What is new numbers its attempts on from this, as it may have been there before and had pods.
        self._highest = max(status.attempts_before, _highest_attempt(entry for _, entry in _entries(status)))
        self.entries: dict[Path, TaskStatus] = {}

    def _entry(self, instance: Instance, old: TaskStatus | None, *, is_first_seen: bool) -> TaskStatus:
        if old and instance.is_item:
            entry = changed(old, members=[each.task.name for each in instance.members()] or None)
        else:
            entry = carried(old, instance.node, self._status.attempts_before if is_first_seen else self._highest)
        if entry.phase in FINAL or (entry.is_wait_in_progress and entry.child):
            return entry
        # A teardown gets all its retries anew like any task, but it must still show that it has begun.
        has_begun = entry.teardown and (entry.spent or entry.checks or entry.is_wait_in_progress)
        return changed(reopened(entry), spent=Spent() if has_begun else None)

    def carry(self, instance: Instance, *, is_new: bool = False) -> None:
        """`is_new` says that what is around the instance has changed its shape, so that its old entry is void."""
        old = None if is_new else instance.path.entry_in(self._status)
        is_reshaped = old is not None and not instance.is_item and not has_same_shape(old, instance.node)
        self.entries[instance.path] = self._entry(instance, old, is_first_seen=not (old or is_new or instance.indexes))
        for member in instance.members():
            self.carry(member, is_new=is_new or is_reshaped)
        if old and instance.is_for_each and not is_reshaped:
            for index in self._items.get(instance.path, ()):
                self.carry(instance.item(index))
        self._settle_new_members(instance)

    def _settle_new_members(self, group: Instance) -> None:
        """A group that had ended goes on with its new tasks. Within an item, they wait for a clear."""
        entry, members = self.entries[group.path], [each.path for each in group.members()]
        if entry.phase not in FINAL or all(self.entries[path].phase in FINAL for path in members):
            return
        if not group.indexes:
            self.entries[group.path] = reopened(entry)
            return
        for member in group.members():
            self.entries[member.path] = left_out(self.entries[member.path])
            self._settle_new_members(member)


def _owing(
    entries: dict[Path, TaskStatus], status: PipelineRunStatus, now: Definition, before: Definition | None
) -> None:
    """Finds the teardowns that are new, and have not run as ordinary tasks."""
    old = _teardowns(before)
    for path, entry in entries.items() if now.has_teardowns else ():
        is_to_run = entry.phase not in FINAL or path.entry_in(status) is None
        if is_to_run and (found := instance_at(now, path)) and found.is_teardown and found.node.name not in old:
            entries[path] = teardown.as_new(found, entry, entries.get)


def redefined(status: PipelineRunStatus, before: Definition | None, pinned: Pinned, params: Json) -> PipelineRunStatus:
    """Returns the status under a newer definition. What has ended stays so. Raises Invalid or TaskError."""
    definition = pinned.revision.definition
    _check(status, definition, before)
    carrying = _Carrying(status)
    for node in definition.graph.nodes.values():
        carrying.carry(of_node(node))
    _owing(entries := carrying.entries, status, definition, before)
    dropped = (entry for path, entry in _entries(status) if path not in entries)
    update = {
        "revision": pinned.revision.name,
        "workspace": status.workspace or pinned.workspace,
        "params": compact_json(resolve_params(definition.spec.params, params)),
        "attempts_before": max(status.attempts_before, _highest_attempt(dropped)),
        **{
            section: {p.key: entry for p, entry in entries.items() if p.section == section}
            for section in ("tasks", "items")
        },
    }
    return without_undefined(status, definition).model_copy(update=update)
