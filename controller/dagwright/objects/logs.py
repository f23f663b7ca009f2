"""Copies the logs of containers into the task's own, and keeps their last lines."""

import asyncio
import contextlib
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from dagwright.kube.client import ApiError, Client
from dagwright.kube.following import Stream, followed_log
from dagwright.kube.patience import Patience
from dagwright.runner.protocol import TERMINAL_CODES

# Once the object has ended, its logs get this many seconds to arrive.
_DRAIN = 30
_LAST_LINES = 5
_QUOTED_CHARACTERS = 600
_TAIL_BYTES = 4096
# A line that grows longer than this is written before it ends.
_LONGEST_LINE = 64 * 1024


@dataclass(frozen=True)
class Source:
    """A source is one run of a container. One that is restarted has a new id."""

    pod: str
    container: str
    id: str


class Logs:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._copying: dict[Source, asyncio.Task[None]] = {}
        self._tails: dict[Source, bytes] = {}
        self._last_written: Source | None = None
        self.is_refused = False

    def copy(self, source: Source, *, may_restart: bool) -> None:
        """Starts to copy that log from its beginning, unless it has already."""
        if source not in self._copying and not self.is_refused:
            self._copying[source] = asyncio.create_task(self._copy(source, may_restart=may_restart))

    def _write(self, source: Source, lines: bytes) -> None:
        if source != self._last_written:
            self._last_written = source
            print(f"==> {source.pod}, container {source.container} <==")
        sys.stdout.buffer.write(lines.removesuffix(b"\n") + b"\n")
        sys.stdout.buffer.flush()

    async def _relay(self, source: Source, *, may_restart: bool) -> None:
        """Writes whole lines, so that those of several containers do not run into each other."""
        client = self._client.with_patience(Patience(lambda text: self._write(source, text.encode()), math.inf))

        async def opened() -> Stream:
            pieces = followed_log(client, (self._namespace, source.pod, source.container), may_restart=may_restart)
            await anext(pieces)
            return pieces

        unwritten = b""
        try:
            async for piece in await client.patiently(opened):
                self._tails[source] = (self._tails.get(source, b"") + piece)[-_TAIL_BYTES:]
                unwritten += piece
                if end := len(unwritten) if len(unwritten) > _LONGEST_LINE else unwritten.rfind(b"\n") + 1:
                    self._write(source, unwritten[:end])
                    unwritten = unwritten[end:]
        finally:
            if unwritten:
                self._write(source, unwritten)

    async def _copy(self, source: Source, *, may_restart: bool) -> None:
        try:
            await self._relay(source, may_restart=may_restart)
        except ApiError as error:
            self.is_refused |= error.code == 403
            self._write(source, f"Some of this log cannot be read: {error}".encode())

    async def drain(self, ended: Iterable[Source]) -> None:
        """Waits for the logs of the containers that have ended, and stops copying the others."""
        with contextlib.suppress(TimeoutError):
            awaited = (self._copying[source] for source in ended if source in self._copying)
            await asyncio.wait_for(asyncio.gather(*awaited), _DRAIN)
        for copying in self._copying.values():
            copying.cancel()

    def last_lines(self, source: Source) -> str:
        text = TERMINAL_CODES.sub("", self._tails.get(source, b"").decode(errors="replace"))
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        return " | ".join(lines[-_LAST_LINES:])[-_QUOTED_CHARACTERS:]
