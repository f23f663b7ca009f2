"""Says what the store needs of a volume or a bucket. A path is the whole key of an object or a folder."""

from collections.abc import AsyncGenerator, AsyncIterable
from typing import NamedTuple, Protocol

# Data passes through the store in pieces of about this size.
PIECE_BYTES = 512 * 1024


class Unavailable(Exception):
    """The volume or the bucket has failed, and may work again later."""


class Full(Exception):
    """There is no room for what was to be written."""


class Clash(Exception):
    """A key was to be both an object and a folder, which a volume cannot do."""


class Found(NamedTuple):
    key: str
    size: int
    # This is in seconds since the epoch.
    written_at: float
    # This changes whenever the object is replaced.
    version: str


class Backend(Protocol):
    """Each method can raise Unavailable. What is not there is no error, except for `stream`."""

    def upload_memory(self, size: int) -> int:
        """Returns how many bytes of memory it takes at most to upload an object of that size."""

    async def head(self, path: str) -> Found | None: ...

    def stream(self, path: str, offset: int, version: str | None) -> AsyncGenerator[memoryview]:
        """Raises FileNotFoundError if the object, or that version of it, is not there."""

    async def write(self, path: str, content: bytes) -> None:
        """Replaces the object in one step, which outlasts a power loss."""

    async def upload(self, path: str, pieces: AsyncIterable[bytes], size: int) -> None:
        """Does the same with pieces that add up to the size. If they raise, nothing changes."""

    async def delete(self, path: str) -> None: ...

    async def delete_folder(self, path: str) -> None: ...

    async def move_folder(self, path: str, target: str) -> None:
        """Moves all objects below the path. Where the target has one of the same key, that one stays."""

    async def names(self, path: str) -> list[str]:
        """Returns the names of the objects and folders directly below the path, in any order."""

    def walk(self, path: str) -> AsyncGenerator[Found]:
        """Yields all objects below the path, in any order."""
