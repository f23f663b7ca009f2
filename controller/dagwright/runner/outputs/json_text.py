"""Writes large JSON a piece at a time, so that its text is never in memory whole."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from dagwright.runner.protocol import OUTPUT_BYTES, TaskError

_FEW, _BATCH = 64, 256
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _encoded(value: Any) -> bytes:
    try:
        return _ENCODER.encode(value).encode()
    except ValueError as error:
        raise TaskError(f"the output cannot be written as JSON: {error}") from None


def pieces(value: Any) -> Iterator[bytes]:
    if not (isinstance(value, (dict, list, tuple)) and value):
        yield _encoded(value)
        return
    is_map = isinstance(value, dict)
    rest, before = iter(value.items() if isinstance(value, dict) else value), b"{" if is_map else b"["
    while batch := list(islice(rest, _BATCH if len(value) > _FEW else 1)):
        if len(value) > _FEW:
            yield before + _encoded(dict(batch) if is_map else batch)[1:-1]
        else:
            yield before + (_encoded(batch[0][0]) + b":" if is_map else b"")
            yield from pieces(batch[0][1] if is_map else batch[0])
        before = b","
    yield b"}" if is_map else b"]"


def size_of(value: Any) -> int:
    """Returns the size of the value's JSON, but counts only until that is too large for an ordinary output."""
    size = 0
    for piece in pieces(value):
        if (size := size + len(piece)) > OUTPUT_BYTES:
            return OUTPUT_BYTES + 1
    return size


class GrowingList:
    """Collects a list as JSON text, which moves to the disk once it is too large for an ordinary output."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(OUTPUT_BYTES)  # noqa: SIM115
        self.length = 0

    def _write(self, text: bytes) -> None:
        try:
            self._file.write(text)
        except OSError as error:
            raise TaskError(f"the output cannot be written to the pod's disk: {error.strerror}") from None

    def append(self, item: Any) -> None:
        self._write((b"," if self.length else b"[") + _encoded(item))
        self.length += 1

    def extend(self, other: GrowingList) -> None:
        """Moves all items of the other list to the end of this one."""
        with other._file as file:
            file.seek(1)
            self._write((b"," if self.length else b"[") * bool(other.length))
            while piece := file.read(OUTPUT_BYTES):
                self._write(piece)
        self.length += other.length

    @property
    def is_large(self) -> bool:
        return self._file.tell() >= OUTPUT_BYTES

    def finished(self) -> IO[bytes]:
        """Returns the whole text. Nothing can be added after that."""
        self._write(b"]" if self.length else b"[]")
        self._file.seek(0)
        return self._file
