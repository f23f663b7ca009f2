"""Lets a task wait with no pod, where that is worth a new pod's start."""

from __future__ import annotations

import time
from typing import Any

# A pod sits out waits that are shorter than this, until it has been looking for as long.
SHORT_SECONDS = 5
_LONGEST_ADDED_PAUSE = 30
# This key of `ti.resume` marks a wait that Airflow would spend in one process, so `execution_timeout` covers all of it.
UNBROKEN = "unbroken"


class Pause(BaseException):
    """Ends the pod for some seconds. An operator's `except Exception` does not catch it."""

    def __init__(self, seconds: float, awaited: str) -> None:
        super().__init__(awaited)
        self.seconds = seconds


def pause_for(interval: float, in_pod: float, waited: float) -> float | None:
    """Returns how long to go with no pod between two looks, or None to stay.

    `in_pod` is how long this pod has been looking, and `waited` how long the task has.
    """
    if interval < SHORT_SECONDS and in_pod < SHORT_SECONDS:
        return None
    return max(interval, SHORT_SECONDS, min(waited / 4, _LONGEST_ADDED_PAUSE))


def tell(ti: Any, awaited: str) -> None:
    """Says what the task waits for, in its log and in the message of its next pause."""
    if vars(ti).get("awaited") != awaited:
        print(f"waiting for {awaited}", flush=True)
    ti.awaited = awaited


def awaited_by(ti: Any, otherwise: str) -> str:
    return str(vars(ti).get("awaited", otherwise))


def deadline_of(task: Any, ti: Any) -> float:
    """Returns when the task's `execution_timeout` ends, counted from its try's first pod."""
    limit = task.execution_timeout
    return float(ti.resume["started"] + limit.total_seconds() if limit else "inf")


class Poller:
    """Spends the time between the looks of one wait."""

    def __init__(self, ti: Any, since: float) -> None:
        self._ti, self._since, self._arrived = ti, since, time.time()

    def sleep(self, interval: float) -> None:
        """Raises Pause, unless the interval is short."""
        now = time.time()
        if (seconds := pause_for(interval, now - self._arrived, now - self._since)) is not None:
            raise Pause(seconds, awaited_by(self._ti, "the sensor's next poke"))
        time.sleep(interval)
