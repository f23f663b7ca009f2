"""Reads from the store through the API server's proxy, with the pass that the namespace gives its viewers."""

import contextlib
from collections.abc import AsyncGenerator

from dagwright.api import names
from dagwright.kube.client import STORE_PASSES, ApiError
from dagwright.remote.session import Missing, Refusal, Session
from dagwright.runner.protocol import PASS_HEADER

# The store may be silent for this many seconds: briefly where there is something to show without it.
BRIEFLY = 3
PATIENTLY = 20


class NoStore(Missing):
    """There is no store, or none for this namespace or this user."""


class StoreAway(Refusal):
    """There is a store, and it may have what was asked for, but it cannot be read now."""


async def from_store(session: Session, path: str, silence: int = PATIENTLY, /, **query: str) -> AsyncGenerator[bytes]:
    """Yields the store's reply in pieces, the first of them empty.

    Raises Missing if it has no such thing, also if there is no store or none for this user, and else StoreAway.
    """
    try:
        found = await session.client.get(STORE_PASSES, session.namespace, names.STORE_PASS)
    except ApiError as error:
        # A role, or the CRDs, may be from before there was a store.
        if error.code not in (403, 404):
            raise
        raise NoStore("the store is not for you to read; that takes the right to get storepasses") from None
    if found is None:
        raise NoStore(f"the store has nothing of the namespace {session.namespace}")
    proxy, headers = found["spec"]["proxy"], {PASS_HEADER: found["spec"]["token"]}
    try:
        async with contextlib.aclosing(session.client.download(proxy + path, query, headers, silence)) as pieces:
            async for piece in pieces:
                yield piece
    except ApiError as error:
        if error.code == 404:
            # The API server gives a reason if the store's Service is gone.
            raise (NoStore if error.reason else Missing)(f"the store cannot give that: {error}") from None
        raise StoreAway(f"the store cannot be read: {error}") from None


async def read_store(session: Session, path: str, silence: int = PATIENTLY, /, **query: str) -> bytes:
    """Returns the whole of the store's reply."""
    return b"".join([piece async for piece in from_store(session, path, silence, **query)])
