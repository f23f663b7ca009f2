"""Hands jobs to the pods that were started ahead, and drops those pods when real work lacks room."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from http import HTTPStatus

from dagwright.api.fields import Json
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import PODS
from dagwright.operator.caches.cluster import Cluster, is_active
from dagwright.operator.reports import Reports
from dagwright.pods.ahead import holds_room, lacking_room
from dagwright.runner.protocol import POLL_SECONDS

# After work has lacked quota or a node, no pod is kept idle in its way for this long.
_SHORTAGE = timedelta(seconds=30)


@dataclass
class _Handover:
    key: Key
    job: bytes | None = None
    has_asked: bool = False
    # The job was last sent then. The reply may have been lost, so from here on only the pod can say whether it has run.
    taken_at: datetime | None = None
    is_withdrawn: bool = False
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Handovers:
    """A pod takes a job only from the process that made it. So what this holds in memory is all there is to know."""

    def __init__(self, cluster: Cluster, reports: Reports, wake_run: Callable[[Key], None]) -> None:
        self._cluster, self._reports, self._wake_run = cluster, reports, wake_run
        # This is keyed by the pod's UID, and has an entry for each watched pod that this process started ahead.
        self._pods: dict[str, _Handover] = {}
        self._expected: set[Key] = set()
        # These say until when a namespace is short of quota, and the nodes of a resource.
        self._short_until: dict[str, datetime] = {}
        self._nodes_short_until: dict[str, datetime] = {}
        self.counts: Counter[str] = Counter(used=0, unused=0)
        cluster.pods.listeners.append(self._pod_changed)

    def _pod_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and not (new and new["metadata"]["uid"] == old["metadata"]["uid"]):
            self._forget(old)
            old = None
        if new is None or not is_active(new):
            self._forget(new)
            return
        if old is None and key_of(new) in self._expected and self._reports.is_addressee(new):
            self._expected.remove(key_of(new))
            self._pods[new["metadata"]["uid"]] = _Handover(key_of(new))
        if not self.is_idle(new) and (lacking := lacking_room(new)) and not (old and lacking_room(old)):
            self._nodes_short_until |= dict.fromkeys(lacking, self._cluster.now() + _SHORTAGE)
            self._give_way()

    def _forget(self, pod: Json | None) -> None:
        if pod and (found := self._pods.get(uid := pod["metadata"]["uid"])):
            self.withdraw(pod)
            self.counts["used" if found.taken_at else "unused"] += 1
            del self._pods[uid]

    async def create(self, namespace: str, pod: Json) -> None:
        """Only a pod that appears during this call counts as one that has had no job. Raises ApiError."""
        self._expected.add(key := (namespace, pod["metadata"]["name"]))
        try:
            self._cluster.pods.put(await self._cluster.client.create(PODS, namespace, pod), own=True)
        finally:
            self._expected.discard(key)
        # A shortage may have begun while the pod was being created.
        now = self._cluster.now()
        if any(until > now for until in (*self._short_until.values(), *self._nodes_short_until.values())):
            self._give_way()

    def has_room(self, namespace: str) -> bool:
        now = self._cluster.now()
        return max(self._short_until.get(namespace, now), self._nodes_short_until.get("pods", now)) <= now

    def is_in_the_way(self, namespace: str, pod: Json) -> bool:
        now = self._cluster.now()
        return not self.has_room(namespace) or any(self._nodes_short_until.get(x, now) > now for x in holds_room(pod))

    def note_full_quota(self, namespace: str, *, holds_up_work: bool) -> None:
        now = self._cluster.now()
        self._short_until = {each: until for each, until in self._short_until.items() if until > now}
        for pod in () if namespace in self._short_until else self._cluster.pods.all():
            if pod["metadata"]["namespace"] == namespace:
                # It may be that of a sensor, which then has to leave.
                self._wake(pod)
        self._short_until[namespace] = now + _SHORTAGE
        if holds_up_work:
            self._give_way()

    def _give_way(self) -> None:
        for key in (each.key for each in self._pods.values()):
            if (pod := self._cluster.pods.get(key)) and self.is_idle(pod) and self.is_in_the_way(key[0], pod):
                self.withdraw(pod)
                self._wake(pod)

    def _wake(self, pod: Json) -> None:
        if run := self._cluster.run_pods.key_for(pod):
            self._wake_run(run)

    def is_idle(self, pod: Json) -> bool:
        """Tells whether the pod can be given a job, and has not been."""
        found = self._pods.get(pod["metadata"]["uid"])
        return found is not None and found.job is None and not found.is_withdrawn

    def is_untaken(self, pod: Json) -> bool:
        """Tells whether it is certain that the pod has not got a job."""
        return (found := self._pods.get(pod["metadata"]["uid"])) is not None and not found.taken_at

    def taken_at(self, pod: Json) -> datetime | None:
        return found.taken_at if (found := self._pods.get(pod["metadata"]["uid"])) else None

    def is_withdrawn(self, pod: Json) -> bool:
        return (found := self._pods.get(pod["metadata"]["uid"])) is not None and found.is_withdrawn

    def has_never_asked(self, pod: Json) -> bool:
        return (found := self._pods.get(pod["metadata"]["uid"])) is not None and not found.has_asked

    def offer(self, pod: Json, job: bytes) -> None:
        """The run's status must have the pod's UID in an open attempt by now."""
        if self.is_idle(pod):
            found = self._pods[pod["metadata"]["uid"]]
            found.job = job
            found.settled.set()

    def withdraw(self, pod: Json) -> None:
        """Makes sure that a pod which has not taken a job never gets one."""
        if self.is_untaken(pod):
            found = self._pods[pod["metadata"]["uid"]]
            found.job, found.is_withdrawn = None, True
            found.settled.set()

    async def ask(self, key: Key, token: str) -> tuple[HTTPStatus, bytes | None]:
        """Answers a waiting runner. It may ask again, and then gets the same job."""
        if (pod := self._cluster.pods.get(key)) is None or (found := self._pods.get(pod["metadata"]["uid"])) is None:
            return HTTPStatus.FORBIDDEN, None
        if (refusal := await self._reports.refusal_of(pod, token)) is not None:
            return refusal, None
        found.has_asked = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await found.settled.wait()
        if found.job is None:
            return HTTPStatus.GONE if found.is_withdrawn else HTTPStatus.NO_CONTENT, None
        found.taken_at = self._cluster.now().replace(microsecond=0)
        self._wake(pod)
        return HTTPStatus.OK, found.job
