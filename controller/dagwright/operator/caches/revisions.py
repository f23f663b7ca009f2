"""The immutable ConfigMaps that pin what a run executes."""

import contextlib
from collections import OrderedDict
from collections.abc import Mapping
from datetime import datetime, timedelta

from dagwright.api import names
from dagwright.api.problems import Invalid
from dagwright.engine.definition.revision import Revision, read_revision, revision_name
from dagwright.kube.client import CONFIG_MAPS, ApiError
from dagwright.operator.caches.cluster import Cluster

_KEPT_IN_MEMORY = 512
# A run pins its revision a moment before its status refers to it.
_SAFE_AFTER_PINNING = timedelta(minutes=10)


class Revisions:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # A name is a hash of the content, so one entry serves every namespace.
        self._known: OrderedDict[str, Revision] = OrderedDict()

    def read(self, data: Mapping[str, str]) -> Revision:
        """Raises Invalid."""
        name = revision_name(data)
        self._known[name] = self._known.pop(name) if name in self._known else read_revision(data)
        if len(self._known) > _KEPT_IN_MEMORY:
            self._known.popitem(last=False)
        return self._known[name]

    async def pin(self, namespace: str, data: Mapping[str, str]) -> None:
        client, name = self._cluster.client, revision_name(data)
        # To the minute, so that most patches change nothing and cost etcd no write.
        stamp = {"annotations": {names.PINNED_AT: self._cluster.now().isoformat(timespec="minutes")}}
        existing = await client.patch(CONFIG_MAPS, namespace, name, {"metadata": stamp})
        if existing is None:
            metadata = stamp | {"name": name, "labels": {names.REVISION: "true"}}
            await client.create(CONFIG_MAPS, namespace, {"metadata": metadata, "immutable": True, "data": data})
        elif existing.get("data") != data or not existing.get("immutable"):
            raise ApiError(403, f"the ConfigMap {name} holds something else; delete it")

    async def load(self, namespace: str, name: str) -> Revision | None:
        if name in self._known:
            return self._known[name]
        data = (await self._cluster.client.get(CONFIG_MAPS, namespace, name) or {}).get("data", {})
        with contextlib.suppress(Invalid):
            return self.read(data) if revision_name(data) == name else None
        return None

    async def delete_unused(self) -> None:
        """Not by owner references: a run that adds itself as an owner can lose a race with the garbage collector."""
        cluster = self._cluster
        for namespace in cluster.namespaces:
            listed = cluster.client.list(CONFIG_MAPS, namespace, metadata_only=True, labelSelector=names.REVISION)
            found = [config_map["metadata"] async for config_map in listed]
            used = {(r["metadata"]["namespace"], r.get("status", {}).get("revision")) for r in cluster.runs.all()}
            for meta in found:
                pinned_at = meta.get("annotations", {}).get(names.PINNED_AT, meta["creationTimestamp"])
                key = meta["namespace"], meta["name"]
                if key not in used and datetime.fromisoformat(pinned_at) + _SAFE_AFTER_PINNING < cluster.now():
                    await cluster.client.delete(CONFIG_MAPS, *key, resourceVersion=meta["resourceVersion"])
