"""Who among those that are due gets a pod now: by priority, within the run's limit, a `forEach`'s and a pool's."""

from collections import Counter, defaultdict

from dagwright.api.run import Phase, TaskStatus
from dagwright.engine.agenda import WAITING_FOR_SLOT
from dagwright.engine.board import Board
from dagwright.engine.schedule.siblings import Hold
from dagwright.engine.task import attempts
from dagwright.engine.task.attempts import changed
from dagwright.engine.task.path import Instance, open_in

WAITING_FOR_POOL = "WaitingForPool"
POOL_NOT_FOUND = "PoolNotFound"
SLOT_WAITS = (WAITING_FOR_SLOT, WAITING_FOR_POOL, POOL_NOT_FOUND)


def new_item(board: Board, item: Instance) -> TaskStatus:
    fan = board.tasks[item.task].for_each
    return TaskStatus(phase=Phase.WAITING, attempt=fan.attempts_before if fan else 0)


def open_attempt(board: Board, instance: Instance) -> str:
    status = board.entries[instance.group].get(instance.key) or new_item(board, instance)
    pod = instance.pod_name(board.facts.run.name, board.facts.run.uid, status.attempt + 1)
    task = board.task(instance)
    opened = attempts.opened(status, pod, keep_history=task.sensor is None)
    board[instance] = changed(opened, pool=task.pool, opened_at=board.now.replace(microsecond=0))
    board.create.append(instance)
    return pod


class _Slots:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._free = board.definition.spec.max_active_tasks
        self._items: Counter[str] = Counter()
        self._pooled: defaultdict[str, set[str]] = defaultdict(set)
        for instance, entry in (*board.tasks.open_attempts(), *open_in("items", board.entries["items"])):
            self.take(instance, str(entry.pod), entry.pool)

    def take(self, instance: Instance, pod: str, pool: str | None) -> None:
        self._free -= 1
        self._items[instance.task] += 1
        if pool:
            self._pooled[pool].add(pod)

    def hold_on(self, instance: Instance) -> Hold | None:
        board, task = self._board, self._board.task(instance)
        if self._free <= 0:
            return Hold(WAITING_FOR_SLOT, f"maxActiveTasks is {board.definition.spec.max_active_tasks}")
        if task.for_each and task.for_each.max_active and self._items[task.name] >= task.for_each.max_active:
            return Hold(WAITING_FOR_SLOT, f"forEach.maxActive is {task.for_each.max_active}")
        if task.pool and (hold := board.facts.world.pool_hold(task.pool, task.priority, self._pooled[task.pool])):
            # A place in the pool's queue is worth having only for what the run could start.
            wants = board.wants.setdefault(task.pool, [])
            spare = ((task.for_each and task.for_each.max_active) or self._free + self._items[task.name]) - self._items[
                task.name
            ]
            if len(wants) < min(self._free, spare):
                wants.append(task.priority)
            return hold
        return None


def start_due(board: Board) -> None:
    if not board.due:
        return
    slots, tasks, place = _Slots(board), board.definition.tasks, board.definition.places
    for instance in sorted(board.due, key=lambda each: (-tasks[each.task].priority, place[each.task])):
        if (hold := slots.hold_on(instance)) is None:
            slots.take(instance, open_attempt(board, instance), tasks[instance.task].pool)
        elif instance.key in board.entries[instance.group]:
            status = attempts.archived(board[instance], keep_history=tasks[instance.task].sensor is None)
            board[instance] = changed(status, reason=hold.reason, message=hold.message)
        elif (
            hold.reason != WAITING_FOR_SLOT
            and (parent := board.tasks[instance.task]).phase is Phase.RUNNING
            and not parent.reason
        ):
            board.tasks[instance.task] = changed(
                parent, reason=hold.reason, message=f"{parent.message}; {hold.message}"
            )
    board.due = []
