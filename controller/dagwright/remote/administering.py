"""Asks of the store what only those may who can read its Secret."""

from datetime import UTC, datetime, timedelta

from dagwright.api.store import Access, Grant, proxy_path
from dagwright.kube.client import SECRETS, ApiError
from dagwright.remote.runs import find_run
from dagwright.remote.session import Refusal, Session
from dagwright.runner.protocol import PASS_HEADER


async def _ask(session: Session, store: str, route: str, query: dict[str, str]) -> str:
    """`store` is NAMESPACE/NAME."""
    home, _, name = store.partition("/")
    try:
        access = Access.of_secret(await session.client.get(SECRETS, home, name))
    except ApiError as error:
        if error.code != 403:
            raise
        raise Refusal(f"only someone who may read the Secret {name} in the namespace {home} can do that") from None
    if not access:
        raise Refusal(f"no store {name} has started in the namespace {home}; name yours with --store")
    grant = Grant(role="administrator", expires_at=datetime.now(UTC) + timedelta(minutes=15))
    headers, query = {PASS_HEADER: grant.signed(access.signing_key)}, query | {"namespace": session.namespace}
    try:
        pieces = session.client.download(proxy_path(home, name) + route, query, headers)
        return b"".join([piece.strip() async for piece in pieces]).decode()
    except ApiError as error:
        again = "; the store's log says more, and the same command goes on from where it was" * error.is_outage
        raise Refusal(f"{error}{again}") from None


async def adopt(session: Session, store: str, uid: str | None) -> str:
    """Hands over the data of a deleted namespace. Returns what was done."""
    earlier = await _ask(session, store, "/v1/adopt", {"from": uid} if uid else {})
    return f"The namespace {session.namespace} now has the history of the earlier one with the UID {earlier}."


async def delete(session: Session, store: str, name: str) -> str:
    """Deletes a stored run. Returns what was done."""
    metadata = (found := await find_run(session, name)).run["metadata"]
    if not found.is_stored:
        raise Refusal(
            f"{metadata['name']} is still in the cluster; first: kubectl delete dwr/{metadata['name']}{session.flags}"
        )
    await _ask(session, store, "/v1/delete", {"run": metadata["uid"]})
    return f"The run {metadata['name']} of {metadata['creationTimestamp']} is deleted, with its logs and outputs."
