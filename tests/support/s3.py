"""A real S3 server on loopback, SeaweedFS, behind a relay that can be cut."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import threading
from pathlib import Path

import obstore
import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support.stack import eventually, setting

_KEY, _SECRET = "test-key", "test-secret"
_PORTS = [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]


class Relay:
    """Passes TCP connections on to a port, until it is cut."""

    def __init__(self, port, host="127.0.0.1"):
        self._port, self._writers, self._bytes_left = port, set(), float("inf")
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        start = asyncio.start_server(self._serve, host, 0)
        self._server = asyncio.run_coroutine_threadsafe(start, self._loop).result()
        self.address = f"{host}:{self._server.sockets[0].getsockname()[1]}"

    def cut(self, after=0):
        """Breaks every connection once that many more bytes have passed, and each new one until `mend`."""
        self._bytes_left = after

    @property
    def is_cut(self):
        return self._bytes_left <= 0

    def mend(self):
        self._bytes_left = float("inf")

    async def _copy(self, reader, writer):
        while (piece := await reader.read(1 << 16)) and not self.is_cut:
            self._bytes_left -= len(piece)
            writer.write(piece)
            await writer.drain()
        writer.close()

    async def _serve(self, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            with contextlib.closing(far_writer):
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)


class S3:
    def __init__(self, port):
        self.port, self.relay = port, Relay(port)
        # With these, obstore asks nobody else for an address or for credentials.
        self.variables = {
            "AWS_ENDPOINT": f"http://{self.relay.address}",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_REGION": "us-east-1",
        }
        self.bucket = S3Store(
            "data",
            endpoint=f"http://127.0.0.1:{port}",
            access_key_id=_KEY,
            secret_access_key=_SECRET,
            region="us-east-1",
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def is_ready(self):
        # The first write creates the bucket.
        with contextlib.suppress(BaseError, FileNotFoundError):
            return obstore.put(self.bucket, "ready", b"ready")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    with contextlib.ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in _PORTS}
    login = {"name": "test", "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [login]}))
    options = (
        "-ip=127.0.0.1 -dir=. -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock "
        "-filer.localSocket=filer.sock -master.peers=none -master.telemetry=false -volume.minFreeSpace=0"
    )
    command = [Path(setting("STACK_TOOLS"), "s3/bin/weed"), "server", *options.split()]
    command += (f"-{name}={port}" for name, port in ports.items())
    # By default it makes seven volumes at first, and may wait 15 seconds after the first.
    variables = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=variables, stderr=log) as process,
    ):
        try:
            with contextlib.closing((server := S3(ports["s3.port"])).relay):
                eventually(lambda: process.poll() is not None or server.is_ready())
                assert process.poll() is None, (folder / "log").read_text()
                yield server
        finally:
            process.kill()
            # No option moves these out of /tmp.
            for name, port in ports.items():
                Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
