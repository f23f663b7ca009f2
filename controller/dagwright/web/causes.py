"""Names each kind of span for a chart, and gives it the look that the style sheet knows."""

from typing import NamedTuple

from dagwright.engine.status.reasons import Reason
from dagwright.remote import spans


class Cause(NamedTuple):
    words: str
    look: str


_CAUSES: dict[str, Cause] = {
    spans.WORK: Cause("Work", "work"),
    spans.EARLIER_WORK: Cause("Earlier attempts", "earlier"),
    spans.STARTING: Cause("Pod start-up", "starting"),
    spans.WAITING: Cause("Waiting", "for-time"),
    Reason.WAITING_FOR_CHILD: Cause("Child run", "child"),
    Reason.WAITING_TO_RETRY: Cause("Retry delay", "for-retry"),
    Reason.NOT_YET: Cause("Sensor checks", "for-others"),
    Reason.WAITING_FOR_TIME: Cause("Waiting for a time", "for-time"),
    Reason.WAITING_FOR_APPROVAL: Cause("Waiting for approval", "for-person"),
    Reason.PAUSED: Cause("Paused", "for-person"),
    Reason.WAITING_FOR_SLOT: Cause("Waiting for a slot of the run", "for-slot"),
    Reason.WAITING_FOR_POOL: Cause("Waiting for a pool", "for-pool"),
    Reason.WAITING_FOR_RUN_SLOT: Cause("Waiting for a run slot", "for-slot"),
    Reason.REOPENED: Cause("Waiting for a run slot", "for-slot"),
    Reason.WAITING_FOR_SAME_DATE: Cause("Waiting for a run of the same date", "for-others"),
    Reason.WAITING_FOR_PAST: Cause("Waiting for an earlier date", "for-others"),
    Reason.WAITING_FOR_PIPELINE: Cause("Waiting for another pipeline", "for-others"),
    Reason.WAITING_FOR_DATASET: Cause("Waiting for a dataset", "for-others"),
    Reason.WAITING_FOR_TEARDOWN: Cause("Waiting for a teardown", "for-others"),
    Reason.WAITING_FOR_PREPARATION: Cause("Waiting for code or an environment", "for-others"),
    Reason.WAITING_FOR_BUILD: Cause("Waiting for another run's build", "for-others"),
}


def cause_of(kind: str) -> Cause:
    """Any other wait is trouble, which has the name that Kubernetes or the controller gave it."""
    return _CAUSES.get(kind) or Cause(f"Held up: {kind}", "held")
