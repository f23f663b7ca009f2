"""Works out the outline of each Pipeline, once for each change to it or to its bases."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, MutableMapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from cachetools import LRUCache

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, suggestion
from dagwright.api.run import Awaited
from dagwright.engine import effort
from dagwright.engine.definition.extends import flatten
from dagwright.engine.definition.outline import Outline, outline_of
from dagwright.engine.run.needs import NeedsOutline
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.kube.cache import Key, key_of
from dagwright.kube.lookup import with_bases
from dagwright.operator.allocators.threads import Threads
from dagwright.operator.caches.cluster import Cluster

T = TypeVar("T")

_INHERITED_BYTES = 64 * limits.MIB
_MOST_SUGGESTED_FROM = 1000


@dataclass
class Held(Exception):
    """Something must be put right before the work can start."""

    hold: Hold


class _Checked(NamedTuple):
    # This is what is wrong with the Pipeline, if it has no outline.
    outline: Outline | str
    size: int


class Catalog:
    """Checks a small Pipeline when it is asked about. For a large one it raises NeedsOutline, until `check` has run."""

    def __init__(self, cluster: Cluster, threads: Threads) -> None:
        self._cluster, self._threads = cluster, threads
        # Each of these is in proportion to a Pipeline that the cache holds anyway.
        self._own: dict[Key, _Checked] = {}
        # An heir of a hundred bytes can be as large as its base. One that is dropped is worked out again.
        self._inherited = LRUCache[Key, _Checked](_INHERITED_BYTES, lambda each: min(each.size, _INHERITED_BYTES // 4))
        # These are too large to check at once. A change drops the token, and so the result of a thread that has begun.
        self._slow: dict[Key, object] = {}
        cluster.pipelines.listeners.append(self._forget)

    def _forget(self, old: Json | None, new: Json | None, _: bool) -> None:
        if not (old and new and old["spec"] == new["spec"]):
            for key in self.with_heirs(key_of(new or old or {})):
                for kept in (self._own, self._inherited, self._slow):
                    kept.pop(key, None)

    def with_heirs(self, key: Key) -> list[Key]:
        family = {key: None}
        for member in (waiting := [key]):
            heirs = [heir for heir in map(key_of, self._cluster.heirs[member]) if heir not in family]
            family |= dict.fromkeys(heirs)
            waiting += heirs
        return list(family)

    def with_bases(self, key: Key) -> list[Json]:
        chain: dict[Key, Json] = {}
        while key not in chain and (found := self._cluster.pipelines.get(key)):
            chain[key], key = found, (key[0], found["spec"].get("extends", ""))
        return list(chain.values())

    def _neighbours(self, namespace: str) -> list[str]:
        # A thread may call this, so the cache is copied in one step.
        keys = map(key_of, list(self._cluster.pipelines.all()))
        return [name for space, name in keys if space == namespace][:_MOST_SUGGESTED_FROM]

    def _checked(self, pipeline: Json) -> _Checked:
        namespace, name = key_of(pipeline)

        def find(base: str) -> Json | None:
            return (self._cluster.pipelines.get((namespace, base)) or {}).get("spec")

        try:
            outline = outline_of(flatten(name, pipeline["spec"], find, lambda: self._neighbours(namespace)))
        except Invalid as invalid:
            return _Checked(message := str(invalid)[: 2 * limits.MESSAGE_CHARACTERS], len(message))
        return _Checked(outline, outline.size)

    def _kept_in(self, pipeline: Json) -> MutableMapping[Key, _Checked]:
        return self._inherited if "extends" in pipeline["spec"] else self._own

    def outline(self, pipeline: Json) -> Outline | str:
        """Returns the outline, or what is wrong with the Pipeline. Raises NeedsOutline."""
        key, kept = key_of(pipeline), self._kept_in(pipeline)
        if key not in kept and key not in self._slow:
            with contextlib.suppress(effort.TooSlow), effort.measured(), effort.quickly():
                kept[key] = self._checked(pipeline)
        if key not in kept:
            self._slow.setdefault(key, object())
            raise NeedsOutline(key[1], key[0])
        return kept[key].outline

    def _is_ready(self, key: Key) -> bool:
        try:
            self.find(key)
        except NeedsOutline:
            return False
        return True

    async def _check_in_a_thread(self, key: Key) -> None:
        if not self._is_ready(key) and (pipeline := self._cluster.pipelines.get(key)):
            token = self._slow[key]
            checked = await asyncio.to_thread(self._checked, pipeline)
            if self._slow.get(key) is token:
                self._kept_in(pipeline)[key] = checked

    async def check(self, key: Key) -> None:
        """Returns once the other methods can answer about the Pipeline, which they then can until the next await."""
        while not self._is_ready(key):
            await self._threads.in_turn(key[0], lambda: self._check_in_a_thread(key))

    async def outcome_of(self, work: Callable[[], Awaitable[T]]) -> T:
        """Does work that asks about any Pipelines. It starts again once it has met a large one and that is checked."""
        while True:
            try:
                return await work()
            except NeedsOutline as need:
                await self.check((need.namespace, need.pipeline))

    def find(self, key: Key) -> Outline | None:
        outline = self.outline(pipeline) if (pipeline := self._cluster.pipelines.get(key)) else None
        return outline if isinstance(outline, Outline) else None

    def runnable(self, key: Key) -> Outline:
        """Raises Held."""
        namespace, name = key
        if (pipeline := self._cluster.pipelines.get(key)) is None:
            message = f"there is no Pipeline named {name!r}{suggestion(name, self._neighbours(namespace))}"
            raise Held(Hold(Reason.PIPELINE_NOT_FOUND, message, Awaited(pipeline=name)))
        if isinstance(outline := self.outline(pipeline), str):
            raise Held(Hold(Reason.PIPELINE_INVALID, f"the Pipeline {name} is not valid: {outline}"))
        if not outline.tasks:
            raise Held(Hold(Reason.PIPELINE_INVALID, f"the Pipeline {name} has no tasks"))
        return outline

    async def catch_up(self, key: Key) -> None:
        """Reads the Pipeline afresh, so that one applied a moment before its run is the one that runs."""
        for pipeline in (await with_bases(self._cluster.client, *key)).values():
            self._cluster.pipelines.put(pipeline)
