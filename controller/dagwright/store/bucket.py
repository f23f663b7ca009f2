"""Keeps objects in a bucket of S3, Google Cloud Storage or Azure. obstore finds its credentials in the environment."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

import obstore
from obstore.exceptions import BaseError, PreconditionError
from obstore.store import from_url

from dagwright.store.backend import PIECE_BYTES, Found, Unavailable

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta
    from obstore.store import ClientConfig, RetryConfig

log = logging.getLogger(__name__)

# These are S3's limits, which are the tightest: on the size of a part, on their number, and on a copy in one request.
_PART_BYTES = 5 * 1024 * 1024
_PARTS = 10_000
_COPY_BYTES = 5 * 1000**3
_PARTS_AT_ONCE = 2
_MOVES_AT_ONCE = 32
# The store's clients try again for far longer, and tell why they wait.
_RETRIES: "RetryConfig" = {"max_retries": 3, "retry_timeout": timedelta(seconds=20)}


def _client_options() -> "ClientConfig":
    # By default a request may take 30 seconds in all, which a large download does not keep to.
    options: ClientConfig = {"timeout": "7d", "read_timeout": "30s"}
    if any(
        value.startswith("http://") for name, value in os.environ.items() if re.match("(AWS|AZURE)_.*ENDPOINT", name)
    ):
        options["allow_http"] = True
    if authority := os.environ.get("DAGWRIGHT_STORE_CA"):
        options["root_certificate"] = authority
    return options


def _first_line(error: Exception) -> str:
    """obstore adds the debug form of its error after an empty line."""
    return " ".join(str(error).partition("\n\n")[0].split())[:600]


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        # What the bucket said can name its account and its keys' IDs, which are not for tenants.
        log.warning("the bucket has failed: %s", _first_line(error))
        raise Unavailable("the store's bucket has failed; the store's log says why") from None


def _found(meta: "ObjectMeta") -> Found:
    return Found(meta["path"], meta["size"], meta["last_modified"].timestamp(), meta["e_tag"] or "")


def _part_bytes(size: int) -> int:
    return max(_PART_BYTES, -(-size // _PARTS))


class Bucket:
    def __init__(self, url: str) -> None:
        try:
            self._store = from_url(url, client_options=_client_options(), retry_config=_RETRIES)
        except (BaseError, ValueError) as error:
            raise Unavailable(_first_line(error)) from None

    def upload_memory(self, size: int) -> int:
        return min(2 * size, (_PARTS_AT_ONCE + 1) * _part_bytes(size))

    async def head(self, path: str) -> Found | None:
        with _translated(), contextlib.suppress(FileNotFoundError):
            return _found(await obstore.head_async(self._store, path))
        return None

    async def stream(self, path: str, offset: int, version: str | None) -> AsyncGenerator[memoryview]:
        options: GetOptions = {"if_match": version} if version else {}
        if offset:
            options["range"] = {"offset": offset}
        with _translated():
            try:
                reply = await obstore.get_async(self._store, path, options=options)
            except PreconditionError:
                raise FileNotFoundError(path) from None
            async for piece in reply.stream(PIECE_BYTES):
                yield memoryview(piece)

    async def _put(self, path: str, content: bytes | AsyncIterable[bytes], size: int) -> None:
        try:
            with _translated():
                await obstore.put_async(
                    self._store, path, content, chunk_size=_part_bytes(size), max_concurrency=_PARTS_AT_ONCE
                )
        except FileNotFoundError as error:
            log.warning("the bucket has failed: %s", _first_line(error))
            raise Unavailable("the store's bucket does not exist, or has lost an upload") from None

    async def write(self, path: str, content: bytes) -> None:
        await self._put(path, content, len(content))

    async def upload(self, path: str, pieces: AsyncIterable[bytes], size: int) -> None:
        # In pieces even a small object would take three requests.
        await self._put(path, pieces if size > _PART_BYTES else b"".join([each async for each in pieces]), size)

    async def delete(self, path: str) -> None:
        with _translated(), contextlib.suppress(FileNotFoundError):
            await obstore.delete_async(self._store, path)

    async def _pages(self, path: str, count: int) -> AsyncGenerator[list[Found]]:
        with _translated():
            async for page in obstore.list(self._store, path, chunk_size=count):
                yield [*map(_found, page)]

    async def delete_folder(self, path: str) -> None:
        async for page in self._pages(path, 1000):
            try:
                with _translated():
                    await obstore.delete_async(self._store, [found.key for found in page])
            except FileNotFoundError:
                # Another replica is at the same work.
                for found in page:
                    await self.delete(found.key)

    async def _move(self, found: Found, target: str) -> None:
        if not await self.head(target):
            if found.size > _COPY_BYTES:
                await self.upload(target, (bytes(piece) async for piece in self.stream(found.key, 0, None)), found.size)
            else:
                with _translated():
                    await obstore.copy_async(self._store, found.key, target)
        await self.delete(found.key)

    async def move_folder(self, path: str, target: str) -> None:
        async for page in self._pages(path, _MOVES_AT_ONCE):
            moves = {found: target + found.key.removeprefix(path) for found in page}
            await asyncio.gather(*(self._move(found, to) for found, to in moves.items() if found.size <= _COPY_BYTES))
            # These pass through our memory.
            for found in (found for found in page if found.size > _COPY_BYTES):
                await self._move(found, moves[found])

    async def names(self, path: str) -> list[str]:
        with _translated():
            found = await obstore.list_with_delimiter_async(self._store, path)
        paths = {*found["common_prefixes"], *(each["path"] for each in found["objects"])}
        return [each.rpartition("/")[2] for each in paths - {path}]

    async def walk(self, path: str) -> AsyncGenerator[Found]:
        async for page in self._pages(path, 500):
            for found in page:
                yield found
