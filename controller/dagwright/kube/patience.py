"""Lets a command that waits outlast an outage of the API server."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from dagwright.kube.errors import NO_LOGIN, ApiError

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 4
# A server that is starting refuses everyone until it has read its accounts and roles.
_REFUSALS = 4


@dataclass(frozen=True)
class Patience:
    tell: Callable[[str], None]
    seconds: float = 300

    async def repeat(self, read: Callable[[], Awaitable[T]]) -> T:
        """Repeats a read until it works, or fails for good, or has failed for too long."""
        deadline, pause, refusals, has_failed = time.monotonic() + self.seconds, _FIRST_PAUSE, 0, False
        while True:
            try:
                return await read()
            except ApiError as error:
                # A plugin fails too while the network is down.
                is_outage = error.is_outage or error.reason == NO_LOGIN
                is_doubtful = not is_outage and (error.code == 401 or (error.code == 403 and has_failed))
                refusals += is_doubtful
                wait = max(pause, error.retry_after or 0)
                if not (is_outage or is_doubtful) or refusals > _REFUSALS or time.monotonic() + wait > deadline:
                    raise
                if not has_failed:
                    self.tell(f"Trying again: {error}")
            has_failed, pause = True, min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(wait)
