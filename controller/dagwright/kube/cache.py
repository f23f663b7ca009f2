"""Keeps the latest known version of each watched object."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable

from dagwright.api.fields import Json
from dagwright.api.fields import Key as Key

log = logging.getLogger(__name__)

# Called with the old and the new version, one of which may be None, and whether this process made the change.
Listener = Callable[[Json | None, Json | None, bool], None]


def key_of(body: Json) -> Key:
    return body["metadata"]["namespace"], body["metadata"]["name"]


def version_of(body: Json) -> int:
    return int(body["metadata"]["resourceVersion"])


class Index:
    """Lists objects under a name in their own namespace. Those for which `name_of` gives none are left out."""

    def __init__(self, name_of: Callable[[Json], str | None]) -> None:
        self._name_of = name_of
        self._listed: defaultdict[Key, dict[str, Json]] = defaultdict(dict)

    def __getitem__(self, key: Key) -> list[Json]:
        return list(self._listed.get(key, {}).values())

    def count(self, key: Key) -> int:
        return len(self._listed.get(key, ()))

    def key_for(self, body: Json | None) -> Key | None:
        return (body["metadata"]["namespace"], name) if body and (name := self._name_of(body)) else None

    def __call__(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and (key := self.key_for(old)):
            del self._listed[key][old["metadata"]["name"]]
            if not self._listed[key]:
                del self._listed[key]
        if new and (key := self.key_for(new)):
            self._listed[key][new["metadata"]["name"]] = new


class Mentions:
    """Lists the objects whose specs mention a key, which may be of any kind and namespace."""

    def __init__(self, mentioned: Callable[[Json], Iterable[Key]]) -> None:
        self._mentioned = mentioned
        self._by_object: dict[Key, tuple[Key, ...]] = {}
        self._by_key: defaultdict[Key, dict[Key, None]] = defaultdict(dict)

    def __getitem__(self, key: Key) -> list[Key]:
        return list(self._by_key.get(key, ()))

    def made_by(self, key: Key) -> tuple[Key, ...]:
        return self._by_object.get(key, ())

    def __call__(self, old: Json | None, new: Json | None, _: bool) -> None:
        if old and new and old["spec"] == new["spec"]:
            return
        own = key_of(new or old or {})
        for key in self._by_object.pop(own, ()):
            del self._by_key[key][own]
            if not self._by_key[key]:
                del self._by_key[key]
        if new and (keys := tuple(dict.fromkeys(self._mentioned(new)))):
            self._by_object[own] = keys
            for key in keys:
                self._by_key[key][own] = None


class Cache:
    """Holds objects by key. It never goes back to an older version, so a late watch event cannot undo a write."""

    def __init__(self) -> None:
        self._objects: dict[Key, Json] = {}
        self.listeners: list[Listener] = []

    def index(self, name_of: Callable[[Json], str | None]) -> Index:
        self.listeners.append(index := Index(name_of))
        return index

    def mentions(self, mentioned: Callable[[Json], Iterable[Key]]) -> Mentions:
        self.listeners.append(mentions := Mentions(mentioned))
        return mentions

    def get(self, key: Key) -> Json | None:
        return self._objects.get(key)

    def all(self) -> Iterable[Json]:
        return self._objects.values()

    def put(self, body: Json, *, own: bool = False) -> None:
        key = key_of(body)
        if (known := self._objects.get(key)) is None or version_of(known) < version_of(body):
            body["metadata"].pop("managedFields", None)
            self._objects[key] = body
            self._tell(known, body, own)

    def refresh(self, body: Json | None, *, own: bool = True) -> None:
        """Stores the reply to a write, unless the watch has reported meanwhile that the object is gone.

        It is not `own` if the write named no version: it may then hold the changes of others too.
        """
        if body is not None and key_of(body) in self._objects:
            self.put(body, own=own)

    def remove(self, body: Json) -> None:
        known = self._objects.get(key_of(body))
        if known is not None and known["metadata"]["uid"] == body["metadata"]["uid"]:
            del self._objects[key_of(body)]
            self._tell(known, None, False)

    def _tell(self, old: Json | None, new: Json | None, own: bool) -> None:
        """Tells every listener, so that an object on which one of them fails harms nothing else."""
        for listener in self.listeners:
            try:
                listener(old, new, own)
            except Exception:
                namespace, name = key_of(new or old or {})
                about = {"namespace": namespace, "object": name}
                log.exception("a change to %s/%s could not be taken in", namespace, name, extra=about)
                if old and new:
                    # The fault may lie in the old version alone, which must not keep a mended object out.
                    with contextlib.suppress(Exception):
                        listener(None, new, own)
