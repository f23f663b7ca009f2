"""Tracks whether each teardown has something to tear down."""

from dagwright.api.run import Phase, TaskStatus, TeardownStatus
from dagwright.engine.run.draft import Draft
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.outputs import Entries

_OWED = TeardownStatus.model_construct()


def note_start(draft: Draft, instance: Instance) -> None:
    """Records, in the write that starts a set-up, that its teardowns must run."""
    if not draft.definition.has_teardowns or instance.is_item or instance.is_outside_graph:
        return
    for lifetime in instance.node.graph.lifetimes_over(instance.task.name):
        teardown = instance.sibling(lifetime.teardown)
        is_to_come = draft[teardown].phase is not Phase.SUCCEEDED
        if instance.task.name in lifetime.set_ups and is_to_come and not draft[teardown].teardown:
            draft[teardown] = changed(draft[teardown], teardown=_OWED)


def as_new(teardown: Instance, entry: TaskStatus, entries: Entries) -> TaskStatus:
    """Makes a teardown that a newer definition has added run for the set-ups that have started already."""
    set_ups = (
        entries(teardown.sibling(name).path) for name in teardown.node.graph.lifetimes[teardown.task.name].set_ups
    )
    if any(each and (each.attempt or each.phase is Phase.SUCCEEDED) for each in set_ups):
        return changed(entry, teardown=entry.teardown or _OWED)
    return entry


def has_done_its_part(draft: Draft, instance: Instance) -> bool:
    """Tells whether a teardown that has ended owes nothing more. A set-up that waits for it may then run."""
    entry = draft[instance]
    if entry.phase is Phase.SUCCEEDED or entry.reason == Reason.NOTHING_TO_TEAR_DOWN:
        return True
    if not (entry.teardown and entry.teardown.again):
        return False
    is_for_all = instance.task.teardown is not None and not instance.task.teardown.of
    return entry.phase is Phase.SKIPPED or (entry.phase is Phase.FAILED and (instance.task.allow_failure or is_for_all))
