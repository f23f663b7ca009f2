"""Removes what a namespace no longer needs: when its time is over, or the oldest first when the volume is full."""

import asyncio
import heapq
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import NoReturn

from dagwright.api.store import outputs_key, run_key
from dagwright.kube.client import RUNS, ApiError, Client
from dagwright.store import ages
from dagwright.store.backend import Found, Full, Unavailable
from dagwright.store.namespaces import HEIR, Namespace, Namespaces
from dagwright.store.needs import Needs, needs_of
from dagwright.store.objects import is_within
from dagwright.store.runs import forget, head_of

log = logging.getLogger(__name__)

_HOUR, _DAY = 3600, 24 * 3600
_SWEEP_SECONDS = 600
_UNSTORED_SECONDS = _DAY
# This holds for code and environments, and in a deleted namespace for the data of runs that were never stored.
_UNUSED_SECONDS = 30 * _DAY
# A pod may have found code or an environment here, and its run not have recorded that yet.
_JUST_USED_SECONDS = 3 * ages.USE_SECONDS
_CLOCK_SKEW_SECONDS = 300
# The archiver may still send a run that has just been deleted.
_ON_ITS_WAY_SECONDS = 600

# This is when something was last of use, and what removes it. That returns False if it is still needed.
_Candidate = tuple[float, Callable[[], Awaitable[bool]]]


async def _merged(sources: list[AsyncIterator[_Candidate]]) -> AsyncGenerator[_Candidate]:
    heap = [(first[0], place, first) for place, each in enumerate(sources) if (first := await anext(each, None))]
    heapq.heapify(heap)
    while heap:
        _, place, candidate = heapq.heappop(heap)
        yield candidate
        if following := await anext(sources[place], None):
            heapq.heappush(heap, (following[0], place, following))


class Cleaner:
    """Goes through one namespace once. It lists the runs there only when it has something to remove."""

    def __init__(self, client: Client, namespaces: Namespaces, namespace: Namespace) -> None:
        self._client, self._namespaces, self._namespace = client, namespaces, namespace
        self._objects = namespace.objects
        self._listed: Needs | None = None

    async def _needs(self) -> Needs:
        self._listed = self._listed or await needs_of(self._client, self._namespaces, self._namespace)
        return self._listed

    async def _is_stored(self, uid: str) -> bool:
        return await self._objects.head(f"{run_key(uid)}/run") is not None

    async def _remove_stored(self, end: ages.End) -> bool:
        objects, head = self._objects, await head_of(self._objects, end.uid)
        if head and ages.end_marker(head.summary, head.keep_seconds) != end.marker:
            # The run was cleared, and has been stored again.
            await ages.note_end(objects, head.summary, head.keep_seconds)
            await objects.delete(end.marker)
            return False
        existing = (needs := await self._needs()).runs.get(end.uid)
        if (existing and not existing.has_ended) or (not head and end.at > needs.at - _CLOCK_SKEW_SECONDS):
            return False
        run = None
        if head and not needs.is_deleted and (existing or end.at > needs.at - _CLOCK_SKEW_SECONDS):
            # The list may be out of date by now.
            run = await self._client.get(RUNS, self._namespace.name, head.summary["metadata"]["name"])
            run = run if run and run["metadata"]["uid"] == end.uid else None
            if run and run.get("status", {}).get("finishedAt") != head.summary["status"]["finishedAt"]:
                return False
        await forget(objects, end.uid)
        if run or (existing and not head):
            # A clear would need its outputs. They go once the run has, like those of a run that was never stored.
            for name in await objects.names(run_key(end.uid)):
                if (key := f"{run_key(end.uid)}/{name}") != outputs_key(end.uid):
                    await (objects.delete if name == "run" else objects.delete_folder)(key)
            await ages.note_write(objects, outputs_key(end.uid))
        else:
            await objects.delete_folder(run_key(end.uid))
            await objects.delete(f"{ages.UNSTORED}/{end.uid}")
        await objects.delete(end.marker)
        return True

    async def _remove_unstored(self, marker: Found) -> bool:
        """The marker must have been found before the runs were listed, or its run could be missing from the list."""
        if (uid := marker.key.rpartition("/")[2]) in (await self._needs()).runs or await self._is_stored(uid):
            return False
        await self._objects.delete_folder(run_key(uid))
        await self._objects.delete(marker.key)
        return True

    async def _remove_prepared(self, marker: Found) -> bool:
        if is_within(key := marker.key.partition("/")[2], (await self._needs()).prepared):
            return False
        if (latest := await self._objects.head(marker.key)) and latest.written_at > time.time() - _JUST_USED_SECONDS:
            return False
        await self._objects.delete(key)
        await self._objects.delete(marker.key)
        return True

    async def _markers(self, folder: str, older_than: float = 0) -> list[Found]:
        until = time.time() - older_than if older_than else float("inf")
        found = [marker async for marker in self._objects.walk(folder) if marker.written_at < until]
        return sorted(found, key=lambda marker: marker.written_at)

    async def is_moving(self) -> bool:
        return await self._objects.head(HEIR) is not None

    async def remove_expired(self) -> int:
        """Returns how many runs, pieces of code and environments it has removed."""
        now, removed, exists = time.time(), 0, await self._namespaces.exists(self._namespace)
        for marker in await self._markers(ages.UNSTORED, _HOUR):
            if await self._is_stored(marker.key.rpartition("/")[2]):
                await self._objects.delete(marker.key)
            elif now - marker.written_at > (_UNSTORED_SECONDS if exists else _UNUSED_SECONDS):
                removed += await self._remove_unstored(marker)
        for keep in await ages.keep_times(self._objects):
            async for end in ages.ends(self._objects, keep, now - keep):
                removed += await self._remove_stored(end)
        for marker in await self._markers(ages.USED, _UNUSED_SECONDS):
            removed += await self._remove_prepared(marker)
        if not exists and await self._is_empty() and not await self.is_moving():
            await self._namespaces.remove(self._namespace)
        return removed

    async def _is_empty(self) -> bool:
        folders = ages.ENDS, ages.UNSTORED, ages.USED
        return not any([await anext(self._objects.walk(folder), None) for folder in folders])

    async def remove_oldest(self) -> AsyncGenerator[bool]:
        """Removes one more thing at each step, and yields whether it could still have been of use."""
        unstored, lately = await self._markers(ages.UNSTORED), time.time() - _ON_ITS_WAY_SECONDS
        for marker in unstored:
            if marker.written_at < lately and await self._remove_unstored(marker):
                yield False

        async def stored(keep: int) -> AsyncIterator[_Candidate]:
            async for end in ages.ends(self._objects, keep, time.time() + _DAY):
                yield end.at, partial(self._remove_stored, end)

        async def prepared() -> AsyncIterator[_Candidate]:
            for marker in await self._markers(ages.USED, _JUST_USED_SECONDS):
                yield marker.written_at, partial(self._remove_prepared, marker)

        async for _, remove in _merged([prepared(), *map(stored, await ages.keep_times(self._objects))]):
            if await remove():
                yield True
        for marker in unstored:
            if marker.written_at >= lately and await self._remove_unstored(marker):
                yield False

    async def needed_paths(self) -> list[str]:
        """Returns the paths of all that `remove_oldest` would leave."""
        needs, since = await self._needs(), time.time() - _JUST_USED_SECONDS
        keys = {each.key.partition("/")[2] for each in await self._markers(ages.USED) if each.written_at >= since}
        keys = {key for key in keys if not is_within(key, needs.prepared)} | needs.prepared
        for uid, run in needs.runs.items():
            keys.add(outputs_key(uid) if run.has_ended and await self._is_stored(uid) else run_key(uid))
        return [*map(self._objects.path, keys)]


class Retention:
    def __init__(self, client: Client, namespaces: Namespaces) -> None:
        self._client, self._namespaces = client, namespaces
        # This is how many namespaces the last sweep could not go through.
        self.failures = 0

    async def _sweep(self) -> int:
        failures = 0
        for namespace in await self._namespaces.all():
            cleaner = Cleaner(self._client, self._namespaces, namespace)
            try:
                if not await cleaner.is_moving() and (removed := await cleaner.remove_expired()):
                    log.info("%s things of the namespace %s were old enough to be removed", removed, namespace.name)
            except Exception as error:
                # Whatever is wrong with one namespace's data, the others must still be served.
                is_known = isinstance(error, ApiError | Unavailable | Full)
                log.warning("old data of the namespace %s stays: %s", namespace.name, error, exc_info=not is_known)
                failures += 1
        return failures

    async def keep_sweeping(self) -> NoReturn:
        while True:
            try:
                self.failures = await self._sweep()
            except Unavailable as error:
                log.warning("old data stays: %s", error)
                self.failures = 1
            log.debug("the sweep has ended")
            await asyncio.sleep(_SWEEP_SECONDS)
