"""Moves files to and from the store. In a local run the store is a folder."""

from __future__ import annotations

import contextlib
import http.client
import os
import shutil
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import BinaryIO, TypeVar
from urllib.parse import urlencode

from dagwright.runner.protocol import PASS_HEADER, TOKEN_FILE, TaskError

T = TypeVar("T")

_PIECE_BYTES = 1 << 20
_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 90
_PATIENCE_SECONDS = 600
# The store says with these that the same request can succeed later.
_PASSING = (408, 429, 500, 502, 503, 504)


class Missing(TaskError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the store does not have {key}")


class _NotNow(Exception):
    def __init__(self, message: str, is_busy: bool = False) -> None:
        super().__init__(message)
        self.is_busy = is_busy


@contextlib.contextmanager
def _failing_as(message: str) -> Iterator[None]:
    """Keeps an error of this machine from being taken for an outage of the store."""
    try:
        yield
    except OSError as error:
        raise TaskError(f"{message}: {error.strerror or error}") from None


class Folder:
    def __init__(self, path: str) -> None:
        self._path = path

    def has(self, key: str) -> bool:
        return os.path.isfile(f"{self._path}/{key}")

    def put(self, key: str, file: BinaryIO) -> None:
        with _failing_as(f"{key} cannot be written in {self._path}"):
            os.makedirs(os.path.dirname(path := f"{self._path}/{key}"), exist_ok=True)
            file.seek(0)
            try:
                with open(partial := f"{path}#{os.getpid()}", "wb") as target:
                    shutil.copyfileobj(file, target, _PIECE_BYTES)
                os.rename(partial, path)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(partial)

    def get(self, key: str, target: BinaryIO) -> None:
        if not self.has(key):
            raise Missing(key)
        with _failing_as("what the store has cannot be written here"), open(f"{self._path}/{key}", "rb") as file:
            shutil.copyfileobj(file, target, _PIECE_BYTES)


class Server:
    def __init__(self, host: str, certificate_hash: str, signed_pass: str) -> None:
        self._host, self._certificate_hash, self._pass = host, certificate_hash, signed_pass

    @contextlib.contextmanager
    def _exchange(
        self,
        method: str,
        query: dict[str, object],
        headers: dict[str, str],
        body: BinaryIO | None = None,
        usual: int = 0,
    ) -> Iterator[http.client.HTTPResponse]:
        """Gives a reply that is a success, or has the usual status."""
        with _failing_as("the pod's token for the store cannot be read"), open(TOKEN_FILE) as file:
            headers = {"Authorization": f"Bearer {file.read().strip()}", PASS_HEADER: self._pass, **headers}
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        with contextlib.closing(http.client.HTTPSConnection(self._host, timeout=_CONNECT_SECONDS, context=tls)) as line:
            line.connect()
            line.sock.settimeout(_SILENCE_SECONDS)
            if sha256(line.sock.getpeercert(binary_form=True) or b"").hexdigest() != self._certificate_hash:
                raise TaskError(f"{self._host} does not have the certificate that the store had when this pod was made")
            line.request(method, f"/v1/data?{urlencode(query)}", None, headers)
            with http.client.HTTPResponse(line.sock, method=method) as reply:
                # The body is sent only when the store asks for it, so a refusal costs no upload.
                if body and reply.fp.peek().startswith(b"HTTP/1.1 100"):
                    self._send_body(line.sock, body, int(headers["Content-Length"]))
                reply.begin()
                if reply.status >= 300 and reply.status != usual:
                    told = reply.read(1000).decode(errors="replace") or reply.reason
                    if reply.status in _PASSING:
                        raise _NotNow(told, reply.status == 429)
                    raise TaskError(f"the store refused: {told}")
                yield reply

    def _send_body(self, line: ssl.SSLSocket, body: BinaryIO, size: int) -> None:
        body.seek(0)
        while size:
            with _failing_as("what was to be stored cannot be read"):
                if not (piece := body.read(min(size, _PIECE_BYTES))):
                    raise OSError("it has become shorter")
            try:
                line.sendall(piece)
            except (ConnectionError, ssl.SSLEOFError):
                # The store may have said why it hung up.
                return
            size -= len(piece)

    def _patiently(self, work: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
        """Tries again until the store has failed for too long, with no progress."""
        since, done, said = 0.0, None, None
        while True:
            try:
                return work()
            except (_NotNow, OSError, http.client.HTTPException) as error:
                cause = str(error) or type(error).__name__
                # A store that is busy is at work, and our turn will come.
                if progress() != done or (isinstance(error, _NotNow) and error.is_busy):
                    since, done = time.monotonic(), progress()
            if time.monotonic() > since + _PATIENCE_SECONDS:
                raise TaskError(f"the store could not be used for {_PATIENCE_SECONDS} seconds: {cause}")
            if cause != said:
                print(f"waiting for the store: {(said := cause)}", file=sys.stderr, flush=True)
            # Pods that were turned away together must not come back together.
            time.sleep(0.5 + os.urandom(1)[0] / 255)

    def has(self, key: str) -> bool:
        def ask() -> bool:
            with self._exchange("HEAD", {"key": key}, {}, usual=404) as reply:
                return reply.status != 404

        return self._patiently(ask)

    def put(self, key: str, file: BinaryIO) -> None:
        """Writes the file, unless the key has been written before."""
        headers = {"Content-Length": str(file.seek(0, os.SEEK_END)), "Expect": "100-continue"}

        def send() -> None:
            with self._exchange("PUT", {"key": key}, headers, file, usual=409):
                pass

        self._patiently(send)

    def get(self, key: str, target: BinaryIO) -> None:
        """Writes the object to the target, which need not be able to seek."""
        received, same_version = 0, dict[str, str]()

        def receive_rest() -> None:
            nonlocal received
            query = {"key": key, "offset": received}
            with self._exchange("GET", query, same_version if received else {}, usual=404) as reply:
                if reply.status == 404:
                    raise Missing(key)
                same_version["If-Match"] = reply.headers["ETag"]
                while piece := reply.read(_PIECE_BYTES):
                    with _failing_as("what the store sent cannot be written here"):
                        target.write(piece)
                    received += len(piece)
                if reply.length:
                    raise _NotNow("its reply was cut off")

        self._patiently(receive_rest, lambda: received)


def store_at(target: str) -> Folder | Server:
    """Takes the value of STORE_VARIABLE: a folder's path, or a host, a certificate's hash and a pass."""
    return Folder(target) if target.startswith("/") else Server(*target.split())
