"""Finds out what kind of cluster a namespace is in, as far as that shapes a pod."""

import asyncio
from datetime import timedelta

from dagwright.api.fields import Json
from dagwright.kube.client import NAMESPACES, ApiError
from dagwright.operator.caches.cluster import Cluster
from dagwright.pods.platform import Platform, assigns_ids

# Google's own tools know Autopilot by a resource of this API.
_GKE_API = "/apis/auto.gke.io/v1/"
_FORGET_EVERY = timedelta(minutes=1)


class Platforms:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._lock = cluster, asyncio.Lock()
        self._known: dict[str, Platform] = {}
        self._forget_at = cluster.now()
        self._is_autopilot: bool | None = None

    async def _get(self, path: str) -> Json | None:
        try:
            return await self._cluster.client.call("GET", path)
        except ApiError as error:
            # A controller that runs with someone's own rights may not see it, and most clusters need no answer.
            if error.code not in (403, 404):
                raise
            return None

    async def read(self, namespace: str) -> Platform:
        """Asks the API server, whatever is known."""
        if self._is_autopilot is None:
            served = (await self._get(_GKE_API) or {}).get("resources", ())
            self._is_autopilot = any(each["name"] == "allowlistedworkloads" for each in served)
        found = await self._get(NAMESPACES.path(None, namespace))
        platform = self._known[namespace] = Platform(found is not None and assigns_ids(found), self._is_autopilot)
        return platform

    async def of(self, namespace: str) -> Platform:
        if self._forget_at <= (now := self._cluster.now()):
            self._known, self._forget_at = {}, now + _FORGET_EVERY
        if known := self._known.get(namespace):
            return known
        async with self._lock:
            return self._known.get(namespace) or await self.read(namespace)
