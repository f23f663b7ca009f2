"""Gives a pod its way into the store: where that is, a pass, and a token that shows whose pass it is."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dagwright.api.fields import Json
from dagwright.api.store import Grant
from dagwright.pods.reports import with_token
from dagwright.runner.protocol import STORE_VARIABLE


@dataclass(frozen=True)
class StoreAddress:
    # This is HOST:PORT.
    host: str
    certificate_hash: str
    signing_key: bytes = field(repr=False)


def store_parts(store: StoreAddress, namespace: str, pod: str, reads: Iterable[str], writes: Iterable[str]) -> Json:
    """Returns what to merge into the pod's spec. Each key also opens all keys below it."""
    grant = Grant(role="task", namespace=namespace, pod=pod, reads=[*reads], writes=[*writes])
    return with_token(STORE_VARIABLE, f"{store.host} {store.certificate_hash} {grant.signed(store.signing_key)}")
