"""Reads and writes objects on a volume or in a bucket. A write is seen whole or not at all."""

import re
from collections.abc import AsyncGenerator, AsyncIterable, Collection

from aiohttp import web

from dagwright.store.backend import Backend, Found, Unavailable
from dagwright.store.volume import Volume

_SEGMENT = r"[a-zA-Z0-9][-\w.]{0,252}"
_KEY = re.compile(rf"{_SEGMENT}(/{_SEGMENT}){{0,15}}", re.ASCII)
# A bucket allows 1,024, of which its own path and the namespace take some.
_KEY_LENGTH = 800


def checked_key(*parts: str) -> str:
    """Joins parts of a key. No part can lead out of the one before it."""
    if len(key := "/".join(parts)) > _KEY_LENGTH or not _KEY.fullmatch(key):
        raise web.HTTPBadRequest(text=f"{key[:300]!r} is not a key")
    return key


def checked_name(name: str) -> str:
    """Returns the name of a Kubernetes object as one segment of a key."""
    if not re.fullmatch(_SEGMENT, name, re.ASCII):
        raise web.HTTPBadRequest(text=f"{name[:300]!r} is not a name")
    return name


def is_within(key: str, folders: Collection[str]) -> bool:
    """Tells whether the key is one of those, or lies below one."""
    parts = key.split("/")
    return any("/".join(parts[:count]) in folders for count in range(1, len(parts) + 1))


class Objects:
    """Gives access to the objects below one key, such as those of a namespace. See `Backend` for what can be raised."""

    def __init__(self, backend: Backend, prefix: str = "") -> None:
        self.backend, self._prefix = backend, prefix

    @classmethod
    def at(cls, url: str) -> "Objects":
        if url.startswith("file:///"):
            return cls(Volume(url.removeprefix("file://")))
        if not re.match(r"(s3|gs|az)://[^/]", url):
            raise Unavailable("it must start with file:///, s3://, gs:// or az://")
        from dagwright.store.bucket import Bucket

        return cls(Bucket(url))

    def below(self, key: str) -> "Objects":
        return Objects(self.backend, f"{self.path(key)}/")

    def path(self, key: str) -> str:
        return self._prefix + checked_key(key)

    async def head(self, key: str) -> Found | None:
        found = await self.backend.head(self.path(key))
        return found and found._replace(key=key)

    async def size(self, key: str) -> int | None:
        return found.size if (found := await self.head(key)) else None

    async def read(self, key: str) -> bytes | None:
        try:
            return b"".join([piece async for piece in self.stream(key)])
        except FileNotFoundError:
            return None

    def stream(self, key: str, offset: int = 0, version: str | None = None) -> AsyncGenerator[memoryview]:
        """Raises FileNotFoundError. The offset must lie within the object."""
        return self.backend.stream(self.path(key), offset, version)

    async def write(self, key: str, content: bytes) -> None:
        await self.backend.write(self.path(key), content)

    async def upload(self, key: str, pieces: AsyncIterable[bytes], size: int) -> None:
        await self.backend.upload(self.path(key), pieces, size)

    async def delete(self, key: str) -> None:
        await self.backend.delete(self.path(key))

    async def delete_folder(self, key: str) -> None:
        await self.backend.delete_folder(self.path(key))

    async def move_folder(self, key: str, target: "Objects") -> None:
        await self.backend.move_folder(self.path(key), target.path(key))

    async def names(self, key: str = "") -> list[str]:
        """Returns, in order, the names of the objects and folders that lie directly below a key."""
        # Whatever else has been put there, such as by a backup tool, is no object of ours.
        listed = await self.backend.names(self.path(key) if key else self._prefix.rstrip("/"))
        return sorted(filter(_KEY.fullmatch, listed))

    async def walk(self, key: str) -> AsyncGenerator[Found]:
        """Yields all objects below a key, in any order."""
        async for found in self.backend.walk(self.path(key)):
            if _KEY.fullmatch(own := found.key.removeprefix(self._prefix)):
                yield found._replace(key=own)
