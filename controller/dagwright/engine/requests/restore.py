"""Holds copies from a backup. They have new UIDs and as a rule no status, so they look like work never begun."""

from datetime import datetime

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import PipelineRunStatus, RunPhase
from dagwright.engine.requests.listing import unanswered
from dagwright.engine.run.verdict import abandoned
from dagwright.engine.status.phases import in_phase
from dagwright.engine.status.reasons import Reason

WHY_HELD = f"it was restored or copied (its annotation {names.OWN_UID} is not its UID)"


def is_restored(body: Json) -> bool:
    """A run that has gone on as itself is no copy, even if an exported file is applied over it again."""
    uid = body["metadata"]["uid"]
    stamp = body["metadata"].get("annotations", {}).get(names.OWN_UID, uid)
    return bool(stamp != uid and body.get("status", {}).get("uid") != uid)


def as_restored(status: PipelineRunStatus, spec: Json, now: datetime) -> PipelineRunStatus:
    """Returns a status in which nothing starts, and no request from before the backup is carried out again."""
    if status.finished_at:
        return abandoned(status, Reason.RESTORED, WHY_HELD, now)
    if status.reason == Reason.RESTORED:
        return status
    answers = dict.fromkeys(unanswered(spec, ()), "refused: it was made before the run was restored")
    fresh = PipelineRunStatus(observed_generation=status.observed_generation, error=status.error, requests=answers)
    message = f"{WHY_HELD}, and may have run already; delete it, or clear it to run it from the start"
    return in_phase(fresh, RunPhase.QUEUED, Reason.RESTORED, message, now, stalled=True)
