"""Keeps the store's address and keys in its Secret, where the controller and the other replicas find them."""

import asyncio
import logging
import os
import ssl
from dataclasses import replace
from typing import NoReturn

from dagwright.api.fields import Json
from dagwright.api.store import Access
from dagwright.kube.certificate import self_signed, server_context
from dagwright.kube.client import SECRETS, ApiError, Client
from dagwright.runner.protocol import TaskError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10


def _usable(secret: Json | None) -> Access | None:
    if access := Access.of_secret(secret):
        try:
            server_context(access.certificate, access.private_key)
        except ssl.SSLError:
            return None
    return access


class Secret:
    def __init__(self, client: Client, name: str, address: str) -> None:
        self._client, self._name, self._address = client, name, address
        # If the Secret is deleted, it comes back with these, by which Helm and Argo CD know it.
        self._marks: Json = {}

    async def publish(self, own: Access | None = None) -> Access:
        """Returns the keys in the Secret. If it has none, it gets those given, or else new ones."""
        while True:
            secret = await self._client.get(SECRETS, self._client.namespace, self._name)
            if secret:
                self._marks = {key: secret["metadata"].get(key, {}) for key in ("labels", "annotations")}
            found = own if own and own == Access.of_secret(secret) else _usable(secret)
            if found and found.address == self._address:
                return found
            access = found or own or Access(self._address, *self_signed(), os.urandom(32))
            try:
                if secret:
                    data = replace(access, address=self._address).secret_data()
                    await self._client.replace(SECRETS, secret | {"data": data})
                    log.info("the store's keys are now in the Secret %s", self._name)
                else:
                    empty = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self._name} | self._marks}
                    await self._client.apply(SECRETS, self._client.namespace, empty)
            except ApiError as error:
                if error.code not in (404, 409) or not secret:
                    raise

    async def keep(self, own: Access) -> NoReturn:
        """Puts the keys back whenever they are lost, so that the passes of running pods stay good."""
        home, only_ours = self._client.namespace, f"metadata.name={self._name}"
        while True:
            try:
                listed = await self._client.call("GET", SECRETS.path(home), fieldSelector=only_ours)
                if await self.publish(own) != own:
                    raise TaskError(f"the Secret {self._name} has other keys now, so the store must start again")
                since = listed["metadata"]["resourceVersion"]
                await self._client.next_change(SECRETS, home, since, fieldSelector=only_ours)
            except ApiError as error:
                log.warning("the Secret %s cannot be checked: %s", self._name, error)
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(1)
