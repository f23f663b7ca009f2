"""Knows the namespaces of which the store has something. Each has a folder that is named after its UID."""

from collections.abc import Collection
from dataclasses import dataclass

from dagwright.kube.client import NAMESPACES, Client
from dagwright.store.objects import Objects

FOLDER = "namespaces"
# This object holds the namespace's name.
NAME = "name"
# This object exists while the data is being handed to another namespace, whose UID it holds.
HEIR = "heir"


@dataclass(frozen=True)
class Namespace:
    name: str
    uid: str
    # No key leads from these to the objects of another namespace.
    objects: Objects


class Namespaces:
    def __init__(self, client: Client, objects: Objects, served: Collection[str]) -> None:
        """With none named, all are served."""
        self._client, self._folder, self.served = client, objects.below(FOLDER), served
        self.backend = objects.backend
        self._known: dict[str, Namespace] = {}
        self._deleted: set[str] = set()

    def objects_of(self, uid: str) -> Objects:
        return self._folder.below(uid)

    async def add(self, namespace: Namespace) -> bool:
        """Notes a namespace before something is written for it. Returns whether it is new to this process."""
        if namespace.uid in self._known:
            return False
        if await namespace.objects.size(NAME) is None:
            await namespace.objects.write(NAME, namespace.name.encode())
        self._known[namespace.uid] = namespace
        return True

    async def remove(self, namespace: Namespace) -> None:
        """Removes all that is left of a deleted namespace. Its name goes last, as without that nothing finds it."""
        for name in await namespace.objects.names():
            if name not in (NAME, HEIR):
                await namespace.objects.delete_folder(name)
        await self._folder.delete_folder(namespace.uid)
        self._known.pop(namespace.uid, None)

    async def all(self) -> list[Namespace]:
        """Returns those that are served, deleted ones too."""
        uids = await self._folder.names()
        for uid in uids:
            if uid not in self._known and (name := await self.objects_of(uid).read(NAME)):
                self._known[uid] = Namespace(name.decode(errors="replace").strip(), uid, self.objects_of(uid))
        found = filter(None, map(self._known.get, uids))
        return [each for each in found if each.name in self.served or not self.served]

    async def exists(self, namespace: Namespace) -> bool:
        """Raises ApiError if that cannot be told."""
        if namespace.uid not in self._deleted:
            found = await self._client.get(NAMESPACES, None, namespace.name)
            if found and found["metadata"]["uid"] == namespace.uid:
                return True
            self._deleted.add(namespace.uid)
        return False
