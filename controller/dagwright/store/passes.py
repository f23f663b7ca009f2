"""Keeps a fresh StorePass in each namespace of which the store has something."""

import asyncio
import contextlib
import logging
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.store import Grant, StorePassSpec
from dagwright.kube.client import CLUSTER_ROLES, STORE_PASSES, ApiError, Client
from dagwright.store.backend import Unavailable
from dagwright.store.namespaces import Namespace, Namespaces

log = logging.getLogger(__name__)

_LIFE = timedelta(minutes=15)
_RENEWED_AFTER = timedelta(minutes=5)
_CHECK_SECONDS = 60
_RETRY_SECONDS = 10
_ONLY_OURS = f"metadata.name={names.STORE_PASS}"


class Passes:
    def __init__(
        self, client: Client, namespaces: Namespaces, proxy: str, signing_key: bytes, owner: str | None
    ) -> None:
        """`owner` names a ClusterRole that is removed with the store. A pass that stayed would tell of a store."""
        self._owner = owner
        self._client, self._namespaces, self._proxy, self._signing_key = client, namespaces, proxy, signing_key

    def _is_fresh(self, found: Json | None, namespace: Namespace) -> bool:
        spec = (found or {}).get("spec", {})
        grant = Grant.verified(str(spec.get("token")), self._signing_key)
        if not (grant and grant.expires_at and grant.namespace_uid == namespace.uid):
            return False
        return spec.get("proxy") == self._proxy and grant.expires_at - datetime.now(UTC) > _LIFE - _RENEWED_AFTER

    async def renew(self, namespace: Namespace) -> bool:
        """Returns whether the namespace has its pass now, or needs none."""
        until = datetime.now(UTC).replace(microsecond=0) + _LIFE
        token = Grant(role="viewer", namespace_uid=namespace.uid, expires_at=until).signed(self._signing_key)
        spec = StorePassSpec(proxy=self._proxy, token=token, expires_at=until).to_json()
        # A copy from a backup would open the old namespace's data in a new one.
        metadata: Json = {"name": names.STORE_PASS, "labels": {names.NO_BACKUP: "true"}}
        body = {"apiVersion": names.API_VERSION, "kind": "StorePass", "metadata": metadata, "spec": spec}
        try:
            if await self._namespaces.exists(namespace):
                if self._owner and (role := await self._client.get(CLUSTER_ROLES, None, self._owner)):
                    which = {"name": self._owner, "uid": role["metadata"]["uid"]}
                    metadata["ownerReferences"] = [{"apiVersion": role["apiVersion"], "kind": role["kind"]} | which]
                await self._client.apply(STORE_PASSES, namespace.name, body)
        except ApiError as error:
            if "is being terminated" not in str(error):
                log.warning("the pass of the namespace %s cannot be renewed: %s", namespace.name, error)
                return False
        return True

    async def _renew_stale(self, scope: str | None) -> str | None:
        """Returns the version from which to watch for changes, if any."""
        namespaces = [each for each in await self._namespaces.all() if scope in (None, each.name)]
        try:
            listed = await self._client.call("GET", STORE_PASSES.path(scope), fieldSelector=_ONLY_OURS)
        except ApiError:
            # The store's rights in a listed namespace go when that is deleted.
            if scope and not any([await self._namespaces.exists(each) for each in namespaces]):
                return None
            raise
        found = {each["metadata"]["namespace"]: each for each in listed["items"]}
        renewed = [await self.renew(each) for each in namespaces if not self._is_fresh(found.get(each.name), each)]
        return listed["metadata"]["resourceVersion"] if all(renewed) else None

    async def keep_fresh(self, scope: str | None) -> NoReturn:
        """Looks after the pass of one namespace, or with None after all."""
        while True:
            try:
                since = await self._renew_stale(scope)
            except (ApiError, Unavailable) as error:
                log.warning("the viewers' passes cannot be checked: %s", error)
                since = None
            if since:
                with contextlib.suppress(TimeoutError):
                    change = self._client.next_change(STORE_PASSES, scope, since, fieldSelector=_ONLY_OURS)
                    await asyncio.wait_for(change, _CHECK_SECONDS)
            await asyncio.sleep(1 if since else _RETRY_SECONDS)
