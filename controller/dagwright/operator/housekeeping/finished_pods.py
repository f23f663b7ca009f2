"""Deletes finished pods once they exceed the limits or are in the way. Until then they stay, for `kubectl logs`."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Sequence

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.engine.schedule.retention import pods_to_delete, spare_pods
from dagwright.kube.cache import key_of
from dagwright.kube.client import CONFIG_MAPS, PODS, ApiError, Resource
from dagwright.operator.archiver.archiver import Archiver
from dagwright.operator.caches.cluster import Cluster, alone, labels
from dagwright.pods.release import SUCCEEDED, log_tail_map
from dagwright.pods.secrets import log_may_hold_secret

log = logging.getLogger(__name__)

_AT_ONCE = 8
_LOG_SECONDS = 3


async def keep_log_tail(cluster: Cluster, pod: Json, *, passed: bool) -> bool:
    """Copies the end of the log to a ConfigMap if it can. Returns False if the kubelet was too slow.

    A kubelet that does not answer, or a full quota, must not keep a pod from being stopped or freed.
    """
    client, (namespace, name) = cluster.client, key_of(pod)
    try:
        async with asyncio.timeout(_LOG_SECONDS):
            text = b"" if log_may_hold_secret(pod) else await client.log(namespace, name, names.MAIN, lines=100)
            if tail := log_tail_map(pod, text, cluster.now(), passed=passed):
                await client.create(CONFIG_MAPS, namespace, tail)
    except ApiError as error:
        log.debug("the log of %s/%s is not kept: %s", namespace, name, error)
    except TimeoutError:
        return False
    return True


class FinishedPods:
    def __init__(self, cluster: Cluster, archiver: Archiver) -> None:
        self._cluster, self._client, self._archiver = cluster, cluster.client, archiver
        self._since_last_sweep = 0
        # This is set when so many pods have finished that the next sweep should start early.
        self.crowded = asyncio.Event()

    def count_one(self) -> None:
        self._since_last_sweep += 1
        if self._since_last_sweep >= limits.FINISHED_PODS // 4:
            self.crowded.set()

    def _lacking(self, pods: Collection[Json]) -> set[str]:
        return {pod["uid"] for pod in pods if self._archiver.lacks_log(pod)}

    async def spare(self, namespace: str, pods: Collection[Json]) -> list[str]:
        """Takes the metadata of any pods, and names those that may give way to a quota. The first goes first."""
        await self._archiver.settle(namespace)
        awaited = {pod["uid"] for pod in pods if self._archiver.is_at_work_on(pod)}
        return spare_pods(pods, self._cluster.now(), lacking=self._lacking(pods), awaited=awaited)

    def delete_once_copied(self, pod: Json) -> None:
        """Takes the metadata of a sensor's check. If its log takes long to copy, the next sweep deletes it."""

        async def delete() -> None:
            await self._archiver.settle(pod["namespace"], pod["uid"], limits.ARCHIVE_PATIENCE.total_seconds())
            if not self._archiver.lacks_log(pod):
                with contextlib.suppress(ApiError):
                    await self._delete_one(PODS, pod)

        self._archiver.background.start(delete())

    async def _delete_old(self, resource: Resource) -> None:
        found: list[Json] = []

        async def find(namespace: str | None) -> None:
            listed = self._client.list(resource, namespace, metadata_only=True, labelSelector=names.OUTCOME)
            found.extend([each["metadata"] async for each in listed if "deletionTimestamp" not in each["metadata"]])

        await self._cluster.in_each_namespace(find)
        doomed = pods_to_delete(found, self._cluster.now(), lacking=self._lacking(found))
        await self._cluster.in_each_namespace(
            lambda namespace: self.delete(resource, [each for each in doomed if namespace in (None, each["namespace"])])
        )

    async def delete(self, resource: Resource, doomed: Sequence[Json]) -> None:
        """Takes the metadata of finished pods, or of the tails of their logs."""
        for pod in doomed if resource == PODS else ():
            self._archiver.note_deletion(pod)
        for start in range(0, len(doomed), _AT_ONCE):
            batch = doomed[start : start + _AT_ONCE]
            await asyncio.gather(*(self._delete_one(resource, each) for each in batch))

    async def _delete_one(self, resource: Resource, metadata: Json) -> None:
        with alone(metadata):
            await self._client.delete(resource, metadata["namespace"], metadata["name"], uid=metadata["uid"])

    async def delete_old(self) -> None:
        """The tail of a success stands in for its pod, and so is bounded in the same way."""
        self._since_last_sweep = 0
        self.crowded.clear()
        await self._delete_old(PODS)
        await self._delete_old(CONFIG_MAPS)

    async def delete_early(self, doomed: Sequence[Json]) -> None:
        """Takes the metadata of finished pods that are in the way, and keeps the tails of their logs."""
        silent_nodes: set[str | None] = set()

        async def keep_tail(metadata: Json) -> None:
            pod = await self._client.get(PODS, metadata["namespace"], metadata["name"])
            if pod and (node := pod["spec"].get("nodeName")) not in silent_nodes:
                has_answered = await keep_log_tail(self._cluster, pod, passed=labels(pod)[names.OUTCOME] == SUCCEEDED)
                silent_nodes.update(() if has_answered else [node])

        for start in range(0, len(doomed), _AT_ONCE):
            batch = doomed[start : start + _AT_ONCE]
            await asyncio.gather(*map(keep_tail, batch))
            await self.delete(PODS, batch)
