"""Counts the starts of one Pool against its rate, in a way that outlasts the controller.

An attempt counts from the decision that opens it until one window after its pod is seen to begin. The Pool's status
grants each start before it is taken, so a controller that takes over knows the most that can have happened.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from dagwright.api.pool import MOST_STARTS, PoolStatus, Rate, Starts

# A start is granted this long before it is due, so that it does not wait for the write.
_AHEAD = timedelta(seconds=2)
# While an attempt is open and for this long after a start, a tenth of the rate is granted beyond what waits. The next
# task then need not wait for a write, which would cost it the pod that was started ahead.
_BUSY = timedelta(seconds=10)
_SPARE_SHARE = 10
# The status divides a window into at most this many steps.
_STEPS = 100


class Record(NamedTuple):
    """Holds what to write to the Pool's status, and what may be taken once that has been written."""

    starts: list[Starts]
    granted: int
    ceiling: int


class Ledger:
    def __init__(self, status: PoolStatus, running: Iterable[str], now: datetime) -> None:
        """Goes on from an earlier controller's status. `running` names the pods that it has started."""
        recorded = [*status.starts, Starts(by=now, count=status.granted)]
        self._times = sorted(min(each.by, now) for each in recorded for _ in range(min(each.count, MOST_STARTS)))
        # These are the pods of open attempts that have a time.
        self._timed = set(running)
        # These have none yet. Each has its run while it is only reserved, and None once its attempt is recorded.
        self._pending: dict[str, str | None] = {}
        # This ledger has timed so many starts, and the status allows for so many.
        self._total = self._ceiling = 0

    def is_pending(self, pod: str) -> bool:
        return pod in self._pending

    def follow(
        self, recorded: Collection[str], reserved: Mapping[str, str], exists: Callable[[str], bool], now: datetime
    ) -> None:
        """Takes the pods of all open attempts. A reservation that ends with no record was no start."""
        closed = {pod for pod, run in self._pending.items() if run is None and pod not in recorded}
        started = closed | {pod for pod in recorded if pod not in self._timed and exists(pod)}
        self._times += [max([now, *self._times[-1:]])] * len(started)
        self._total += len(started)
        opened: dict[str, str | None] = {**reserved, **dict.fromkeys(recorded)}
        self._timed = (self._timed | started) & opened.keys()
        self._pending = {pod: run for pod, run in opened.items() if pod not in self._timed}

    def forget_old(self, rate: Rate, now: datetime) -> None:
        del self._times[: bisect_right(self._times, now - rate.window)]
        # The clock may have been put back.
        future = bisect_right(self._times, now)
        self._times[future:] = [now] * (len(self._times) - future)

    def _untimed(self, run: str | None, own_pods: Collection[str]) -> int:
        """A decision under way takes the place of what its run had reserved."""
        others = {pod for pod, holder in self._pending.items() if holder is None or holder != run}
        return len(others | (set(own_pods) - self._timed))

    def used(self, rate: Rate, at: datetime, run: str | None = None, own_pods: Collection[str] = ()) -> int:
        return len(self._times) - bisect_right(self._times, at - rate.window) + self._untimed(run, own_pods)

    def credit(self, run: str | None = None, own_pods: Collection[str] = ()) -> int:
        """Returns how many more starts the status allows for."""
        return self._ceiling - self._total - self._untimed(run, own_pods)

    def _is_busy(self, now: datetime) -> bool:
        return bool(self._pending or self._timed or (self._times and now < self._times[-1] + _BUSY))

    def lacks_credit(self, rate: Rate, wanted: int, now: datetime) -> bool:
        """Tells whether a new record is urgent."""
        return self.credit() < self._due_soon(rate, max(wanted, self._is_busy(now)), now)

    def _due_soon(self, rate: Rate, wanted: int, now: datetime) -> int:
        return max(0, min(wanted, rate.starts - self.used(rate, now + _AHEAD)))

    def record(self, rate: Rate, wanted: int, now: datetime) -> Record:
        """Gives up at once what the new record does not grant, as a write can succeed with no reply."""
        spare = math.ceil(rate.starts / _SPARE_SHARE) if wanted or self._is_busy(now) else 0
        more = self._due_soon(rate, wanted + spare, now)
        step = math.ceil(rate.window.total_seconds() / _STEPS)
        counts = Counter(math.ceil(each.timestamp() / step) * step for each in self._times)
        starts = [Starts(by=datetime.fromtimestamp(second, UTC), count=count) for second, count in counts.items()]
        record = Record(starts, granted := len(self._pending) + more, self._total + granted)
        self._ceiling = min(self._ceiling, record.ceiling)
        return record

    def adds_credit(self, record: Record) -> bool:
        return record.ceiling > self._ceiling

    def note_written(self, record: Record) -> None:
        self._ceiling = record.ceiling

    def next_change(self, rate: Rate, now: datetime) -> datetime | None:
        """Returns when a start next leaves the window or is about to, or the pool stops being busy."""
        moments = [each + _BUSY for each in self._times[-1:]]
        for span in (rate.window, rate.window - _AHEAD):
            first = bisect_right(self._times, now - span)
            moments += (each + span for each in self._times[first : first + 1])
        return min((moment for moment in moments if moment > now), default=None)
