"""Moves files to and from the store. In a local run the store is a folder."""

from __future__ import annotations

import http.client
import os
import shutil
import ssl
import sys
import time
from collections.abc import Callable
from hashlib import sha256
from typing import BinaryIO, TypeVar

from dagwright.runner.protocol import PASS_HEADER, TOKEN_FILE, TaskError

T = TypeVar("T")

_PIECE_BYTES = 1 << 20
_SILENCE_SECONDS = 60
_PATIENCE_SECONDS = 600


class Missing(TaskError):
    """Reports that the store has no object of that key."""


class _Outage(Exception):
    pass


class Folder:
    def __init__(self, path: str) -> None:
        self._path = path

    def has(self, key: str) -> bool:
        return os.path.isfile(f"{self._path}/{key}")

    def put(self, key: str, file: BinaryIO) -> None:
        os.makedirs(os.path.dirname(path := f"{self._path}/{key}"), exist_ok=True)
        file.seek(0)
        with open(partial := f"{path}#{os.getpid()}", "wb") as target:
            shutil.copyfileobj(file, target, _PIECE_BYTES)
        os.rename(partial, path)

    def get(self, key: str, target: BinaryIO) -> None:
        if not self.has(key):
            raise Missing(f"the store does not have {key}")
        with open(f"{self._path}/{key}", "rb") as file:
            shutil.copyfileobj(file, target, _PIECE_BYTES)


class Server:
    def __init__(self, host: str, certificate_hash: str, signed_pass: str) -> None:
        self._host, self._certificate_hash, self._pass = host, certificate_hash, signed_pass

    def _send(self, method: str, query: str, body: BinaryIO | None = None, *usual: int) -> http.client.HTTPResponse:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        line = http.client.HTTPSConnection(self._host, timeout=_SILENCE_SECONDS, context=tls, blocksize=_PIECE_BYTES)
        line.connect()
        if sha256(line.sock.getpeercert(binary_form=True) or b"").hexdigest() != self._certificate_hash:
            raise TaskError(f"{self._host} does not have the store's certificate")
        with open(TOKEN_FILE) as file:
            headers = {"Authorization": f"Bearer {file.read()}", PASS_HEADER: self._pass, "Connection": "close"}
        if body:
            headers["Content-Length"] = str(body.seek(0, os.SEEK_END))
            body.seek(0)
        line.request(method, f"/v1/data?{query}", body, headers)
        if (reply := line.getresponse()).status < 300 or reply.status in usual:
            return reply
        told = reply.read(300).decode(errors="replace") or reply.reason
        if reply.status == 404:
            raise Missing(told)
        raise _Outage(told) if reply.status in (500, 502, 503, 504) else TaskError(f"the store refused: {told}")

    def _patiently(self, work: Callable[[], T]) -> T:
        since = None
        while True:
            try:
                return work()
            except (_Outage, OSError, http.client.HTTPException) as error:
                if since is None:
                    since = time.monotonic()
                    print(f"waiting for the store: {error}", file=sys.stderr, flush=True)
                if time.monotonic() > since + _PATIENCE_SECONDS:
                    raise TaskError(f"the store did not answer for {_PATIENCE_SECONDS} seconds: {error}") from None
                time.sleep(1)

    def has(self, key: str) -> bool:
        return self._patiently(lambda: self._send("HEAD", f"key={key}", None, 404)).status != 404

    def put(self, key: str, file: BinaryIO) -> None:
        """Writes the file, unless the key has been written before."""
        self._patiently(lambda: self._send("PUT", f"key={key}", file, 409))

    def get(self, key: str, target: BinaryIO) -> None:
        """Writes the object to the target, which need not be able to seek."""
        received = 0

        def receive_rest() -> None:
            nonlocal received
            with self._send("GET", f"key={key}&offset={received}") as reply:
                while piece := reply.read(_PIECE_BYTES):
                    try:
                        received += target.write(piece)
                    except OSError as error:
                        raise TaskError(f"what the store sent cannot be written here: {error.strerror}") from None
                if reply.length:
                    raise _Outage("its reply was cut off")

        self._patiently(receive_rest)


def store_at(target: str) -> Folder | Server:
    """Takes the value of STORE_VARIABLE: a folder's path, or a host, a certificate's hash and a pass."""
    return Folder(target) if target.startswith("/") else Server(*target.split())
