"""Makes room in a full ResourceQuota, by deleting finished pods, the tails of their logs, or workspaces."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from dagwright.api.fields import Json
from dagwright.engine.schedule.retention import is_leaving, spare_log_tails
from dagwright.engine.schedule.room import make_room
from dagwright.kube.client import CLAIMS, CONFIG_MAPS, PODS, QUOTAS, ApiError, Resource
from dagwright.operator.caches.cluster import Cluster
from dagwright.operator.housekeeping.finished_pods import FinishedPods
from dagwright.operator.housekeeping.workspaces import Workspaces
from dagwright.pods.quota import Excess, Usage, excess_for_a_pod, excess_in, is_in_scope, scopes_of, usage_of

log = logging.getLogger(__name__)

T = TypeVar("T")
_RESOURCES = {each.plural: each for each in (PODS, CONFIG_MAPS, CLAIMS)}
# A quota learns of a deletion a moment later, so a create is tried again after these seconds.
_PAUSES = (0.05, 0.15, 0.4)
# If nothing could give way, no one looks again for this long.
_REST = timedelta(seconds=1)
# The figures of a quota that cannot be read are taken to have caught up with a deletion after this long.
_CATCHING_UP = timedelta(seconds=3)


@dataclass
class _Line:
    """The creates that one quota has refused wait in a line, and one look at the namespace serves them all."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # These three are by the name of the new object.
    wanted: dict[str, Usage] = field(default_factory=dict)
    unjudged: set[str] = field(default_factory=set)
    fitting: set[str] = field(default_factory=set)
    rests_until: datetime | None = None


class Quotas:
    def __init__(self, cluster: Cluster, finished_pods: FinishedPods, workspaces: Workspaces) -> None:
        self._cluster, self._client = cluster, cluster.client
        self._finished_pods, self._workspaces = finished_pods, workspaces
        self._lines: dict[tuple[str, ...], _Line] = {}

    async def create(self, resource: Resource, namespace: str, body: Json) -> Json:
        name = body["metadata"]["name"]
        return await self.with_room(namespace, name, lambda: self._client.create(resource, namespace, body))

    async def with_room(self, namespace: str, name: str, create: Callable[[], Awaitable[T]]) -> T:
        """Makes room if a quota refuses the named object. If that room is yet to show, the refusal has the code 429."""
        pauses, joined = iter(_PAUSES), list[_Line]()
        try:
            while True:
                try:
                    return await create()
                except ApiError as error:
                    if not (error.code == 403 and (excess := excess_in(str(error))) and excess.plural):
                        raise
                    joined.append(line := self._line(namespace, excess))
                    if not await self._fits(line, namespace, name, excess):
                        raise
                    if (pause := next(pauses, None)) is None:
                        raise ApiError(429, str(error)) from None
                await asyncio.sleep(pause)
        finally:
            for line in joined:
                line.wanted.pop(name, None)

    async def keep_room_for_a_pod(self, namespace: str) -> None:
        """Frees one place in each full quota of pods, as the controller does not see it refuse those of a Job."""
        try:
            quotas = [quota async for quota in self._client.list(QUOTAS, namespace)]
        except ApiError as error:
            log.debug("the quotas of %s cannot be read: %s", namespace, error)
            return
        for excess in filter(None, map(excess_for_a_pod, quotas)):
            await self._fits(line := self._line(namespace, excess), namespace, "", excess)
            line.wanted.pop("", None)

    def _line(self, namespace: str, excess: Excess) -> _Line:
        now = self._cluster.now()
        self._lines = {key: each for key, each in self._lines.items() if each.wanted or (each.rests_until or now) > now}
        return self._lines.setdefault((namespace, excess.quota, *sorted(excess.requested)), _Line())

    async def _fits(self, line: _Line, namespace: str, name: str, excess: Excess) -> bool:
        line.wanted[name] = excess.requested
        line.unjudged.add(name)
        async with line.lock:
            if name in line.unjudged and not (line.rests_until and self._cluster.now() < line.rests_until):
                try:
                    await self._judge(line, namespace, excess)
                except ApiError as error:
                    # A conflict means that the namespace has changed, and is worth another look.
                    line.fitting = set(line.wanted) if error.code in (404, 409) else set()
                    if not line.fitting:
                        log.warning("no room is made in the quota %s/%s: %s", namespace, excess.quota, error)
                        line.rests_until = self._cluster.now() + _REST
            line.unjudged.discard(name)
            return name in line.fitting

    async def _quota(self, namespace: str, name: str) -> Json | None:
        try:
            return await self._client.get(QUOTAS, namespace, name)
        except ApiError as error:
            if error.code != 403:
                raise
            return None

    async def _judge(self, line: _Line, namespace: str, excess: Excess) -> None:
        """Counts the objects itself, as the quota's own count lags, and would have too many deleted."""
        resource, quota = _RESOURCES[str(excess.plural)], await self._quota(namespace, excess.quota)
        scopes = scopes_of(quota) if quota else []
        listed = self._client.list(resource, namespace, metadata_only=not scopes and resource != CLAIMS)
        found = {each["metadata"]["name"]: each async for each in listed if all(is_in_scope(each, s) for s in scopes)}
        now, free = self._cluster.now(), excess.hard.copy()
        usages = {name: usage_of(each, excess) for name, each in found.items() if not is_leaving(each["metadata"], now)}
        # One that is not in the namespace, such as OpenShift's ClusterResourceQuota, also counts what lies elsewhere.
        for usage in usages.values() if quota else [excess.used]:
            free.subtract(usage)

        staying = [each for each in found.values() if "deletionTimestamp" not in each["metadata"]]
        spare, delete = await self._spare(resource, namespace, staying, f"the quota {excess.quota} is full")
        # Admission refuses before the name is checked, so an object that is wanted may exist.
        wanted = {name: usage for name, usage in line.wanted.items() if name not in found}
        room = make_room(free, wanted, {name: usages[name] for name in spare})
        line.fitting, line.unjudged = room.fitting, set()
        await delete(room.to_delete)
        if room.to_delete and not quota:
            line.rests_until = self._cluster.now() + _CATCHING_UP
        elif not (spare or room.fitting):
            line.rests_until = now + _REST

    async def _spare(
        self, resource: Resource, namespace: str, bodies: list[Json], why: str
    ) -> tuple[list[str], Callable[[list[str]], Awaitable[None]]]:
        """Returns the names of those that may go, the first to go first, and a function that deletes some of them."""
        metadata = {each["metadata"]["name"]: each["metadata"] for each in bodies}
        if resource == CLAIMS:
            claims = {
                claim["metadata"]["name"]: (claim, run)
                for claim, run in await self._workspaces.spare(namespace, bodies)
            }

            async def free(names: list[str]) -> None:
                for name in names:
                    await self._workspaces.free(*claims[name], why)

            return list(claims), free
        if resource == PODS:
            pods = await self._finished_pods.spare(namespace, metadata.values())
            return pods, lambda names: self._finished_pods.delete_early([metadata[name] for name in names])
        tails = spare_log_tails(metadata.values())
        return tails, lambda names: self._finished_pods.delete(CONFIG_MAPS, [metadata[name] for name in names])
