"""Gives pods to the instances in line: by priority, and within the limits of the run, a `forEach` and a pool."""

from dagwright.api.fields import Json
from dagwright.api.run import Awaited, TaskStatus
from dagwright.engine import effort
from dagwright.engine.ahead.adopting import adoption
from dagwright.engine.run.draft import Draft
from dagwright.engine.run.line import Limits
from dagwright.engine.status.reasons import FOR_A_SLOT, Hold, Reason
from dagwright.engine.task import attempts, sensors, teardown, usage
from dagwright.engine.task.instance import Instance

# Callbacks have this many slots of their own, so that an alert never waits behind the tasks that it is about.
# Preparations have as many.
_OWN_SLOTS = 8
# This many in each queue are told exactly which limit holds them.
_TOLD = 100


def _entry_in_line(draft: Draft, instance: Instance) -> TaskStatus:
    return attempts.archived(draft[instance], keep_history=instance.task.sensor is None)


def join_line(draft: Draft, instance: Instance) -> None:
    if draft[instance].reason not in FOR_A_SLOT:
        if pool := instance.task.pool:
            hold = Hold(Reason.WAITING_FOR_POOL, f"waiting for a slot in the pool {pool}", Awaited(pool=pool))
        elif instance.is_outside_graph:
            hold = Hold(Reason.WAITING_FOR_SLOT, f"other {instance.path.section} go first")
        else:
            hold = _run_is_full(draft)
        draft.hold(instance, hold, _entry_in_line(draft, instance))
    draft.table.line.add(instance)


def _run_is_full(draft: Draft) -> Hold:
    return Hold(Reason.WAITING_FOR_SLOT, f"maxActiveTasks is {draft.definition.spec.max_active_tasks}")


class Slots:
    """Gives out the slots of one decision. No slot comes free while it does."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._table = draft, draft.table
        self._full: set[Limits] = set()
        self.wants: dict[str, list[int]] = {}

    def _open(self, key: object) -> int:
        return len(self._table.open.get(key, ()))

    def pods_in(self, pool: str) -> set[str]:
        return {str(self._table[each].pod) for each in self._table.open.get(("pool", pool), {}).values()}

    def _hold(self, limits: Limits, first: Instance) -> Hold | None:
        if limits.section != "tasks":
            is_full = self._open(limits.section) >= _OWN_SLOTS
            return Hold(Reason.WAITING_FOR_SLOT, f"other {limits.section} go first") if is_full else None
        if (free := self._draft.definition.spec.max_active_tasks - self._open("tasks")) <= 0:
            return _run_is_full(self._draft)
        if (most := first.task.for_each and first.task.for_each.max_active) and (
            free := min(free, most - self._open(limits.for_each))
        ) <= 0:
            return Hold(Reason.WAITING_FOR_SLOT, f"forEach.maxActive is {most}")
        if limits.pool and (
            hold := self._draft.world.pool_hold(limits.pool, first.task.priority, self.pods_in(limits.pool))
        ):
            # A place in the pool's queue is worth having only for what the run could start.
            priorities = [each.task.priority for each in self._table.line.first(limits, free)]
            if first.is_item and (fan := self._table[first.whole].for_each):
                priorities += [first.task.priority] * min(free - len(priorities), fan.count - fan.next)
            self.wants.setdefault(limits.pool, []).extend(priorities)
            return hold
        return None

    def start_next(self) -> bool:
        """Opens the attempt that is next in line. Returns False if none can be opened."""
        draft, line = self._draft, self._table.line
        for limits in line.queues():
            if limits in self._full:
                continue
            effort.spend(20)
            [first] = line.first(limits, 1)
            if (hold := self._hold(limits, first)) is None:
                self._open_attempt(first)
                return True
            self._full.add(limits)
            for each in line.first(limits, _TOLD) if limits.pool or limits.for_each else ():
                draft.hold(each, hold)
        return False

    def _has_slots_to_spare(self, sensor: Instance) -> bool:
        """A sensor that stays between its checks must not keep out the work that it may be waiting for."""
        draft, fan_outs = self._draft, [each for each in sensor.ancestors if each.is_for_each]
        most = draft.definition.spec.max_active_tasks // 2
        if any(each.task.for_each and each.task.for_each.max_active for each in fan_outs):
            return False
        items = sum(fan.count - fan.ended for each in fan_outs if (fan := draft[each].for_each))
        return not sensor.task.pool and max(self._open("tasks") + 1, items) <= most and draft.world.has_room_to_spare()

    def _open_attempt(self, instance: Instance) -> None:
        draft, before = self._draft, self._draft[instance]
        pod = instance.path.pod_name(draft.run.name, draft.run.uid, before.attempt + 1)
        opened = attempts.opened(before, pod, keep_history=instance.task.sensor is None)
        own: Json = {"pool": instance.task.pool, "opened_at": draft.second, "inputs": draft.inputs(instance)}
        own["environment"] = before.environment
        if instance.task.on_out_of_memory or before.memory:
            own["memory"] = usage.memory_to_start_with(instance, before, draft.world.state())
        if instance.task.sensor and self._has_slots_to_spare(instance):
            own["checks_for"] = sensors.time_in_one_pod(instance.task, before, draft.now)
        draft[instance] = opened.model_copy(update=own | adoption(draft, instance))
        teardown.note_start(draft, instance)
        draft.create[instance.path] = instance
