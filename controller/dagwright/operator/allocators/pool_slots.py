"""Hands out the slots of every Pool."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Generic, TypeVar

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import Awaited
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task.path import SECTIONS
from dagwright.kube.cache import Key, key_of
from dagwright.operator.caches.cluster import Cluster, annotations, labels
from dagwright.pods.release import is_live

# A higher priority goes first, then the earlier logical date, then the run's name.
Rank = tuple[int, str, str]
V = TypeVar("V")


def _pods_by_pool(status: Json) -> dict[str, Collection[str]]:
    found: defaultdict[str, set[str]] = defaultdict(set)
    for section in SECTIONS:
        for entry in status.get(section, {}).values():
            if "pool" in entry:
                found[entry["pool"]].add(entry["pod"])
    return dict(found)


class _Table(Generic[V]):
    """Holds a value for each pair of a pool and a run, which can be replaced for a whole run at once."""

    def __init__(self) -> None:
        self.by_pool: defaultdict[Key, dict[str, V]] = defaultdict(dict)
        self._pools_of: dict[Key, list[str]] = {}

    def replace(self, run: Key, values: Mapping[str, V]) -> set[Key]:
        """Returns the pools for which something changed."""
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
        # This is what a decision has taken, from the moment it is made until its write is in the cache.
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
        """Returns the run of each pod that holds a slot. Of the run `but`, only its live pods count."""
        pods = self._live_pods[pool[0], names.label_value(pool[1])]
        held = {pod["metadata"]["name"]: annotations(pod).get(names.RUN, "") for pod in pods}
        for table in (self._recorded, self._reserved):
            held |= {pod: run for run, own in table.by_pool.get(pool, {}).items() if run != but for pod in own}
        return held

    def waiting(self, pool: Key) -> list[Rank]:
        return [rank for ranks in self._waiting.by_pool.get(pool, {}).values() for rank in ranks]

    def hold(self, pool: Key, rank: Rank, own_pods: Collection[str]) -> Hold | None:
        if (slots := self._slots(pool)) is None:
            return Hold(Reason.POOL_NOT_FOUND, f"there is no Pool named {pool[1]}", Awaited(pool=pool[1]))
        free = slots - len(self.holders(pool, but=rank[2]).keys() | set(own_pods))
        if free > 0 and sum(other < rank and other[2] != rank[2] for other in self.waiting(pool)) < free:
            return None
        return Hold(
            Reason.WAITING_FOR_POOL,
            f"waiting for a slot in the pool {pool[1]}, which has {slots}",
            Awaited(pool=pool[1]),
        )

    def settle(self, run: Key, taken: Mapping[str, Collection[str]], wanted: Mapping[str, list[Rank]] | None) -> None:
        """Reserves the slots that a decision has taken. With no `wanted`, the run waits for what it did before."""
        self._pass_on(
            self._reserved.replace(run, taken) | (set() if wanted is None else self._waiting.replace(run, wanted))
        )

    def release_reservation(self, run: Key) -> None:
        self._pass_on(self._reserved.replace(run, {}))

    def _pass_on(self, pools: set[Key]) -> None:
        for pool in pools:
            self._wake_pool(pool)
            if (free := (self._slots(pool) or 0) - len(self.holders(pool))) > 0:
                for rank in heapq.nsmallest(free, self.waiting(pool)):
                    self._wake_run((pool[0], rank[2]))
