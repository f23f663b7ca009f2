"""Looks for a task's secrets in an output of any size, a piece at a time."""

from __future__ import annotations

import os
from typing import IO

from dagwright.runner.masking import Secrets
from dagwright.runner.protocol import secret_in_output

_PIECE_BYTES = 1 << 20
# A secret can lie across two pieces, so this much is looked at twice.
_OVERLAP_BYTES = 4096
# A match that is shorter than this, at the edge of a piece, may be part of a longer word. The overlap has it whole.
_WORD_BYTES = 64
# Shorter matches would turn up by chance in a gigabyte of binary data.
_SHORTEST_IN_BINARY = 6


def _is_text(around: bytes) -> bool:
    # Each end may be within a character.
    return b"\0" not in around and "\ufffd" not in around.decode(errors="replace")[3:-3]


class Check:
    """It is false if there is nothing to look for. Its methods raise Fail."""

    def __init__(self, secrets: Secrets, *, is_trusted: bool) -> None:
        self._secrets = Secrets([], []) if is_trusted else secrets

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def text(self, text: str) -> None:
        if self._secrets.found_in(text):
            raise secret_in_output(self._secrets.key_found_in(text))

    def file(self, file: IO[bytes]) -> None:
        file.seek(0)
        before, piece = b"", file.read(_PIECE_BYTES) if self else b""
        while piece:
            data, piece = before + piece, file.read(_PIECE_BYTES)
            for start, end in self._secrets.spans_in(data):
                around = data[max(0, start - _WORD_BYTES) : end + _WORD_BYTES]
                is_cut = end - start < _WORD_BYTES and ((before and not start) or (piece and end == len(data)))
                if not is_cut and (end - start >= _SHORTEST_IN_BINARY or _is_text(around)):
                    raise secret_in_output(self._secrets.key_found_in(os.fsdecode(around)))
            before = data[-_OVERLAP_BYTES:]
