"""Bounds the memory that requests use, and shares it out so that one tenant's flood starves no other."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass

from aiohttp import web

from dagwright.api.limits import MIB

_TOTAL = 68 * MIB
_FOR_ONE_TENANT = 58 * MIB
# Only a tenant that has no turn may use this much more, so it seldom waits for the long transfers of others.
_FOR_FIRST_TURNS = 20 * MIB
# A request that waits takes memory too, for its connection.
_WAITERS_OF_A_TENANT = 32
_WAITERS = 64
_WAIT_SECONDS = 20


@dataclass(eq=False)
class _Waiter:
    tenant: str
    cost: int
    granted: asyncio.Event


def busy() -> web.HTTPTooManyRequests:
    return web.HTTPTooManyRequests(text="the store is busy", headers={"Retry-After": "1"})


class Turns:
    def __init__(self) -> None:
        self._held: Counter[str] = Counter()
        self.waiting: list[_Waiter] = []

    def _grant(self) -> None:
        """Lets waiters go ahead, starting each time with the tenant that holds least."""
        while allowed := [each for each in self.waiting if self._held[each.tenant] + each.cost <= _FOR_ONE_TENANT]:
            waiter = min(allowed, key=lambda each: self._held[each.tenant])
            if self._held.total() + waiter.cost > _TOTAL + (0 if self._held[waiter.tenant] else _FOR_FIRST_TURNS):
                return
            self.waiting.remove(waiter)
            self._held[waiter.tenant] += waiter.cost
            waiter.granted.set()

    @contextlib.asynccontextmanager
    async def turn(self, tenant: str, memory: int) -> AsyncIterator[None]:
        """Waits until a request may use that many bytes, or raises a reply that asks it to come again."""
        self.waiting.append(waiter := _Waiter(tenant, min(memory, _FOR_ONE_TENANT), asyncio.Event()))
        try:
            self._grant()
            if not waiter.granted.is_set():
                own = sum(each.tenant == tenant for each in self.waiting)
                if own > _WAITERS_OF_A_TENANT or (own > 1 and len(self.waiting) > _WAITERS):
                    raise busy()
                try:
                    await asyncio.wait_for(waiter.granted.wait(), _WAIT_SECONDS)
                except TimeoutError:
                    raise busy() from None
            yield
        finally:
            if waiter.granted.is_set():
                self._held -= Counter({tenant: waiter.cost})
            else:
                self.waiting.remove(waiter)
            self._grant()
