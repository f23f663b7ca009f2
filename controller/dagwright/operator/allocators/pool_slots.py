"""The one allocator of pool slots, and the Pool reconciler that reports on it."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from dagwright.api import names
from dagwright.api.conditions import updated_conditions
from dagwright.api.fields import Json
from dagwright.api.pool import PoolSpec, PoolStatus
from dagwright.api.problems import Invalid, parse
from dagwright.engine.run.slots import POOL_NOT_FOUND, WAITING_FOR_POOL
from dagwright.engine.schedule.siblings import Hold
from dagwright.engine.task.path import GROUPS
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import POOLS
from dagwright.operator.caches.cluster import Cluster, annotations, labels
from dagwright.pods.release import is_live

# Higher priority first, then the earlier logical date, then the run's name.
Rank = tuple[int, str, str]
V = TypeVar("V")

_REPORT_EVERY = timedelta(seconds=1)


def _pods_by_pool(status: Json) -> dict[str, Collection[str]]:
    found: defaultdict[str, set[str]] = defaultdict(set)
    for group in GROUPS:
        for entry in status.get(group, {}).values():
            if "pool" in entry:
                found[entry["pool"]].add(entry["pod"])
    return dict(found)


class _Table(Generic[V]):
    """A value for each pair of a pool and a run, which can be replaced for a whole run at once."""

    def __init__(self) -> None:
        self.by_pool: defaultdict[Key, dict[str, V]] = defaultdict(dict)
        self._pools_of: dict[Key, list[str]] = {}

    def replace(self, run: Key, values: Mapping[str, V]) -> set[Key]:
        """The pools for which something changed."""
        namespace, name = run
        old = {pool: self.by_pool[namespace, pool].pop(name) for pool in self._pools_of.pop(run, ())}
        for pool, value in values.items():
            self.by_pool[namespace, pool][name] = value
            self._pools_of.setdefault(run, []).append(pool)
        return {(namespace, pool) for pool in (*old, *values) if old.get(pool) != values.get(pool)}


class Pools:
    """Slots in use are counted from runs and live pods, and never stored, so none can leak."""

    def __init__(self, cluster: Cluster, wake_run: Callable[[Key], None], wake_pool: Callable[[Key], None]) -> None:
        self._cluster, self._wake_run, self._wake_pool = cluster, wake_run, wake_pool
        self._recorded: _Table[Collection[str]] = _Table()
        # What a plan has taken, from the moment it is made until its write is in the cache.
        self._reserved: _Table[Collection[str]] = _Table()
        self._waiting: _Table[list[Rank]] = _Table()
        self._live_pods = cluster.pods.index(lambda pod: labels(pod).get(names.POOL) if is_live(pod) else None)
        cluster.runs.listeners.append(self._run_changed)
        cluster.pods.listeners.append(self._pod_changed)
        cluster.pools.listeners.append(self._pool_changed)

    def _run_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        run = key_of(new or old or {})
        changed = self._recorded.replace(run, _pods_by_pool((new or {}).get("status", {})))
        # After missed events, another run can have taken the name with no word of a deletion.
        is_same = old and new and old["metadata"]["uid"] == new["metadata"]["uid"]
        self._pass_on(changed if is_same else changed | self._waiting.replace(run, {}))

    def _pod_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if (label := self._live_pods.key_for(old)) and not self._live_pods.key_for(new):
            self._pass_on({pool for pool in self._waiting.by_pool if (pool[0], names.label_value(pool[1])) == label})

    def _pool_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        if not own:
            self._wake_pool(pool := key_of(new or old or {}))
            for run in self._waiting.by_pool.get(pool, ()):
                self._wake_run((pool[0], run))

    def _slots(self, pool: Key) -> int | None:
        body = self._cluster.pools.get(pool)
        return body["spec"]["slots"] if body else None

    def holders(self, pool: Key, but: str | None = None) -> dict[str, str]:
        """The run of each pod that holds a slot. Of the run `but`, only its live pods count."""
        pods = self._live_pods[pool[0], names.label_value(pool[1])]
        held = {pod["metadata"]["name"]: annotations(pod).get(names.RUN, "") for pod in pods}
        for table in (self._recorded, self._reserved):
            held |= {pod: run for run, own in table.by_pool.get(pool, {}).items() if run != but for pod in own}
        return held

    def waiting(self, pool: Key) -> list[Rank]:
        return [rank for ranks in self._waiting.by_pool.get(pool, {}).values() for rank in ranks]

    def hold(self, pool: Key, rank: Rank, own_pods: Collection[str]) -> Hold | None:
        if (slots := self._slots(pool)) is None:
            return Hold(POOL_NOT_FOUND, f"there is no Pool named {pool[1]}")
        free = slots - len(self.holders(pool, but=rank[2]).keys() | set(own_pods))
        if free > 0 and sum(other < rank and other[2] != rank[2] for other in self.waiting(pool)) < free:
            return None
        return Hold(WAITING_FOR_POOL, f"waiting for a slot in the pool {pool[1]}, which has {slots}")

    def settle(self, run: Key, taken: Mapping[str, Collection[str]], wanted: Mapping[str, list[Rank]]) -> None:
        """Called with nothing awaited since the plan was made."""
        self._pass_on(self._reserved.replace(run, taken) | self._waiting.replace(run, wanted))

    def release_reservation(self, run: Key) -> None:
        self._pass_on(self._reserved.replace(run, {}))

    def _pass_on(self, pools: set[Key]) -> None:
        for pool in pools:
            self._wake_pool(pool)
            if (free := (self._slots(pool) or 0) - len(self.holders(pool))) > 0:
                for rank in heapq.nsmallest(free, self.waiting(pool)):
                    self._wake_run((pool[0], rank[2]))


class PoolReconciler:
    def __init__(self, cluster: Cluster, pools: Pools) -> None:
        self._cluster, self._pools = cluster, pools
        self._reported_at: dict[Key, datetime] = {}

    async def __call__(self, key: Key) -> datetime | None:
        now = self._cluster.now()
        if (pool := self._cluster.pools.get(key)) is None:
            self._reported_at.pop(key, None)
            return None
        if key in self._reported_at and (due := self._reported_at[key] + _REPORT_EVERY) > now:
            return due
        previous, holders = PoolStatus.model_validate(pool.get("status", {})), self._pools.holders(key)
        try:
            reason, message = "Valid", f"has {parse(PoolSpec, pool['spec']).slots} slots"
        except Invalid as invalid:
            reason, message = "InvalidSpec", str(invalid)
        holds = {"Ready": reason == "Valid", "Stalled": reason != "Valid"}
        status = PoolStatus(
            observed_generation=pool["metadata"]["generation"],
            conditions=updated_conditions(previous.conditions, holds, reason, message, now),
            used=len(holders),
            waiting=len(self._pools.waiting(key)),
            holders=sorted(set(holders.values()))[:20],
        )
        if status != previous:
            self._cluster.pools.refresh(await self._cluster.client.put_status(POOLS, pool, status.to_json()))
            self._reported_at[key] = now
        return None
