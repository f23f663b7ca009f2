"""Knows whether there is a store and whether it answers, and sends it the controller's requests."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from functools import lru_cache
from typing import NoReturn

import aiohttp

from dagwright.api.store import Access, Grant
from dagwright.kube.certificate import hash_of
from dagwright.kube.client import SECRETS, ApiError, Client
from dagwright.kube.errors import BROKEN
from dagwright.kube.following import clock
from dagwright.pods.store import StoreAddress
from dagwright.runner.protocol import PASS_HEADER

log = logging.getLogger(__name__)

_CHECK_SECONDS = 10
_RECHECK_SECONDS = 1
_STARTING_SECONDS = 60
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=3, sock_read=60)


@lru_cache(maxsize=1)
def _pin(certificate_hash: str) -> aiohttp.Fingerprint:
    """aiohttp uses a connection again only for the very same object."""
    return aiohttp.Fingerprint(bytes.fromhex(certificate_hash))


class StoreError(Exception):
    """Reports a failed request. `code` is 0 if no answer came."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class StoreLink:
    def __init__(self, client: Client, secret: str | None) -> None:
        """`secret` is the store's Secret, in the controller's own namespace. With None there is no store."""
        self._client, self._secret = client, secret
        # This is None until the store has started for the first time.
        self.address: StoreAddress | None = None
        # This says why the store cannot be used now, and is None while it answers.
        self.trouble: str | None = "the store has not started" if secret else "Dagwright is installed without its store"
        # Each is called when one of the two has changed.
        self.listeners: list[Callable[[], None]] = []
        self._session: aiohttp.ClientSession | None = None

    async def request(self, method: str, path: str, body: bytes | None = None, **query: str) -> bytes:
        """Sends a request with the archiver's pass. Raises StoreError."""
        if not (address := self.address):
            raise StoreError(0, str(self.trouble))
        self._session = self._session or aiohttp.ClientSession(timeout=_TIMEOUT)
        headers = {PASS_HEADER: Grant(role="archiver").signed(address.signing_key)}
        url, pinned = f"https://{address.host}{path}", _pin(address.certificate_hash)
        try:
            async with self._session.request(
                method, url, params=query, data=body, headers=headers, ssl=pinned
            ) as reply:
                content = await reply.read()
        except BROKEN as error:
            raise StoreError(0, f"the store does not answer: {str(error) or 'timed out'}") from None
        if reply.status >= 300:
            raise StoreError(
                reply.status, f"the store answered {reply.status}: {content[:300].decode(errors='replace')}"
            )
        return content

    async def read_secret(self) -> None:
        """Keeps the address that it knows while the Secret is lost or spoilt, as the store puts its keys back."""
        with contextlib.suppress(ApiError, ValueError):
            secret = await self._client.get(SECRETS, self._client.namespace, self._secret) if self._secret else None
            if access := Access.of_secret(secret):
                self.address = StoreAddress(access.address, hash_of(access.certificate), access.signing_key)

    async def keep_checking(self) -> NoReturn:
        # After an install, the store takes a moment to start and its Service to lead to it.
        quiet_until, told = clock() + _STARTING_SECONDS, self.trouble
        while True:
            before = self.address, self.trouble
            if self.trouble:
                await self.read_secret()
            try:
                await self.request("GET", "/v1/check")
                self.trouble, quiet_until = None, 0
            except StoreError as error:
                self.trouble = str(error)
            if self.trouble != told and clock() >= quiet_until:
                log.log(logging.WARNING if self.trouble else logging.INFO, self.trouble or "the store answers")
                told = self.trouble
            if (self.address, self.trouble) != before:
                for listener in self.listeners:
                    listener()
            await asyncio.sleep(_RECHECK_SECONDS if self.trouble else _CHECK_SECONDS)
