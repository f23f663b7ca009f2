"""Reads the output of any path of a run, and fetches the parts of it that are in the store."""

import re
from collections.abc import AsyncGenerator, Callable
from typing import Any

from dagwright.api.store import outputs_key
from dagwright.engine.task.outputs import source_of, value_of
from dagwright.engine.task.parts import At, Part
from dagwright.remote.entries import Found, with_stored
from dagwright.remote.session import Missing, Refusal, Session
from dagwright.remote.store import StoreAway, from_store
from dagwright.runner.outputs import part_key

Fetch = Callable[[Part], AsyncGenerator[bytes]]

_ENDINGS = {"json": ".json", "bytes": ".bin"}


async def output_of(session: Session, found: Found) -> Any:
    source = source_of(found.path, found.get)
    return await with_stored(session, lambda stored: value_of(source, stored, f"the output of {found.path}"))


def read_part(session: Session, run_uid: str, part: Part, offset: int) -> AsyncGenerator[bytes]:
    return from_store(
        session, "/v1/data", key=part_key(outputs_key(run_uid), part.pod, part.number), offset=str(offset)
    )


def fetcher(session: Session, run_uid: str) -> Fetch:
    """Returns a function that yields a part in pieces, or raises Refusal. It goes on where a reply has broken off."""

    async def fetch(part: Part) -> AsyncGenerator[bytes]:
        received = 0
        while True:
            before = received
            try:
                async for piece in read_part(session, run_uid, part, received):
                    received += len(piece)
                    yield piece
            except Missing as missing:
                raise Missing(f"the output of {part.task} has {part} in the store, but {missing}") from None
            except StoreAway:
                if received == before:
                    raise
            else:
                break
        if received != part.bytes:
            raise Refusal(f"the output of {part.task} has {received:,} bytes in the store, and had {part.bytes:,}")

    return fetch


def plain_name(*steps: str | int) -> str:
    """Returns a name that any file system takes, for a path in a run or in an output."""
    return re.sub(r"[^\w-]+", ".", ".".join(map(str, steps)), flags=re.ASCII).strip(".")[:150] or "output"


def file_name(at: At, part: Part) -> str:
    """Returns a name for a part that is no file or folder itself."""
    return plain_name(*at) + _ENDINGS.get(part.type, ".parquet")
