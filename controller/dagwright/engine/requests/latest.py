"""Moves a run over to the Pipeline as it is now."""

from dagwright.api.fields import Json, compact_json
from dagwright.api.problems import listing
from dagwright.api.run import FINAL, OPEN, Phase, PipelineRunStatus, TaskStatus, TeardownStatus
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.run.callbacks import without_undefined
from dagwright.engine.run.facts import Pinned
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.entries import carried, has_same_shape
from dagwright.engine.task.instance import Instance, instance_at, of_node
from dagwright.engine.task.path import Path, entries_of
from dagwright.engine.task.stopping import reopened
from dagwright.runner.protocol import TaskError


def _check(status: PipelineRunStatus, definition: Definition) -> None:
    entries = [(path, entry) for path, entry in entries_of(status) if path.section != "callbacks"]
    if running := [str(path) for path, entry in entries if path.section == "tasks" and entry.phase in OPEN]:
        raise TaskError(f"the definition cannot change while {listing(running)} is running; cancel the run first")
    for path, entry in entries:
        task = (found := instance_at(definition, path)) and found.task
        if entry.teardown and entry.phase not in FINAL and not (task and task.teardown):
            raise TaskError(f"the teardown {path} has yet to run, and the Pipeline no longer has it")
        if (
            entry.is_wait_in_progress
            and entry.child
            and not (found and task and task.run_pipeline and not found.is_container)
        ):
            raise TaskError(f"the definition of {path} cannot change while it waits for {entry.child}")


class _Carrying:
    def __init__(self, status: PipelineRunStatus) -> None:
        self._status = status
        # A task that is taken out may be put back later, and must not use its pods' names again.
        self.attempts_before = status.attempts_before
        self.entries: dict[Path, TaskStatus] = {}
        self._items: dict[Path, list[int]] = {}
        for key in status.items:
            name, steps = Path("items", key).steps()
            if isinstance(last := steps.pop(), int):
                whole = Path.of_task(name)
                for step in steps:
                    whole = whole.step(step)
                self._items.setdefault(whole, []).append(last)

    def carry(self, instance: Instance, *, is_new: bool) -> None:
        old = None if is_new else instance.path.entry_in(self._status)
        fits = old is not None and (instance.is_item or has_same_shape(old, instance.node))
        if old and instance.is_item:
            entry = changed(old, members=[each.task.name for each in instance.members()] or None)
        else:
            highest = max((old.attempt, old.item_attempts) if old else (0,))
            entry = carried(
                old,
                instance.node,
                self._floor()
                if is_new or (old and not fits) or instance.indexes
                else max(highest, self.attempts_before),
            )
        if entry.phase not in FINAL and not (entry.is_wait_in_progress and entry.child):
            entry = reopened(entry)
        self.entries[instance.path] = entry
        for member in instance.members():
            self.carry(member, is_new=(old is not None and not fits) or is_new)
        for index in self._items.get(instance.path, ()) if fits and instance.is_for_each else ():
            self.carry(instance.item(index), is_new=False)
        has_more_to_do = any(self.entries[member.path].phase not in FINAL for member in instance.members())
        if has_more_to_do and entry.phase in FINAL and not instance.indexes:
            self.entries[instance.path] = reopened(entry)
        elif has_more_to_do and entry.phase in FINAL:
            for member in (each for each in instance.members() if self.entries[each.path].phase not in FINAL):
                self.entries[member.path] = changed(self.entries[member.path], phase=Phase.CANCELLED)

    def _floor(self) -> int:
        return max((max(entry.attempt, entry.item_attempts) for _, entry in entries_of(self._status)), default=0)


def _owing(entries: dict[Path, TaskStatus], definition: Definition, before: Definition | None) -> None:
    """Makes a teardown that is new run for the set-ups that have started already."""
    for name, task in definition.tasks.items():
        was_one = before is not None and name in before.tasks and before.tasks[name].teardown
        if task.teardown and not was_one and (entry := entries[Path.of_task(name)]).phase not in FINAL:
            instance = of_node(definition.nodes[name])
            set_ups = (
                entries[instance.sibling(each).path] for each in instance.node.graph.lifetimes[task.name].set_ups
            )
            if any(each.attempt or each.phase is Phase.SUCCEEDED for each in set_ups):
                entries[instance.path] = changed(entry, teardown=entry.teardown or TeardownStatus())


def redefined(status: PipelineRunStatus, before: Definition | None, pinned: Pinned, params: Json) -> PipelineRunStatus:
    """Returns the status under a newer definition. What has ended stays so. Raises Invalid or TaskError."""
    definition = pinned.revision.definition
    _check(status, definition)
    carrying = _Carrying(status)
    for node in definition.graph.nodes.values():
        carrying.carry(of_node(node), is_new=False)
    _owing(entries := carrying.entries, definition, before)
    dropped = (entry for path, entry in entries_of(status) if path.section != "callbacks" and path not in entries)
    update = {
        "revision": pinned.revision.name,
        "workspace": pinned.workspace,
        "params": compact_json(resolve_params(definition.spec.params, params)),
        "attempts_before": max([status.attempts_before, *(max(each.attempt, each.item_attempts) for each in dropped)]),
        **{
            section: {p.key: entry for p, entry in entries.items() if p.section == section}
            for section in ("tasks", "items")
        },
    }
    return without_undefined(status, definition).model_copy(update=update)
