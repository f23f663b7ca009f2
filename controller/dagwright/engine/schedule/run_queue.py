"""Keeps the unfinished runs of one pipeline sorted, so that no question about them walks the whole queue."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from dagwright.api.run import Awaited
from dagwright.engine.schedule.deadlock import Obstacles
from dagwright.engine.schedule.siblings import Sibling
from dagwright.engine.status.reasons import Hold, Reason

Order = tuple[datetime, str, str]
K = TypeVar("K")


def _order(run: Sibling) -> Order:
    return run.date, run.created_at, run.name


def _date(run: Sibling) -> datetime:
    return run.date


def _shares_date(run: Sibling, other: Sibling) -> bool:
    """Tells whether two runs may not run together. Children of one parent may."""
    related = bool(run.parent) and run.parent == other.parent
    return run.claims_date and other.claims_date and run.date == other.date and not related


def _stopping(run: Sibling) -> str:
    return f"the pods of the deleted run {run.deleted} are still stopping"


class _Lists(dict[K, list[Sibling]]):
    """Keeps a sorted list of runs for each key. No list is empty."""

    def add(self, key: K, run: Sibling) -> None:
        insort(self.setdefault(key, []), run, key=_order)

    def remove(self, key: K, run: Sibling) -> None:
        del self[key][bisect_left(self[key], _order(run), key=_order)]
        if not self[key]:
            del self[key]

    def first_after(self, key: K, order: Order | None) -> Sibling | None:
        runs = self.get(key, [])
        return _at(runs, bisect_right(runs, order, key=_order) if order else 0)


def _at(runs: Sequence[Sibling], place: int) -> Sibling | None:
    return runs[place] if 0 <= place < len(runs) else None


class RunQueue:
    """Decides which runs get a run slot, earliest date first. All runs of one group must have the same limit."""

    def __init__(self, runs: Iterable[Sibling] = ()) -> None:
        self._runs: dict[str, Sibling] = {}
        # Running and queued runs, by group.
        self._running: _Lists[str] = _Lists()
        self._queued: _Lists[str] = _Lists()
        # Queued runs by group, date and parent. The parent is None for those that were given no date.
        self._queued_by_date: _Lists[tuple[str, datetime, str | None]] = _Lists()
        # Runs that cover an interval, by its length. In each list the starts and the ends have the same order.
        self._by_length: _Lists[timedelta] = _Lists()
        self._admitted: dict[str, Sibling] | None = None
        # These count the runs by their backfill and by whether they are out of line.
        self._counts: Counter[tuple[str, bool]] = Counter()
        for run in runs:
            self.put(run)

    def __len__(self) -> int:
        return len(self._runs)

    def get(self, name: str) -> Sibling | None:
        return self._runs.get(name)

    def put(self, run: Sibling) -> None:
        if self._runs.get(run.name) != run:
            self.remove(run.name)
            self._runs[run.name] = run
            self._file(run, add=True)

    def remove(self, name: str) -> None:
        if run := self._runs.pop(name, None):
            self._file(run, add=False)

    def _file(self, run: Sibling, *, add: bool) -> None:
        def change(lists: _Lists[K], key: K) -> None:
            (lists.add if add else lists.remove)(key, run)

        self._admitted = None
        self._counts[run.backfill, run.is_out_of_line] += 1 if add else -1
        if run.running:
            change(self._running, run.group)
        elif not run.is_out_of_line:
            change(self._queued, run.group)
            change(self._queued_by_date, (run.group, run.date, run.parent if run.claims_date else None))
        if run.stands_until:
            change(self._by_length, run.stands_until - run.date)

    def count_out_of_line(self, backfill: str = "") -> int:
        return self._counts[backfill, True]

    def has_any_out_of_line(self) -> bool:
        return any(count for (_, is_out_of_line), count in self._counts.items() if is_out_of_line)

    def count_apart(self) -> int:
        """Returns how many runs are of backfills or out of line. They do not keep the pipeline from making others."""
        return len(self._runs) - self._counts["", False]

    def _all_running(self) -> list[Sibling]:
        return sorted((run for runs in self._running.values() for run in runs), key=_order)

    def _rivals(self, run: Sibling) -> list[Sibling]:
        """Returns the running runs that count against this one's limit.

        A run that waits for the past leaves its slot to earlier dates, or the two would wait for each other.
        """
        running = self._running.get(run.group, [])
        return [other for other in running if not (other.blocked and (run.running or other.date > run.date))]

    def admitted(self) -> Mapping[str, Sibling]:
        """Returns the queued runs that may start now, by name and in order."""
        if self._admitted is None:
            admitted = list(self._admit())
            if any(run.lacks_workspace for run in admitted):
                # The quota may be full of the workspaces of runs that wait behind this one, so those go first.
                equipped = RunQueue(run for run in self._runs.values() if run.running or run.has_workspace)
                admitted = list(equipped._admit()) or admitted
            self._admitted = {run.name: run for run in admitted}
        return self._admitted

    def _admit(self) -> Iterator[Sibling]:
        running = self._all_running()
        used = Counter(run.group for run in running if not run.blocked)
        blocked = [run for run in reversed(running) if run.blocked]
        # The parents of the runs that hold each date.
        taken: dict[datetime, set[str]] = {}
        for run in running:
            if run.claims_date:
                taken.setdefault(run.date, set()).add(run.parent)
        groups, reached = set(self._queued), None
        while heads := [head for group in groups if (head := self._next_with_free_date(group, reached, taken))]:
            run = min(heads, key=_order)
            reached = _order(run)
            while blocked and blocked[-1].date <= run.date:
                used[blocked.pop().group] += 1
            if used[run.group] >= run.limit:
                # A later run has at least as many rivals.
                groups.remove(run.group)
                continue
            used[run.group] += 1
            if run.claims_date:
                taken.setdefault(run.date, set()).add(run.parent)
            yield run

    def _next_with_free_date(
        self, group: str, after: Order | None, taken: Mapping[datetime, set[str]]
    ) -> Sibling | None:
        """Returns the group's next queued run whose date is not held. All that wait for a date are skipped at once."""
        run = self._queued.first_after(group, after)
        while run and run.date in taken:
            parents = taken[run.date]
            exempt = [None, *filter(None, parents)] if len(parents) == 1 else [None]
            found = (self._queued_by_date.first_after((group, run.date, parent), after) for parent in exempt)
            if first := min(filter(None, found), key=_order, default=None):
                return first
            run = _at(self._queued[group], bisect_right(self._queued[group], run.date, key=_date))
        return run

    def _date_holder(self, run: Sibling) -> Sibling | None:
        """Returns a run that has this one's date, or is about to start with it."""
        ahead = [other for other in self.admitted().values() if _order(other) < _order(run)]
        return next((other for other in (*self._all_running(), *ahead) if _shares_date(run, other)), None)

    def hold_on(self, name: str) -> Hold | None:
        """Returns what keeps a queued or blocked run from going on."""
        if (run := self._runs.get(name)) is None:
            return None
        if run.running:
            if not run.blocked or len(self._rivals(run)) < run.limit:
                return None
        elif (not run.claims_date and len(self._runs) <= run.limit) or name in self.admitted():
            return None
        elif holder := self._date_holder(run):
            if holder.deleted:
                return Hold(Reason.WAITING_FOR_SAME_DATE, f"{_stopping(holder)}, and have the same logical date")
            return Hold(
                Reason.WAITING_FOR_SAME_DATE,
                f"{holder.name} is running for the same logical date",
                Awaited(run=holder.name),
            )
        message = f"maxActiveRuns is {run.limit}"
        # Only the first in line says so, or each deletion would cost a write for every run in the queue.
        if run in self.first_in_line() and (deleted := [other for other in self._rivals(run) if other.deleted]):
            message += f", and {_stopping(deleted[0])}"
        return Hold(Reason.WAITING_FOR_RUN_SLOT, message)

    def first_in_line(self) -> list[Sibling]:
        """Returns the first queued run of each group."""
        return [runs[0] for runs in self._queued.values()]

    def obstacles(self, run: Sibling) -> Obstacles:
        """Returns the running runs that have this one's date or count against its limit."""
        same_date = [] if run.running else [other.name for other in self._all_running() if _shares_date(run, other)]
        return Obstacles(same_date, [other.name for other in self._rivals(run)], run.limit)

    def has_other_children(self, run: Sibling) -> bool:
        """Tells whether the run's parent has another unfinished child here for the same date."""
        queued = self._queued_by_date.get((run.group, run.date, run.parent), [])[:2]
        others = (*queued, *(other for other in self._running.get(run.group, ()) if not other.deleted))
        return any((other.parent, other.date) == (run.parent, run.date) and other is not run for other in others)

    def nearest_before(self, date: datetime) -> list[Sibling]:
        """Returns a few runs, among which is the one that reaches closest to the date from before it."""
        latest = (_at(runs, bisect_left(runs, date, key=_date) - 1) for runs in self._by_length.values())
        return [*self._all_running(), *filter(None, latest)]

    def intervals_in(self, start: datetime, end: datetime) -> Iterator[tuple[datetime, datetime]]:
        """Yields each interval that a run covers and that overlaps [start, end)."""
        for length, runs in self._by_length.items():
            after = start - length
            while (run := _at(runs, bisect_right(runs, after, key=_date))) and run.date < end:
                yield run.date, run.date + length
                after = run.date
