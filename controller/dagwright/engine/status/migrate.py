"""Brings a status that an earlier release wrote up to date. Those did not pin the list of a `forEach`."""

import contextlib
from datetime import datetime

from dagwright.api.problems import Invalid
from dagwright.api.run import FINAL, Phase, Saved, Stop
from dagwright.engine import ranges
from dagwright.engine.definition.revision import Revision
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.facts import Decision, Facts
from dagwright.engine.run.table import Table
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task import items, saving
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.instance import Instance, of_node
from dagwright.engine.task.outputs import RANGES
from dagwright.runner.protocol import TaskError


def _original_list(draft: Draft, instance: Instance) -> Saved | None:
    """Works the list out again. That gives the same one, unless a task that it reads has run since."""
    entry = draft[instance]
    started_at = entry.started_at or next((each.started_at for each in reversed(entry.history)), None)
    for source in (draft[instance.near(node)] for node in instance.node.list_reads.values()):
        if source.phase not in FINAL or (source.finished_at and (not started_at or source.finished_at > started_at)):
            return None
    with contextlib.suppress(Invalid, TaskError):
        if entry.for_each and len(found := draft.current_list(instance)) == entry.for_each.count:
            return saving.save(draft, found, f"the list of {instance}")
    return None


def _pin_list(draft: Draft, instance: Instance) -> None:
    entry, saved = draft[instance], _original_list(draft, instance)
    ended = sum(ranges.size(getattr(entry.for_each, field)) for field in RANGES.values())
    items.update(draft, instance, items=saved or Saved(), ended=ended, relist=entry.phase is Phase.WAITING)
    if saved is None and entry.phase is Phase.RUNNING and not entry.stopping:
        stop = Stop(reason=Reason.CLEARED, message="the list that it started with has changed", since=draft.now)
        draft[instance] = changed(draft[instance], stopping=stop)


def migrate(facts: Facts, now: datetime) -> Decision | None:
    """Returns None if there is nothing to do."""
    if not isinstance(revision := facts.revision, Revision):
        return None
    entries = ((node, facts.status.tasks.get(node.name)) for node in revision.definition.fan_outs)
    if not (unpinned := [node for node, entry in entries if entry and entry.for_each and not entry.for_each.items]):
        return None

    def pin_all() -> Decision:
        draft = Draft(facts, revision, Table(revision.definition, facts.status), now)
        for node in unpinned:
            _pin_list(draft, of_node(node))
        return Decision(draft.result(), revision, draft.store, is_partial=True)

    return facts.cache.value("migrated", (facts.status, facts.refused), pin_all, keep=False)
