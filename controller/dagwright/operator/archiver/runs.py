"""Copies finished runs to one destination, with the ConfigMaps that they refer to."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.packing import unpacked
from dagwright.api.store import StoredRun
from dagwright.engine.definition.revision import history_in
from dagwright.engine.schedule.retention import archive_mark, is_calling
from dagwright.engine.task.outputs import config_maps_named_in
from dagwright.kube.client import CONFIG_MAPS, ApiError
from dagwright.kube.following import clock
from dagwright.operator.archiver.background import Background
from dagwright.operator.archiver.destination import Destination, NamespaceGone, Refused
from dagwright.operator.archiver.outbox import Outbox
from dagwright.operator.caches.catalog import Catalog
from dagwright.operator.caches.cluster import Cluster, pipeline_key
from dagwright.operator.caches.revisions import Revisions

log = logging.getLogger(__name__)

_BATCH_BYTES = 4 * limits.MIB
# A run is taken to have this many bytes for each entry of its status.
_ENTRY_BYTES = 400
_FETCHED_BYTES = 32 * limits.MIB
_FETCHES_AT_ONCE = 16
_RUNS_FETCHED_AT_ONCE = 4
_RELEASED_AT_ONCE = 100
# These are seconds.
_LINGER = 0.1
_LOOK_EVERY = 0.25
_LONGEST_DELAY = 60

Data = dict[str, dict[str, str]]


@dataclass(eq=False)
class FinishedRun:
    body: Json
    since: float = field(default_factory=clock)
    is_deleted: bool = False
    # These were read when the run ended, as they go with the run if someone deletes it then.
    outputs: Data = field(default_factory=dict)
    fetching: asyncio.Task[None] | None = None

    @property
    def uid(self) -> str:
        return str(self.body["metadata"]["uid"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"]["namespace"])

    def __str__(self) -> str:
        return f"the run {self.namespace}/{self.body['metadata']['name']}"


def _size_of(config_maps: Data) -> int:
    return sum(len(text) for data in config_maps.values() for text in data.values())


class RunCopier:
    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        revisions: Revisions,
        destination: Destination,
        background: Background,
        on_done: Callable[[FinishedRun, bool], None],
    ) -> None:
        """`on_done` gets a run that is no longer to be copied, and whether it is lost."""
        self._client, self._catalog, self._revisions = cluster.client, catalog, revisions
        self._destination, self._background, self._on_done = destination, background, on_done
        self.outbox = Outbox[FinishedRun](destination, background, _LINGER, self._send, self._finish)
        # These are the runs that the destination lacks, by UID.
        self.pending: dict[str, FinishedRun] = {}
        # These of them are not in the outbox yet, as nothing waits for them.
        self._delayed: dict[FinishedRun, None] = {}
        self._releasing: asyncio.Task[None] | None = None
        self._deleted = self._fetched_bytes = 0
        self._fetches = asyncio.Semaphore(_RUNS_FETCHED_AT_ONCE)

    def add(self, body: Json, *, has_just_ended: bool) -> None:
        """Takes each version of a finished run that the destination lacks."""
        run = self.pending.get(uid := body["metadata"]["uid"])
        if run is None or archive_mark(run.body) != archive_mark(body):
            self.discard(uid)
            run = self.pending[uid] = FinishedRun(body)
            if has_just_ended and self._destination.is_private and config_maps_named_in(unpacked(body["status"])):
                run.fetching = self._background.start(self._fetch_early(run))
        run.body = body
        if not is_calling(body):
            self._delayed[run] = None
            if self._releasing is None or self._releasing.done():
                self._releasing = self._background.start(self._release())

    def hurry(self, uid: str) -> None:
        if (run := self.pending.get(uid)) in self._delayed and run:
            del self._delayed[run]
            self.outbox.add(run.namespace, run)

    def note_deleted(self, uid: str) -> None:
        """Sends a run that now exists only here."""
        if (run := self.pending.get(uid)) is None or run.is_deleted:
            return
        run.is_deleted, self._deleted = True, self._deleted + 1
        if self._deleted > limits.DELETED_RUNS_HELD and self.outbox.seconds_down(run.namespace):
            self._finish(run, is_lost=True)
            return
        self._delayed.pop(run, None)
        self.outbox.add(run.namespace, run)

    def discard(self, uid: str) -> None:
        if run := self.pending.pop(uid, None):
            self._delayed.pop(run, None)
            self.outbox.discard(run.namespace, run)
            self._deleted -= run.is_deleted
            if run.fetching:
                run.fetching.cancel()
            self._fetched_bytes -= _size_of(run.outputs)

    def _finish(self, run: FinishedRun, is_lost: bool) -> None:
        if self.pending.get(run.uid) is run:
            self.discard(run.uid)
            self._on_done(run, is_lost)

    async def _release(self) -> None:
        """Puts runs in the outbox while the scheduling has time to spare, or once they have waited long."""
        while self._delayed:
            await asyncio.sleep(_LOOK_EVERY)
            overdue = clock() - _LONGEST_DELAY if self._background.is_busy else clock()
            for run in [run for run in islice(self._delayed, _RELEASED_AT_ONCE) if run.since <= overdue]:
                self.hurry(run.uid)

    async def _outputs_of(self, run: FinishedRun) -> Data:
        """What is kept of a group's items names further ConfigMaps. One that has been deleted is left out."""
        found, asked = dict(run.outputs), set(run.outputs)
        wanted = config_maps_named_in(unpacked(run.body["status"])) - asked
        while names := sorted(wanted)[:_FETCHES_AT_ONCE]:
            read = await asyncio.gather(*(self._client.get(CONFIG_MAPS, run.namespace, name) for name in names))
            new = {name: each.get("data", {}) for name, each in zip(names, read, strict=True) if each}
            found, asked = found | new, asked | {*names}
            wanted = (wanted | config_maps_named_in(new)) - asked
        return found

    async def _fetch_early(self, run: FinishedRun) -> None:
        with contextlib.suppress(ApiError):
            async with self._fetches:
                if self._fetched_bytes < _FETCHED_BYTES:
                    run.outputs = await self._outputs_of(run)
                    self._fetched_bytes += _size_of(run.outputs)
                    self.hurry(run.uid)

    async def _stored(self, run: FinishedRun, definitions: Data) -> StoredRun:
        """`definitions` has those that were read for the same batch."""
        if not self._destination.is_private:
            return StoredRun(run=run.body, keep_seconds=0)
        if run.fetching:
            await asyncio.wait([run.fetching])
        config_maps, revision = dict(run.outputs), run.body["status"].get("revision")
        try:
            config_maps = await self._outputs_of(run)
            if revision and revision not in definitions:
                definitions[revision] = await self._revisions.data_of(run.namespace, revision)
        except ApiError as error:
            # The controller's rights in a namespace can go with the namespace.
            if not (error.refused and run.is_deleted):
                raise
        if pinned := definitions.get(revision, {}):
            config_maps[revision] = pinned
        await self._catalog.check(pipeline := pipeline_key(run.body))
        history = outline.history if (outline := self._catalog.find(pipeline)) else history_in(pinned)
        return StoredRun(run=run.body, config_maps=config_maps, keep_seconds=int(history.keep.total_seconds()))

    async def _write(self, namespace: str, batch: list[StoredRun]) -> None:
        try:
            await self._destination.write_runs(namespace, batch)
        except Refused as refusal:
            revision = batch[0].run["status"].get("revision")
            if len(batch) > 1 or isinstance(refusal, NamespaceGone) or batch[0].config_maps.keys() <= {revision}:
                raise
            log.warning("%s/%s is kept without its outputs: %s", namespace, batch[0].run["metadata"]["name"], refusal)
            definition = {name: data for name, data in batch[0].config_maps.items() if name == revision}
            await self._write(namespace, [batch[0].model_copy(update={"config_maps": definition})])

    async def _send(self, namespace: str, runs: Sequence[FinishedRun]) -> None:
        batch: dict[FinishedRun, StoredRun] = {}
        room, definitions = _BATCH_BYTES, Data()
        for run in (run for run in runs if self.pending.get(run.uid) is run):
            if room <= 0:
                self.outbox.add(namespace, run, hurry=True)
                continue
            stored = batch[run] = await self._stored(run, definitions)
            room -= _size_of(stored.config_maps) + _ENTRY_BYTES * len(run.body["status"].get("tasks", ()))
        if batch:
            await self._write(namespace, list(batch.values()))
        for run in batch:
            self._finish(run, is_lost=False)
