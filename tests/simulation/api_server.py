"""What the controller relies on in an API server: versions, preconditions, finalizers and selectors."""

import asyncio
from datetime import UTC, datetime, timedelta

from dagwright.kube.client import ApiError

EPOCH = datetime(2025, 1, 5, 12, tzinfo=UTC)
WITH_STATUS = ("pipelines", "pipelineruns", "backfills", "pools", "datasets")
FOREGROUND = "foregroundDeletion"


def true_time():
    return EPOCH + timedelta(seconds=asyncio.get_running_loop().time())


def stamp():
    return f"{true_time():%Y-%m-%dT%H:%M:%SZ}"


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    new = (old if isinstance(old, dict) else {}).copy()
    for key, value in patch.items():
        if key.startswith("$deleteFromPrimitiveList/"):
            field = key.partition("/")[2]
            new[field] = [each for each in new.get(field, ()) if each not in value]
        elif value is None:
            new.pop(key, None)
        elif key != "managedFields":
            new[key] = merged(new.get(key), value)
    return new


def selects(selector, body):
    labels = body["metadata"].get("labels", {})

    def holds(key, equals, value):
        return key[1:] not in labels if key[0] == "!" else labels.get(key) == value if equals else key in labels

    return all(holds(*term.partition("=")) for term in selector.split(",") if term)


class ApiServer:
    """All objects are in one namespace. A stored one is never changed, only replaced."""

    def __init__(self):
        self._objects, self.version = {}, 0
        # Each is called with the plural, and the old and the new object.
        self.watchers = []

    def get(self, plural, name):
        return self._objects.get(plural, {}).get(name)

    def all(self, plural):
        return list(self._objects.get(plural, {}).values())

    def _existing(self, plural, name, expected):
        if (old := self.get(plural, name)) is None:
            raise ApiError(404, f"{plural} {name} not found", "NotFound")
        if any(expected.get(key, old["metadata"][key]) != old["metadata"][key] for key in ("uid", "resourceVersion")):
            raise ApiError(409, "the object has been modified", "Conflict")
        return old

    def _store(self, plural, old, new):
        if new == old:
            return old
        self.version += 1
        metadata = new["metadata"] | {"resourceVersion": str(self.version)}
        if old and "deletionTimestamp" in old["metadata"]:
            if set(metadata.get("finalizers", ())) - {FOREGROUND, *old["metadata"].get("finalizers", ())}:
                raise ApiError(422, "no new finalizers can be added if the object is being deleted", "Invalid")
        elif old and "deletionTimestamp" in metadata:
            metadata["generation"] += 1
        if old and new.get("spec") != old.get("spec"):
            metadata["generation"] += 1
        new = new | {"metadata": metadata}
        gone = metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
        if gone:
            del self._objects[plural][metadata["name"]]
        else:
            self._objects.setdefault(plural, {})[metadata["name"]] = new
        for watcher in list(self.watchers):
            watcher(plural, old, None if gone else new)
        return new

    def create(self, plural, body):
        if self.get(plural, body["metadata"]["name"]):
            raise ApiError(409, "already exists", "AlreadyExists")
        own = {"namespace": "ns", "uid": f"uid-{self.version}", "creationTimestamp": stamp(), "generation": 1}
        status = {"pods": {"phase": "Pending"}} | {each: {"observedGeneration": -1} for each in WITH_STATUS}
        initial = {"status": status[plural]} if plural in status else {}
        return self._store(plural, None, body | {"metadata": body["metadata"] | own} | initial)

    def replace(self, plural, name, body, part):
        old = self._existing(plural, name, body["metadata"])
        owners = {
            key: body["metadata"][key] for key in ("ownerReferences",) if part == "spec" and key in body["metadata"]
        }
        return self._store(plural, old, old | {part: body[part], "metadata": old["metadata"] | owners})

    def patch(self, plural, name, patch):
        old = self._existing(plural, name, patch.get("metadata", {}))
        return self._store(plural, old, merged(old, patch))

    def delete(self, plural, name, preconditions=None, *, at_once=False, foreground=False):
        old = self._existing(plural, name, preconditions or {})
        running = plural == "pods" and "nodeName" in old["spec"] and old["status"]["phase"] in ("Pending", "Running")
        grace = min(30 * (running and not at_once), old["metadata"].get("deletionGracePeriodSeconds", 30))
        marks = {"deletionTimestamp": stamp()} | old["metadata"] | {"deletionGracePeriodSeconds": grace}
        if foreground and FOREGROUND not in (finalizers := marks.get("finalizers", [])):
            marks["finalizers"] = [*finalizers, FOREGROUND]
        return self._store(plural, old, old | {"metadata": marks})
