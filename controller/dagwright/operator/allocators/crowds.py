"""Lets the many schedules of one tick share their reads, and make all their runs before anything else is written."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary

from dagwright.api.fields import Json
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import PIPELINES, STATES, ApiError, Resource
from dagwright.kube.queue import WorkQueue, aside
from dagwright.operator.caches.cluster import Cluster

# A crowd forms when a run is due while this many Pipelines of the namespace wait for a worker.
_BACKLOG = 32
# It is complete once nobody has joined for this many seconds.
_QUIET = 0.01
# A list costs about as much as reading one in this many of its objects.
_LISTED_FOR_ONE_READ = 10
# A run that was made waits no more than this many seconds for the others.
_LONGEST_WAIT = 5


def _version(body: Json | None) -> str | None:
    return body["metadata"]["resourceVersion"] if body else None


class Crowd:
    """The Pipelines of one namespace that have a run due at the same moment."""

    def __init__(self, cluster: Cluster, run_queue: WorkQueue, namespace: str) -> None:
        self._cluster, self._run_queue, self._namespace = cluster, run_queue, namespace
        self.is_open = True
        # These have yet to make their runs.
        self._making: set[Key] = set()
        self._holds: dict[Key, contextlib.ExitStack] = {}
        self._has_read, self._has_made = asyncio.Event(), asyncio.Event()
        self._listed: tuple[dict[Key, str | None], dict[Key, str | None]] | None = None

    @contextlib.asynccontextmanager
    async def joined(self, key: Key) -> AsyncIterator[None]:
        """Begins once the crowd is complete and has read. The first to join does that for all."""
        is_first = not self._holds
        self._making.add(key)
        with self._holds.setdefault(key, contextlib.ExitStack()) as held:
            held.callback(self._leave, key)
            await aside(self._gather() if is_first else self._has_read.wait())
            yield

    def hold_back(self, key: Key, run: str) -> None:
        """Keeps a member's run from starting until that member is done, as it would slow the making of the others."""
        self._holds[key].enter_context(self._run_queue.holding((self._namespace, run)))

    async def _gather(self) -> None:
        try:
            size = 0
            while size < len(self._making):
                size = len(self._making)
                await asyncio.sleep(_QUIET)
            # Whoever came later would get a list that was begun before they asked.
            self.is_open = False
            there = sum(each["metadata"]["namespace"] == self._namespace for each in self._cluster.pipelines.all())
            if size * _LISTED_FOR_ONE_READ >= there:
                # Without the lists, each reads for itself. The states come first, as they do then.
                with contextlib.suppress(ApiError):
                    self._listed = await self._versions(STATES), await self._versions(PIPELINES)
        finally:
            self.is_open = False
            self._has_read.set()
            asyncio.get_running_loop().call_later(_LONGEST_WAIT, self._has_made.set)

    async def _versions(self, resource: Resource) -> dict[Key, str | None]:
        listed = self._cluster.client.list(resource, self._namespace, metadata_only=True)
        return {key_of(each): _version(each) async for each in listed}

    def confirms(self, key: Key) -> bool:
        """Tells whether the cached Pipeline and its state, or the lack of one, are as the lists had them."""
        cached = _version(self._cluster.states.get(key)), _version(self._cluster.pipelines.get(key))
        return self._listed is not None and cached == tuple(versions.get(key) for versions in self._listed)

    def _leave(self, key: Key) -> None:
        self._making.discard(key)
        if not self._making:
            self._has_made.set()

    async def wait_for_others(self, key: Key) -> None:
        """Waits until the others have made their runs too."""
        self._leave(key)
        if not self._has_made.is_set():
            await aside(self._has_made.wait())


class Crowds:
    def __init__(self, cluster: Cluster, pipeline_queue: WorkQueue, run_queue: WorkQueue) -> None:
        self._cluster, self._pipeline_queue, self._run_queue = cluster, pipeline_queue, run_queue
        self._latest: WeakValueDictionary[str, Crowd] = WeakValueDictionary()

    def gathering(self, namespace: str) -> Crowd | None:
        """Returns the crowd that a Pipeline with a run due must join at once. In quiet times there is none."""
        if (crowd := self._latest.get(namespace)) and crowd.is_open:
            return crowd
        if self._pipeline_queue.backlog(namespace) < _BACKLOG:
            return None
        crowd = self._latest[namespace] = Crowd(self._cluster, self._run_queue, namespace)
        return crowd
