"""Keeps a fresh StorePass in each namespace of which the store has something."""

from datetime import UTC, datetime, timedelta

from dagwright.api import names
from dagwright.api.store import Grant, StorePassSpec
from dagwright.kube.client import STORE_PASSES, Client
from dagwright.store.objects import Objects

_LIFE = timedelta(minutes=15)


class Passes:
    def __init__(self, client: Client, objects: Objects, proxy: str, signing_key: bytes) -> None:
        self._client, self._objects, self._proxy, self._signing_key = client, objects, proxy, signing_key
        self._offered: set[str] = set()

    async def renew(self, namespace: str, uid: str) -> None:
        until = datetime.now(UTC).replace(microsecond=0) + _LIFE
        token = Grant(role="viewer", namespace_uid=uid, expires_at=until).signed(self._signing_key)
        spec = {"spec": StorePassSpec(proxy=self._proxy, token=token, expires_at=until).to_json()}
        if not await self._client.patch(STORE_PASSES, namespace, names.STORE_PASS, spec):
            new = {"apiVersion": names.API_VERSION, "kind": "StorePass", "metadata": {"name": names.STORE_PASS}}
            await self._client.create(STORE_PASSES, namespace, new | spec)

    async def offer(self, namespace: str, uid: str) -> None:
        """Gives a namespace its pass, the first time that something is kept for it."""
        if uid not in self._offered:
            self._offered.add(uid)
            await self._objects.write(f"namespaces/{uid}/name", namespace.encode())
            await self.renew(namespace, uid)
