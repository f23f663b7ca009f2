"""Reconciles a Pool: it reports how the pool is used, records the starts of its rate, and wakes what waits for them."""

from datetime import datetime, timedelta

from dagwright.api.conditions import updated_conditions
from dagwright.api.fields import Json
from dagwright.api.pool import PoolSpec, PoolStatus
from dagwright.api.problems import Invalid, parse
from dagwright.kube.cache import Key
from dagwright.kube.client import POOLS
from dagwright.operator.allocators.pool_slots import Pools
from dagwright.operator.caches.cluster import Cluster

_REPORT_EVERY = timedelta(seconds=1)


def _verdict(spec: Json) -> tuple[str, str]:
    try:
        valid = parse(PoolSpec, spec)
    except Invalid as invalid:
        return "InvalidSpec", str(invalid)
    limits = [f"{valid.slots} slots"] * (valid.slots is not None) + [f"a rate of {valid.rate}"] * bool(valid.rate)
    return "Valid", f"has {' and '.join(limits)}"


class PoolReconciler:
    def __init__(self, cluster: Cluster, pools: Pools) -> None:
        self._cluster, self._pools = cluster, pools
        self._reported_at: dict[Key, datetime] = {}

    async def __call__(self, key: Key) -> datetime | None:
        now = self._cluster.now()
        if (pool := self._cluster.pools.get(key)) is None:
            self._reported_at.pop(key, None)
            return None
        change_at, lacks_credit = None, False
        if rated := self._pools.rated(key):
            rate, ledger = rated
            change_at = ledger.next_change(rate, now)
            lacks_credit = ledger.lacks_credit(rate, self._pools.wanted(key), now)
            self._pools.wake_next(key)
        last = self._reported_at.get(key)
        if last and last <= now < last + _REPORT_EVERY and not lacks_credit:
            return min(filter(None, (last + _REPORT_EVERY, change_at)))
        await self._report(key, pool, now)
        return change_at

    def _status(self, key: Key, pool: Json, previous: PoolStatus, now: datetime) -> PoolStatus:
        (reason, message), holders = _verdict(pool["spec"]), self._pools.holders(key)
        holds = {"Ready": reason == "Valid", "Stalled": reason != "Valid"}
        # The starts are kept while a mistake in the rate is put right.
        kept = previous if "rate" in pool["spec"] else PoolStatus()
        return PoolStatus(
            observed_generation=pool["metadata"]["generation"],
            error=previous.error,
            conditions=updated_conditions(previous.conditions, holds, reason, message, now),
            used=len(holders),
            waiting=len(self._pools.waiting(key)),
            holders=sorted(set(holders.values()))[:20],
            starts=kept.starts,
            granted=kept.granted,
        )

    async def _report(self, key: Key, pool: Json, now: datetime) -> None:
        previous = PoolStatus.model_validate(pool.get("status", {}))
        status = self._status(key, pool, previous, now)
        if (rated := self._pools.rated(key)) is None:
            if status != previous:
                await self._write(key, pool, status, now)
            return
        rate, ledger = rated
        record = ledger.record(rate, self._pools.wanted(key), now)
        counted = {"started": ledger.used(rate, now), "starts": record.starts, "granted": record.granted}
        # Credit always takes a write, even of nothing new: its version check shows that the cache is current.
        if (status := status.model_copy(update=counted)) != previous or ledger.adds_credit(record):
            await self._write(key, pool, status, now)
            ledger.note_written(record)
            self._pools.wake_next(key)

    async def _write(self, key: Key, pool: Json, status: PoolStatus, now: datetime) -> None:
        self._cluster.pools.refresh(await self._cluster.client.put_status(POOLS, pool, status.to_json()))
        self._reported_at[key] = now
