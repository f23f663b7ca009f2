"""Keeps the immutable ConfigMaps that pin what a run executes."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from datetime import timedelta
from weakref import WeakValueDictionary

from cachetools import LRUCache

from dagwright.api import limits, names
from dagwright.api.problems import Invalid
from dagwright.engine import effort
from dagwright.engine.definition.compile import Definition
from dagwright.engine.definition.outline import Outline
from dagwright.engine.definition.revision import Revision, read_revision, revision_data, revision_name
from dagwright.engine.schedule.retention import is_older, stamp_of
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import CONFIG_MAPS, ApiError
from dagwright.operator.allocators.threads import Threads
from dagwright.operator.caches.cluster import Cluster, alone

log = logging.getLogger(__name__)

# The definitions that no live run uses are kept up to this size.
_KEPT_BYTES = 96 * limits.MIB
# Writing and hashing a spec takes a step for this many bytes of its outline.
_BYTES_PER_STEP = 150
# A run pins its revision a moment before its status refers to it.
_SAFE_AFTER_PINNING = timedelta(minutes=10)
_WATCH_PAUSE_SECONDS = 5


class Revisions:
    def __init__(self, cluster: Cluster, threads: Threads) -> None:
        self._cluster, self._threads = cluster, threads
        # A name is a hash of the content, so one entry serves every namespace. Live runs keep theirs known.
        self._known: WeakValueDictionary[str, Revision] = WeakValueDictionary()
        self._compiled: WeakValueDictionary[str, Definition] = WeakValueDictionary()
        # This has only the latest revision of each definition, so variables that keep changing add nothing.
        self._recent = LRUCache[Definition, Revision](_KEPT_BYTES, lambda each: min(each.size, _KEPT_BYTES))
        self._users = cluster.runs.index(lambda run: run.get("status", {}).get("revision"))

    def _read(self, data: Mapping[str, str]) -> Revision:
        """A thread may call this. Raises Invalid."""
        if known := self._known.get(name := revision_name(data)):
            return known
        return self._known.setdefault(name, read_revision(data, self._compiled))

    def _kept(self, revision: Revision) -> Revision:
        self._recent[revision.definition] = revision
        return revision

    async def of(
        self, namespace: str, outline: Outline, variables: Mapping[str, str], files: Mapping[str, str]
    ) -> Revision:
        """Raises Invalid."""

        def read() -> Revision:
            effort.spend(outline.size // _BYTES_PER_STEP)
            return self._read(revision_data(outline.spec, variables, files))

        return self._kept(await self._threads.run_if_slow(namespace, read))

    async def pin(self, namespace: str, revision: Revision) -> None:
        client, name, data = self._cluster.client, revision.name, revision.data
        # It is stamped to the minute, so that most patches change nothing and cost etcd no write.
        stamp = {"annotations": {names.PINNED_AT: self._cluster.now().isoformat(timespec="minutes")}}
        existing = await client.patch(CONFIG_MAPS, namespace, name, {"metadata": stamp})
        if existing is None:
            metadata = stamp | {"name": name, "labels": {names.REVISION: "true"}}
            await client.create(CONFIG_MAPS, namespace, {"metadata": metadata, "immutable": True, "data": data})
        elif existing.get("data") != data or not existing.get("immutable"):
            raise ApiError(403, f"the ConfigMap {name} holds something else; delete it")

    async def load(self, namespace: str, name: str) -> Revision | str:
        """Returns the revision, or why it cannot be read."""
        if revision := self._known.get(name):
            return revision
        if (found := await self._cluster.client.get(CONFIG_MAPS, namespace, name)) is None:
            return f"the ConfigMap {name}, which pinned the definition, was deleted"
        if revision_name(data := found.get("data", {})) != name:
            return f"the ConfigMap {name}, which pinned the definition, holds something else now"
        try:
            return self._kept(await self._threads.run_if_slow(namespace, lambda: self._read(data)))
        except Invalid as invalid:
            return f"the definition that is pinned in {name} cannot be read by this release: {invalid}"

    async def data_of(self, namespace: str, name: str) -> dict[str, str]:
        """Returns the data of a revision's ConfigMap, which is empty if that is gone."""
        if revision := self._known.get(name):
            return dict(revision.data)
        return dict((await self._cluster.client.get(CONFIG_MAPS, namespace, name) or {}).get("data", {}))

    async def _write_again(self, key: Key) -> None:
        """Pins a revision again that is gone, if a run refers to it and it is still known."""
        if self._users.count(key) and (revision := self._known.get(key[1])):
            # A namespace that is being deleted refuses it. After any other error, the next housekeeping tries again.
            with contextlib.suppress(ApiError):
                await self.pin(key[0], revision)
                log.warning("the ConfigMap %s/%s pins a definition and was deleted, so it was written again", *key)

    async def watch_deletions(self, namespace: str | None) -> None:
        client = self._cluster.client
        while True:
            async for event in client.watch(CONFIG_MAPS, namespace, "", True, labelSelector=names.REVISION):
                if event["type"] == "DELETED":
                    await self._write_again(key_of(event["object"]))
            await asyncio.sleep(_WATCH_PAUSE_SECONDS)

    async def clean_up(self, namespace: str | None) -> None:
        """Deletes the revisions that no run uses, and writes those again whose deletion the watch has missed.

        They have no owner references, as a run that adds itself as an owner can lose a race with the garbage collector.
        """
        cluster = self._cluster
        listed = cluster.client.list(CONFIG_MAPS, namespace, metadata_only=True, labelSelector=names.REVISION)
        found = {key_of(config_map): config_map["metadata"] async for config_map in listed}
        for key in {key for run in cluster.runs.all() if (key := self._users.key_for(run))} - found.keys():
            if namespace in (None, key[0]):
                await self._write_again(key)
        for key, meta in found.items():
            is_old = is_older(stamp_of(meta, names.PINNED_AT), _SAFE_AFTER_PINNING, cluster.now())
            if is_old and not self._users.count(key):
                with alone(meta):
                    await cluster.client.delete(CONFIG_MAPS, *key, resourceVersion=meta["resourceVersion"])
