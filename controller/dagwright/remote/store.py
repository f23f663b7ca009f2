"""Reads from the store through the API server's proxy, with the pass that the namespace gives its viewers."""

from collections.abc import AsyncGenerator

from dagwright.api import names
from dagwright.api.store import StorePassSpec
from dagwright.kube.client import STORE_PASSES, ApiError
from dagwright.remote.session import Missing, Refusal, Session
from dagwright.runner.protocol import PASS_HEADER


async def from_store(session: Session, path: str, **query: str) -> AsyncGenerator[bytes]:
    """Yields the store's reply in pieces, the first of them empty. Raises Missing if it has no such thing."""
    if (found := await session.client.get(STORE_PASSES, session.namespace, names.STORE_PASS)) is None:
        raise Missing(f"the store has nothing of the namespace {session.namespace}")
    given = StorePassSpec.model_validate(found["spec"])
    try:
        async for piece in session.client.download(given.proxy + path, query, {PASS_HEADER: given.token}):
            yield piece
    except ApiError as error:
        raise (Missing if error.code == 404 else Refusal)(f"the store cannot give that: {error}") from None
