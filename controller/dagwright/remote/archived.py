"""Reads the archive. Its client blocks and takes half a second to load, so it is loaded late and used in a thread."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from dagwright.remote.session import Refusal
from dagwright.runner.protocol import TaskError

if TYPE_CHECKING:
    from dagwright.archive.index import ArchiveIndex

T = TypeVar("T")


@cache
def _index() -> "ArchiveIndex":
    from dagwright.archive.index import ArchiveIndex

    return ArchiveIndex()


async def in_archive(read: Callable[["ArchiveIndex"], T]) -> T:
    """Calls `read` with the archive's index, in a thread.

    The archive knows nothing of RBAC, so the caller must first have asked the cluster for the same kind of data.
    """

    def attempt() -> T:
        from dagwright.archive.index import ArchiveError

        try:
            return read(_index())
        except (ArchiveError, TaskError) as error:
            raise Refusal(str(error)) from None

    return await asyncio.to_thread(attempt)
