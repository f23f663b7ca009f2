"""Tells what it means when the API server does not create or change a pod."""

import re
from datetime import datetime, timedelta

from dagwright.api.run import Awaited
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.observations import Ended, NotCreated, Outcome

_LONGEST_WAIT = 10


def is_denied(code: int, message: str) -> bool:
    """Tells whether admission has refused a change to a pod, which it may go on doing for long."""
    return code in (400, 403, 422) or "failed calling webhook" in message


def quota_in(message: str) -> Awaited | None:
    """Returns the quota that a refusal names, if it is about one."""
    found = re.search(r"(?:exceeded quota|status unknown for quota): ([^,]+)", message)
    return Awaited(quota=found[1]) if found else None


def refusal(code: int, message: str, tries: int, now: datetime) -> NotCreated | Ended:
    """`code` is 0 if no answer came. `tries` counts earlier refusals of the same attempt."""
    retry_at = now + timedelta(seconds=min(0.5 * 1.5 ** min(tries, 20), _LONGEST_WAIT))
    if awaited := quota_in(message):
        return NotCreated(
            Reason.WAITING_FOR_QUOTA, f"waiting for quota: {message.partition('is forbidden: ')[2]}", retry_at, awaited
        )
    # A new namespace gets its default account a moment after it is created.
    passing = 'serviceaccount "default" not found' in message
    if passing or code not in (400, 403, 413, 422):
        return NotCreated(Reason.WAITING_FOR_API, f"the pod could not be created yet: {message}", retry_at)
    return Ended(Outcome.INVALID, "PodRefused", message)
