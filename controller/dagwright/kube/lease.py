"""Elects one leader by a Lease.

It is renewed from a thread of its own, so that a busy controller does not lose it. Only this process's monotonic
clock is trusted: a Lease has run out when it has not changed for its duration, whatever time is written in it.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NoReturn

from dagwright.api.fields import Json
from dagwright.kube.client import LEASES, ApiError, Client

log = logging.getLogger(__name__)

_DURATION = 15
# A leader gives up well before anyone else may take over.
_RENEW_WITHIN = 10
_RENEW_EVERY = 3
_STANDBY_EVERY = 0.5


class Lease:
    def __init__(
        self,
        context: str | None,
        name: str,
        holder: str,
        clock: Callable[[], float] = time.monotonic,
        exit_process: Callable[[int], NoReturn] = os._exit,
    ) -> None:
        self._context, self._name, self._holder = context, name, holder
        self._clock, self._exit = clock, exit_process
        self._stop = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._keep_in_thread()), daemon=True)
        self._version, self._changed_at = "", self._clock()
        self._deadline = 0.0

    @property
    def held(self) -> bool:
        return self._clock() < self._deadline

    def start(self) -> None:
        self._thread.start()

    async def acquire(self, client: Client) -> None:
        """Waits until the Lease is held. From then on, the client writes only while it is."""
        while not self.held:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        client.may_write = lambda: self.held

    def release(self) -> None:
        self._stop.set()
        self._thread.join(5)

    def _spec(self, holder: str) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return {"holderIdentity": holder, "leaseDurationSeconds": _DURATION, "renewTime": now}

    async def _try(self, client: Client) -> bool:
        if (lease := await client.get(LEASES, client.namespace, self._name)) is None:
            await client.create(
                LEASES, client.namespace, {"metadata": {"name": self._name}, "spec": self._spec(self._holder)}
            )
            return True
        if lease["metadata"]["resourceVersion"] != self._version:
            self._version, self._changed_at = lease["metadata"]["resourceVersion"], self._clock()
        holder = lease["spec"].get("holderIdentity")
        if holder and holder != self._holder and self._clock() < self._changed_at + _DURATION:
            return False
        await client.replace(LEASES, lease | {"spec": self._spec(self._holder)})
        return True

    async def keep(self, client: Client, stops_within: Callable[[float], Awaitable[bool]]) -> None:
        """Takes and renews the Lease until `stops_within`, which waits that many seconds, returns True."""
        while True:
            began = self._clock()
            if self._deadline and not self.held:
                log.error("leadership was lost")
                # At once, with no clean-up: whatever this process still does, it does as a second writer.
                self._exit(1)
            try:
                async with asyncio.timeout(_RENEW_EVERY):
                    if await self._try(client):
                        self._deadline = began + _RENEW_WITHIN
            except (ApiError, TimeoutError) as error:
                log.warning("the Lease %s could not be taken or renewed: %s", self._name, error or "timed out")
            if await stops_within(_RENEW_EVERY if self._deadline > began + _DURATION / 2 else _STANDBY_EVERY):
                break
        lease = await client.get(LEASES, client.namespace, self._name)
        if lease and lease["spec"].get("holderIdentity") == self._holder:
            await client.replace(LEASES, lease | {"spec": self._spec("")})

    async def _keep_in_thread(self) -> None:
        async def stops_within(seconds: float) -> bool:
            # This blocks the thread's event loop, which has nothing else to do.
            return self._stop.wait(seconds)

        async with Client(self._context) as client:
            await self.keep(client, stops_within)
