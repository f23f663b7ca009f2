"""Reads and writes objects on a volume or in a bucket. A write is seen whole or not at all."""

import re
from collections.abc import AsyncIterable, AsyncIterator
from typing import TYPE_CHECKING

import obstore
from aiohttp import web
from obstore.store import from_url

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_SEGMENT = r"[a-zA-Z0-9][-\w.]{0,252}"
_KEY = re.compile(rf"{_SEGMENT}(/{_SEGMENT}){{0,15}}", re.ASCII)
_PIECE_BYTES = 1 << 20


def checked_key(*parts: str) -> str:
    """Joins parts of a key. No part can lead out of the one before it."""
    if not _KEY.fullmatch(key := "/".join(parts)):
        raise web.HTTPBadRequest(text=f"{key[:300]!r} is not a key")
    return key


def checked_name(name: str) -> str:
    """Returns the name of a Kubernetes object as one segment of a key."""
    if not re.fullmatch(_SEGMENT, name, re.ASCII):
        raise web.HTTPBadRequest(text=f"{name[:300]!r} is not a name")
    return name


class Objects:
    """Gives access to the objects below one key, such as those of a namespace."""

    def __init__(self, backend: "ObjectStore", prefix: str = "") -> None:
        self._backend, self._prefix = backend, prefix

    @classmethod
    def at(cls, url: str) -> "Objects":
        return cls(from_url(url))

    def below(self, key: str) -> "Objects":
        return Objects(self._backend, f"{self._path(key)}/")

    def _path(self, key: str) -> str:
        return self._prefix + checked_key(key)

    async def size(self, key: str) -> int | None:
        try:
            return (await obstore.head_async(self._backend, self._path(key)))["size"]
        except FileNotFoundError:
            return None

    async def read(self, key: str) -> bytes | None:
        try:
            return bytes(await (await obstore.get_async(self._backend, self._path(key))).bytes_async())
        except FileNotFoundError:
            return None

    async def stream(self, key: str, offset: int = 0) -> AsyncIterator[memoryview]:
        options: obstore.GetOptions = {"range": {"offset": offset}} if offset else {}
        async for piece in (await obstore.get_async(self._backend, self._path(key), options=options)).stream(
            _PIECE_BYTES
        ):
            yield memoryview(piece)

    async def write(self, key: str, content: bytes | AsyncIterable[bytes]) -> None:
        await obstore.put_async(self._backend, self._path(key), content, max_concurrency=2)

    async def delete(self, key: str) -> None:
        await obstore.delete_async(self._backend, self._path(key))

    async def names(self, key: str = "") -> list[str]:
        """Returns, in order, the names of the objects and folders that lie directly below a key."""
        found = await obstore.list_with_delimiter_async(self._backend, self._path(key) if key else self._prefix)
        paths = [*found["common_prefixes"], *(each["path"] for each in found["objects"])]
        return sorted(path.rpartition("/")[2] for path in paths)
