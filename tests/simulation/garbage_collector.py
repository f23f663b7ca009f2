"""Deletes what has lost its owners, down a whole chain of them. Each step comes a moment late."""

from tests.simulation.api_server import FOREGROUND


def _owners(body):
    return (body["metadata"].get("ownerReferences") or []) if body else []


def _is_in_foreground(body):
    return body is not None and FOREGROUND in body["metadata"].get("finalizers", ())


class GarbageCollector:
    def __init__(self, world):
        self._world, self._server = world, world.server
        self._server.watchers.append(self._changed)

    def _soon(self, step, plural, body):
        self._world.later(self._world.dice.choice([0.01, 0.01, 0.5, 3]), step, plural, body["metadata"]["name"])

    def _dependents(self, owner):
        return [
            (plural, body)
            for plural in ("pods", "configmaps", "pipelineruns", "pipelines")
            for body in self._server.all(plural)
            if any(each["uid"] == owner["metadata"]["uid"] for each in _owners(body))
        ]

    def _changed(self, plural, old, new):
        if _owners(new) and _owners(new) != _owners(old):
            self._soon(self._collect, plural, new)
        if new is None or (_is_in_foreground(new) and not _is_in_foreground(old)):
            for dependent in self._dependents(old):
                self._soon(self._collect, *dependent)
            if new:
                self._soon(self._end_foreground, plural, new)

    def _owner(self, reference):
        found = self._server.get(reference["kind"].lower() + "s", reference["name"])
        return found if found and found["metadata"]["uid"] == reference["uid"] else None

    def _collect(self, plural, name):
        owners = [*map(self._owner, _owners(body := self._server.get(plural, name)))]
        if owners and all(owner is None or _is_in_foreground(owner) for owner in owners):
            self._server.delete(plural, name, foreground=any(owners) and bool(self._dependents(body)))

    def _end_foreground(self, plural, name):
        """No dependent has `blockOwnerDeletion`, so the owner waits for none."""
        self._server.patch(plural, name, {"metadata": {"$deleteFromPrimitiveList/finalizers": [FOREGROUND]}})
