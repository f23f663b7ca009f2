"""Works out the outline of each Pipeline, once for each change to it or to its bases."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from dagwright.api.fields import Json
from dagwright.api.problems import Invalid, suggestion
from dagwright.api.run import Awaited
from dagwright.engine.definition.extends import flatten
from dagwright.engine.definition.outline import Outline, outline_of
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.kube.cache import Key, key_of
from dagwright.kube.lookup import with_bases
from dagwright.operator.caches.cluster import Cluster


@dataclass
class Held(Exception):
    """Something must be put right before the work can start."""

    hold: Hold


class Catalog:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._known: dict[Key, Outline | str] = {}
        cluster.pipelines.listeners.append(self._forget)

    def _forget(self, old: Json | None, new: Json | None, _: bool) -> None:
        if not (old and new and old["spec"] == new["spec"]):
            for key in self.with_heirs(key_of(new or old or {})):
                self._known.pop(key, None)

    def with_heirs(self, key: Key) -> list[Key]:
        family = {key: None}
        for member in (waiting := [key]):
            heirs = [heir for heir in map(key_of, self._cluster.heirs[member]) if heir not in family]
            family |= dict.fromkeys(heirs)
            waiting += heirs
        return list(family)

    def _neighbours(self, namespace: str) -> Iterator[str]:
        keys = map(key_of, self._cluster.pipelines.all())
        return islice((name for space, name in keys if space == namespace), 1000)

    def outline(self, pipeline: Json) -> Outline | str:
        """Returns the outline, or what is wrong with the Pipeline."""
        namespace, name = key = key_of(pipeline)
        if key not in self._known:

            def find(base: str) -> Json | None:
                return (self._cluster.pipelines.get((namespace, base)) or {}).get("spec")

            try:
                self._known[key] = outline_of(
                    flatten(name, pipeline["spec"], find, lambda: self._neighbours(namespace))
                )
            except Invalid as invalid:
                self._known[key] = str(invalid)
        return self._known[key]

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
