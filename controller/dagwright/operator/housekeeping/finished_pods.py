"""Deletes finished pods once they exceed the limits. Until then they stay, for `kubectl logs`."""

import asyncio
import logging

from dagwright.api import limits, names
from dagwright.engine.schedule.retention import pods_to_delete
from dagwright.kube.client import PODS
from dagwright.operator.caches.cluster import Cluster
from dagwright.operator.metrics import Metrics

log = logging.getLogger(__name__)


class FinishedPods:
    def __init__(self, cluster: Cluster, metrics: Metrics) -> None:
        self._cluster, self._metrics = cluster, metrics
        self._since_last_sweep = 0
        # This is set when so many pods have finished that the next sweep should start early.
        self.crowded = asyncio.Event()

    def count_one(self) -> None:
        self._since_last_sweep += 1
        if self._since_last_sweep >= limits.FINISHED_PODS // 4:
            self.crowded.set()

    async def delete_old(self) -> None:
        self._since_last_sweep = 0
        self.crowded.clear()
        client = self._cluster.client
        pods = [
            pod["metadata"]
            for namespace in self._cluster.namespaces
            async for pod in client.list(PODS, namespace, metadata_only=True, labelSelector=names.OUTCOME)
            if "deletionTimestamp" not in pod["metadata"]
        ]
        archiving = self._cluster.settings.archive
        expired = pods_to_delete(pods, self._cluster.now(), archiving=archiving)
        for pod in (pod for pod in expired if archiving and names.ARCHIVED not in pod["labels"]):
            self._metrics.lost_logs.inc()
            about = {"kind": "Pod", "namespace": pod["namespace"], "object": pod["name"], "reason": "LogLost"}
            log.warning("the log of %s/%s is lost: the archive is behind", pod["namespace"], pod["name"], extra=about)
        for start in range(0, len(expired), 8):
            batch = expired[start : start + 8]
            await asyncio.gather(*(client.delete(PODS, pod["namespace"], pod["name"], uid=pod["uid"]) for pod in batch))
