"""Asks the store to hand the data of a deleted namespace to a later one of the same name."""

from datetime import UTC, datetime, timedelta

from dagwright.api.store import Access, Grant, proxy_path
from dagwright.kube.client import SECRETS, ApiError
from dagwright.remote.session import Refusal, Session
from dagwright.runner.protocol import PASS_HEADER


async def adopt(session: Session, home: str, store: str, uid: str | None) -> str:
    """Returns what was done. `home` is the store's own namespace."""
    try:
        access = Access.of_secret(await session.client.get(SECRETS, home, store))
    except ApiError as error:
        if error.code != 403:
            raise
        raise Refusal(f"only someone who may read the Secret {store} in the namespace {home} can do that") from None
    if not access:
        raise Refusal(f"no store {store} has started in the namespace {home}; name yours with --store")
    grant = Grant(role="administrator", expires_at=datetime.now(UTC) + timedelta(minutes=15))
    query = {"namespace": session.namespace} | ({"from": uid} if uid else {})
    headers, told = {PASS_HEADER: grant.signed(access.signing_key)}, b""
    try:
        async for piece in session.client.download(f"{proxy_path(home, store)}/v1/adopt", query, headers):
            told += piece.strip()
    except ApiError as error:
        again = "; the store's log says more, and the same command goes on from where it was" * error.is_outage
        raise Refusal(f"{error}{again}") from None
    return f"The namespace {session.namespace} now has the history of the earlier one with the UID {told.decode()}."
