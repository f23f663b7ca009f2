"""`forEach`: a task whose items each run on their own. Only live items have entries; the rest are ranges."""

from collections import defaultdict
from itertools import islice

from dagwright.api import limits
from dagwright.api.problems import Invalid
from dagwright.api.run import FINAL, ForEachStatus, Phase, Stop, TaskStatus
from dagwright.engine import ranges
from dagwright.engine.board import Board
from dagwright.engine.orders import obeying
from dagwright.engine.progress import move_waiting
from dagwright.engine.run.slots import new_item
from dagwright.engine.task.attempts import changed, clipped
from dagwright.engine.task.path import Instance
from dagwright.engine.task.results import finish, invalid
from dagwright.runner.protocol import TaskError

# How many failed items keep their entry, and with it their message.
_FAILURES_KEPT = 20
_RANGES = {Phase.SUCCEEDED: "succeeded", Phase.SKIPPED: "skipped", Phase.FAILED: "failed"}


def expand(board: Board, name: str) -> None:
    task = Instance.of_task(name)
    try:
        count = len(board.scopes.items(name))
    except (Invalid, TaskError) as error:
        finish(board, task, invalid(error))
        return
    old = board[task]
    # Clearing only what failed keeps the items that succeeded.
    fan = old.for_each if old.for_each and old.for_each.count == count else ForEachStatus(count=count)
    board[task] = TaskStatus(
        phase=Phase.RUNNING,
        attempt=old.attempt + 1,
        started_at=board.now.replace(microsecond=0),
        history=old.history,
        item_attempts=old.item_attempts,
        output_bytes=old.output_bytes,
        for_each=fan.model_copy(update={"attempts_before": old.item_attempts}),
    )


def items_by_task(board: Board) -> defaultdict[str, list[Instance]]:
    grouped: defaultdict[str, list[Instance]] = defaultdict(list)
    for key in board.entries["items"]:
        item = Instance("items", key)
        grouped[item.task].append(item)
    return grouped


class FanOut:
    def __init__(self, board: Board, name: str, items: list[Instance]) -> None:
        self._board, self._name, self._task = board, name, board.definition.tasks[name]
        self._items = sorted(items, key=lambda item: item.position)

    @property
    def _fan(self) -> ForEachStatus:
        fan = self._board.tasks[self._name].for_each
        assert fan
        return fan

    @property
    def _halt(self) -> Stop | None:
        return self._board.tasks[self._name].stopping or self._board.halt

    def advance(self) -> None:
        board = self._board
        for item in self._items:
            if board[item].phase is Phase.WAITING:
                move_waiting(board, item)
        self._fold()
        while not self._halt and (fresh := self._next_items()):
            if self._task.has_pod:
                # They get an entry only if they get a pod.
                board.due += fresh
                break
            for item in fresh:
                board[item] = new_item(board, item)
                move_waiting(board, item)
            self._items += fresh
            self._fold()
        self._conclude()

    def _live(self) -> list[Instance]:
        return [item for item in self._items if self._board[item].phase not in FINAL]

    def _next_items(self) -> list[Instance]:
        fan, task, known = self._fan, self._task, {item.position for item in self._items}
        assert task.for_each
        room = limits.LIVE_ITEMS - len(self._board.entries["items"])
        if task.has_pod:
            room = min(room, self._board.definition.spec.max_active_tasks)
        elif task.for_each.max_active:
            room = min(room, task.for_each.max_active - len(self._live()))
        unstarted = (n for n in ranges.gaps((fan.succeeded, fan.skipped, fan.failed), fan.count) if n not in known)
        # Each task may always have one, so that failures kept for show cannot take all the room.
        return [Instance.of_item(self._name, n) for n in islice(unstarted, max(room, 0 if self._live() else 1))]

    def _fold(self) -> None:
        """Moves the items that have ended into the ranges."""
        board, fan, ended = self._board, self._fan, defaultdict(list)
        for item in self._items:
            if (phase := board[item].phase) in FINAL:
                ended[phase].append(item)
        update = {
            field: ranges.add(getattr(fan, field), (item.position for item in ended[phase]))
            for phase, field in _RANGES.items()
            if ended[phase]
        }
        highest = max(board.tasks[self._name].item_attempts, *(board[item].attempt for item in self._items), 0)
        spare = len(board.entries["items"]) < limits.LIVE_ITEMS // 2
        kept = ended[Phase.FAILED][: _FAILURES_KEPT if spare else 1]
        gone = {item for items in ended.values() for item in items} - set(kept)
        for item in gone:
            del board.entries["items"][item.key]
        self._items = [item for item in self._items if item not in gone]
        board[Instance.of_task(self._name)] = changed(
            board.tasks[self._name], for_each=fan.model_copy(update=update), item_attempts=highest
        )

    def _conclude(self) -> None:
        board, fan, live, task = self._board, self._fan, self._live(), Instance.of_task(self._name)
        done, failed = (
            sum(map(ranges.size, each)) for each in ((fan.succeeded, fan.skipped, fan.failed), (fan.failed,))
        )
        if live or (done < fan.count and not self._halt):
            troubled = next((item for item in live if board[item].reason not in (None, "Starting")), None)
            told = f"; item {troubled.position}: {board[troubled].message}" if troubled else ""
            message = clipped(f"{done:,} of {fan.count:,} items have ended{told}")
            board[task] = changed(board[task], reason=troubled and board[troubled].reason, message=message)
            return
        phase, reason, message = Phase.SUCCEEDED, None, None
        if (stop := self._halt) and (done < fan.count or board[task].stopping):
            for item in self._items:
                del board.entries["items"][item.key]
            stopped = changed(
                board[task], reason=stop.reason, message=stop.message, finished_at=board.now.replace(microsecond=0)
            )
            board[task] = obeying(stopped, stop, had_begun=True)
            # A task that was cleared goes again in the next plan.
            board.wake_at = board.now
            return
        if failed:
            first = self._items[0]
            told = f"{failed:,} of {fan.count:,} items failed; item {first.position}: {board[first].message}"
            phase, reason, message = Phase.FAILED, "ItemFailed", clipped(told)
        elif not fan.succeeded:
            phase, reason, message = (
                Phase.SKIPPED,
                "NoItems",
                "every item was skipped" if fan.count else "the list is empty",
            )
        board.outputs.seal(self._name)
        finished_at = board.now.replace(microsecond=0)
        board[task] = changed(board[task], phase=phase, reason=reason, message=message, finished_at=finished_at)
