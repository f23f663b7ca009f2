"""Hands out the slots and the starts of every Pool."""

import heapq
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.pool import PoolSpec, PoolStatus, Rate
from dagwright.api.problems import Invalid, parse
from dagwright.api.run import Awaited
from dagwright.engine.pool_rate import Ledger
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.task.path import SECTIONS
from dagwright.kube.cache import Key, key_of
from dagwright.operator.caches.cluster import Cluster, annotations, labels
from dagwright.pods.observe import main_state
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


def _has_begun(pod: Json | None) -> bool:
    """Tells whether its container has run with a job. A pod that was started ahead gets the label with its job."""
    return pod is not None and names.POOL in labels(pod) and ("running" in main_state(pod) or not is_live(pod))


class _Limits(NamedTuple):
    slots: int = 0
    rate: Rate | None = None
    # This says why nothing may start.
    fault: str | None = None


def _limits_of(pool: Json) -> _Limits:
    """A mistake in another field leaves the limits in force."""
    try:
        spec = parse(PoolSpec, {field: pool["spec"].get(field) for field in ("slots", "rate")})
    except Invalid as invalid:
        return _Limits(fault=f"the Pool {pool['metadata']['name']} is not valid: {invalid}")
    return _Limits(sys.maxsize if spec.slots is None else spec.slots, spec.rate)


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
    """Slots in use are counted from runs and live pods, and never stored, so none can leak. Starts have a `Ledger`."""

    def __init__(self, cluster: Cluster, wake_run: Callable[[Key], None], wake_pool: Callable[[Key], None]) -> None:
        self._cluster, self._wake_run, self._wake_pool = cluster, wake_run, wake_pool
        self._recorded: _Table[Collection[str]] = _Table()
        # This is what a decision has taken, from the moment it is made until its write is in the cache.
        self._reserved: _Table[Collection[str]] = _Table()
        self._waiting: _Table[list[Rank]] = _Table()
        self._limits: dict[Key, _Limits] = {}
        self._ledgers: dict[Key, Ledger] = {}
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
            self._pass_on({pool for pool in self._limits if (pool[0], names.label_value(pool[1])) == label})
        if new and _has_begun(new) and not _has_begun(old):
            namespace, pod = key_of(new)
            self._pass_on(
                {pool for pool, each in self._ledgers.items() if pool[0] == namespace and each.is_pending(pod)}
            )

    def _pool_changed(self, old: Json | None, new: Json | None, own: bool) -> None:
        pool = key_of(new or old or {})
        self._limits.pop(pool, None)
        if not (old and new and old["metadata"]["uid"] == new["metadata"]["uid"] and "rate" in new["spec"]):
            self._ledgers.pop(pool, None)
        if new:
            self._limits[pool] = _limits_of(new)
        if not own:
            self._wake_pool(pool)
            for run in self._waiting.by_pool.get(pool, ()):
                self._wake_run((pool[0], run))

    def _has_pod(self, namespace: str, name: str) -> bool:
        return _has_begun(self._cluster.pods.get((namespace, name)))

    def _pods_in(self, table: _Table[Collection[str]], pool: Key, but: str | None = None) -> dict[str, str]:
        return {pod: run for run, own in table.by_pool.get(pool, {}).items() if run != but for pod in own}

    def _follow(self, pool: Key, ledger: Ledger) -> None:
        recorded, reserved = (self._pods_in(table, pool) for table in (self._recorded, self._reserved))
        ledger.follow(recorded, reserved, partial(self._has_pod, pool[0]), self._cluster.now())

    def rated(self, pool: Key) -> tuple[Rate, Ledger] | None:
        """Returns the rate of a pool that has one. Only reconcilers may call this, as the caches must be current."""
        if (rate := self._limits.get(pool, _Limits()).rate) is None:
            return None
        now = self._cluster.now()
        if (ledger := self._ledgers.get(pool)) is None:
            status = PoolStatus.model_validate((self._cluster.pools.get(pool) or {}).get("status", {}))
            running = filter(partial(self._has_pod, pool[0]), self._pods_in(self._recorded, pool))
            ledger = self._ledgers[pool] = Ledger(status, running, now)
            self._follow(pool, ledger)
        ledger.forget_old(rate, now)
        return rate, ledger

    def holders(self, pool: Key, but: str | None = None) -> dict[str, str]:
        """Returns the run of each pod that holds a slot. Of the run `but`, only its live pods count."""
        pods = self._live_pods[pool[0], names.label_value(pool[1])]
        held = {pod["metadata"]["name"]: annotations(pod).get(names.RUN, "") for pod in pods}
        for table in (self._recorded, self._reserved):
            held |= self._pods_in(table, pool, but)
        return held

    def waiting(self, pool: Key) -> list[Rank]:
        return [rank for ranks in self._waiting.by_pool.get(pool, {}).values() for rank in ranks]

    def _free_slots(self, pool: Key) -> int:
        return self._limits.get(pool, _Limits()).slots - len(self.holders(pool))

    def wanted(self, pool: Key) -> int:
        """Returns how many tasks would start now if the pool had no rate."""
        return max(0, min(len(self.waiting(pool)), self._free_slots(pool)))

    def hold(self, pool: Key, rank: Rank, own_pods: Collection[str]) -> Hold | None:
        name, run = pool[1], rank[2]
        if (limits := self._limits.get(pool, _Limits(fault=f"there is no Pool named {name}"))).fault:
            return Hold(Reason.POOL_NOT_FOUND, limits.fault, Awaited(pool=name))
        free = slots = limits.slots - len(self.holders(pool, but=run).keys() | set(own_pods))
        message = f"waiting for a slot in the pool {name}, which has {limits.slots}"
        ahead = sum(other < rank and other[2] != run for other in self.waiting(pool)) if slots > 0 else 0
        if rated := self.rated(pool):
            rate, ledger = rated
            starts = rate.starts - ledger.used(rate, self._cluster.now(), run, own_pods)
            free = min(slots, starts, ledger.credit(run, own_pods))
            if ahead < slots or starts < slots:
                message = f"waiting for its turn in the pool {name}, whose rate is {rate}"
        return None if ahead < free else Hold(Reason.WAITING_FOR_POOL, message, Awaited(pool=name))

    def settle(self, run: Key, taken: Mapping[str, Collection[str]], wanted: Mapping[str, list[Rank]] | None) -> None:
        """Reserves the slots that a decision has taken. With no `wanted`, the run waits for what it did before."""
        self._pass_on(
            self._reserved.replace(run, taken) | (set() if wanted is None else self._waiting.replace(run, wanted))
        )

    def release_reservation(self, run: Key) -> None:
        self._pass_on(self._reserved.replace(run, {}))

    def wake_next(self, pool: Key) -> None:
        """Wakes the runs of the tasks that may start now."""
        free = self._free_slots(pool)
        if rate := self._limits.get(pool, _Limits()).rate:
            ledger = self._ledgers.get(pool)
            free = min(free, rate.starts - ledger.used(rate, self._cluster.now()), ledger.credit()) if ledger else 0
        for rank in heapq.nsmallest(free, self.waiting(pool)) if free > 0 else ():
            self._wake_run((pool[0], rank[2]))

    def _pass_on(self, pools: set[Key]) -> None:
        for pool in pools:
            if ledger := self._ledgers.get(pool):
                self._follow(pool, ledger)
            self._wake_pool(pool)
            self.wake_next(pool)
