"""Times the checks of a sensor. Those that are close together share a pod."""

import re
from datetime import datetime, timedelta

from dagwright.api.repeats import Sensor
from dagwright.api.run import TaskStatus
from dagwright.api.task import Task
from dagwright.engine.task.attempts import backed_off

# Without it, a sensor with no interval would check as fast as it could.
_SHORTEST_INTERVAL = timedelta(seconds=1)
# A longer wait is spent with no pod.
_LONGEST_IN_A_POD = timedelta(seconds=30)
# After this long, a new pod reads the Secrets afresh, and other work can have the room.
_LONGEST_STAY = timedelta(minutes=2)
_READS_ATTEMPT = re.compile(r"{{[^}]*\battempt\b")


def wait_after(sensor: Sensor, checks: int) -> timedelta:
    return max(_SHORTEST_INTERVAL, backed_off(sensor.interval, sensor.backoff, sensor.max_interval, checks - 1))


def time_in_one_pod(task: Task, entry: TaskStatus, now: datetime) -> int:
    """Returns for how many seconds the next pod may begin further checks.

    That is half of what is left at most, so that the sensor gives up only after fresh pods have checked too.
    """
    assert task.sensor
    stay = min(_LONGEST_STAY, (task.sensor.timeout - (now - (entry.first_check_at or now))) / 2)
    if task.sensor.pod_per_check or wait_after(task.sensor, entry.checks + 1) > min(stay, _LONGEST_IN_A_POD):
        return 0
    # Only the Python runner can time a check.
    has_runner = task.has_python or (task.bash and not task.timeout)
    return int(stay.total_seconds()) if has_runner and not _READS_ATTEMPT.search(task.model_dump_json()) else 0


def waits_in_one_pod(sensor: Sensor, entry: TaskStatus) -> list[float]:
    """Returns the seconds between the checks that the pod of the open attempt may make."""
    waits: list[float] = []
    while (wait := wait_after(sensor, entry.checks + len(waits) + 1)) <= _LONGEST_IN_A_POD:
        if sum(waits) + wait.total_seconds() > entry.checks_for:
            break
        waits.append(round(wait.total_seconds(), 2))
    return waits
