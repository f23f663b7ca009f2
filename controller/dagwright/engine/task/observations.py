"""An observation is what the edge of the system tells the engine about an open attempt."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from dagwright.api.run import Awaited
from dagwright.api.usage import Usage
from dagwright.engine.status.reasons import Reason


@dataclass(frozen=True)
class NotCreated:
    """Nothing was ever started for the attempt. With `retry_at`, that was tried and must wait."""

    reason: str = Reason.STARTING
    message: str = "the pod is starting"
    retry_at: datetime | None = None
    awaited: Awaited | None = None


@dataclass(frozen=True)
class Starting:
    uid: str
    node: str | None
    created_at: datetime
    reason: str
    message: str
    awaited: Awaited | None = None


@dataclass(frozen=True)
class Running:
    uid: str
    node: str | None
    started_at: datetime


@dataclass(frozen=True)
class Stopping:
    """Something is ending the attempt, and it is not yet known to have stopped."""

    uid: str
    node: str | None
    reason: str
    message: str


@dataclass(frozen=True)
class Vanished:
    """The pod was removed with no word from its kubelet, so its process may still be running."""

    node_responds: bool


@dataclass(frozen=True)
class Idle:
    """A pod that was started ahead can be handed a job, and has not been. It has no UID while it is being created."""

    uid: str | None = None
    node: str | None = None


@dataclass(frozen=True)
class Unused:
    """A pod that was started ahead has certainly run no job, and never will."""


class Outcome(Enum):
    SUCCEEDED = auto()
    SKIPPED = auto()
    FAILED = auto()
    # It goes on in another pod after a wait.
    DEFERRED = auto()
    # It was ended from outside, perhaps after doing some of its work.
    INTERRUPTED = auto()
    # It is certain not to have run.
    NEVER_RAN = auto()
    # It cannot be started as it is written, so a retry would not help.
    INVALID = auto()


class Lack(NamedTuple):
    """Says that a pod did not find its "code" or its "environment" in the store, and so did none of its work."""

    what: str
    architecture: str
    node: str | None = None


@dataclass(frozen=True)
class Ended:
    outcome: Outcome
    reason: str | None = None
    message: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    # This is JSON text.
    output: str | None = None
    # If this is true, that text is a value with a list of its parts in the store.
    has_parts: bool = False
    # An attempt that has not succeeded can leave this in place of an output.
    left: str | None = None
    # This is the branch annotation, if the task put one on its own pod.
    branch: str | None = None
    # The runner vouches that the work ran to its end.
    vouched: bool = False
    # The cause of the failure will not pass, so there is no retry and no further check.
    final: bool = False
    # The object of a `resource` task has ended, is gone, or was never made.
    settled: bool = False
    # The other side has asked not to be called again for this long.
    retry_after: timedelta = timedelta()
    lack: Lack | None = None
    usage: Usage | None = None
    # This is when the runner was ready for its job.
    ready_at: datetime | None = None
    # The pod of a sensor has made this many checks.
    checks: int = 1


Observation = NotCreated | Starting | Running | Stopping | Vanished | Ended
# A pod that was started ahead has two more states.
Sighting = Observation | Idle | Unused
