"""Decides which pods are started ahead now, and which of those that wait are given up."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from dagwright.api.run import Ahead, RunPhase
from dagwright.engine.ahead.fitness import can_wait, reads_secrets
from dagwright.engine.ahead.forecast import MOST_LEAD, Forecast
from dagwright.engine.ahead.logins import accepts_early_secrets
from dagwright.engine.definition.graph import Node
from dagwright.engine.run.draft import Draft
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.instance import Instance, of_node
from dagwright.engine.task.observations import Idle, Unused
from dagwright.engine.task.usage import memory_to_start_with

_MOST_WAITING = 16
_A_MOMENT = timedelta(seconds=2)
# A run that has more open pods than this is busy enough, and no more tasks than this are considered.
_MOST_OPEN = _MOST_CONSIDERED = 64


class Plan(NamedTuple):
    create: list[Instance]
    wake_at: datetime | None = None


def _firsts(node: Node) -> Iterator[Node]:
    """Yields the task, or for a group the tasks that it begins with."""
    if node.members is None or node.task.for_each:
        yield node
        return
    for name in node.members.order[:_MOST_CONSIDERED]:
        yield from () if node.members.parents[name] else _firsts(node.members.nodes[name])


def _next_after(node: Node) -> Iterator[Node]:
    for each in node.with_groups():
        if children := each.graph.children[each.task.name]:
            yield from (first for name in children for first in _firsts(each.graph.nodes[name]))
            return


def _upcoming(draft: Draft, forecast: Forecast) -> list[Node]:
    """Returns the tasks that follow the open ones soon, nearest first."""
    running = draft.table.open.get("tasks", {}).values()
    if len(running) > _MOST_OPEN or draft.halt or draft.status.phase is not RunPhase.RUNNING:
        return []
    sources = [each.node for each in sorted(running, key=lambda each: each.order) if not each.indexes]
    found: dict[Node, None] = {}
    for count, node in enumerate(queue := list(sources)):
        followers = [each for each in islice(_next_after(node), _MOST_CONSIDERED - len(found)) if each not in found]
        end = forecast.end(node) if followers else None
        if end and (count < len(sources) or end.at < draft.now + timedelta(seconds=MOST_LEAD)):
            found |= dict.fromkeys(followers)
            queue += followers
    return list(found)


def _about_to_start_until(draft: Draft, instance: Instance) -> datetime | None:
    """A task that is ready may wait a moment for a pool to grant its start, or for an environment that exists."""
    entry = draft[instance]
    if entry.reason not in (Reason.WAITING_FOR_POOL, Reason.WAITING_FOR_PREPARATION) or not entry.waits:
        return None
    is_idle = isinstance(draft.look_up(("observation", str(entry.waiting_pod))), Idle)
    return until if (until := entry.waits[-1].since + _A_MOMENT) > draft.now and is_idle else None


def plan(draft: Draft) -> Plan:
    """Follows from the entries alone, once all else has moved. An attempt gets one pod ahead at most."""
    table, world = draft.table, draft.world
    may_reserve, unwanted = world.can_hand_over() and world.has_room_to_spare(), dict(table.open.get("ahead", {}))
    if not (may_reserve or unwanted):
        return Plan([])
    forecast, template = Forecast(draft), world.pod_template()
    room = min(_MOST_WAITING, draft.definition.spec.max_active_tasks - len(table.open.get("tasks", ())))
    create: list[Instance] = []
    moments: list[datetime | None] = []
    for node in _upcoming(draft, forecast):
        entry = draft[instance := of_node(node)]
        if room <= 0 or not (entry.waiting_pod or (may_reserve and entry.ahead is None)):
            continue
        seen = draft.look_up(("observation", entry.waiting_pod)) if entry.waiting_pod else None
        if isinstance(seen, Unused) or not ((ready := forecast.ready(node)) and can_wait(node, template)):
            continue
        if ready.may_change_secrets and reads_secrets(node.task, template) and not accepts_early_secrets(node.task):
            continue
        due_at = ready.at - forecast.lead(node)
        if not entry.waiting_pod and due_at > draft.now:
            moments.append(due_at)
            continue
        if not entry.waiting_pod:
            ahead = Ahead(
                pod=instance.path.name_ahead(draft.run.name, draft.run.uid, entry.attempt + 1), since=draft.now
            )
            draft.note(instance, ahead=ahead, memory=memory_to_start_with(instance, entry, world.state()))
        create += [] if isinstance(seen, Idle) else [instance]
        moments.append(ready.until)
        unwanted.pop(instance.path, None)
        room -= 1
    for instance in sorted(unwanted.values(), key=lambda each: each.order):
        if room > 0 and (until := _about_to_start_until(draft, instance)):
            moments.append(until)
            room -= 1
        elif given_up := draft[instance].ahead:
            draft.note(instance, ahead=given_up.model_copy(update={"pod": None}))
    return Plan(create, min(filter(None, moments), default=None))
