"""Reads the body of a reply to an `http` task, whole or not at all."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import suppress
from email.message import Message
from typing import IO, Any

import requests
import urllib3

from dagwright.runner.kinds import exact_json
from dagwright.runner.kinds.support import NEEDS_THE_STORE, Connection
from dagwright.runner.protocol import OUTPUT_BYTES, Fail, TaskError

# These are raised when a request or its reply breaks off.
BROKEN = (requests.RequestException, urllib3.exceptions.HTTPError, gzip.BadGzipFile, zlib.error, EOFError)

_CHUNK = 1 << 16
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def content_type(header: str) -> Message:
    declared = Message()
    declared["Content-Type"] = header
    return declared


def _chunks(reply: requests.Response) -> Iterator[bytes]:
    encoding = reply.headers.get("Content-Encoding", "").strip().lower()
    if encoding in ("gzip", "x-gzip"):
        # urllib3 would take a stream that stops short as whole.
        unpacked = gzip.GzipFile(fileobj=reply.raw, mode="rb")
        return iter(lambda: unpacked.read(_CHUNK), b"")
    if {"br", "zstd", "compress"} & set(encoding.replace(",", " ").split()) and reply.request.method != "HEAD":
        raise Fail(f"the reply's Content-Encoding is {encoding}, which cannot be unpacked; ask for gzip or identity")
    return reply.iter_content(_CHUNK)


def _text(reply: requests.Response, content: bytes | bytearray, errors: str) -> str:
    declared = content_type(reply.headers.get("Content-Type", "")).get_content_charset() or "utf-8"
    marked = (charset for mark, charset in _BYTE_ORDER_MARKS.items() if content.startswith(mark))
    return content.decode(next(marked, declared), errors)


def start_of(reply: requests.Response, keys: Connection) -> str:
    """Returns the start of an error's text. Far more than that is read, so that a secret in it is whole when masked."""
    content = b""
    with suppress(Fail, *BROKEN):
        for chunk in _chunks(reply):
            if len(content := content + chunk) >= _CHUNK:
                break
    try:
        return keys.excerpt(_text(reply, content, "replace"))
    except (LookupError, ValueError):
        return keys.excerpt(content.decode(errors="replace"))


def save(reply: requests.Response, file: IO[bytes]) -> int:
    """Returns how many bytes it wrote."""
    return sum(map(file.write, _chunks(reply)))


def save_as_output(reply: requests.Response, path: str) -> None:
    try:
        with open(path, "wb") as file:
            save(reply, file)
    except BROKEN:
        raise
    except OSError as error:
        raise TaskError(f"the reply cannot be written to the pod's disk: {error.strerror}") from None


def output_of(reply: requests.Response, keys: Connection, *, any_size: bool) -> Any:
    """Decodes the reply as its Content-Type says, and guesses nothing."""
    content = bytearray()
    for chunk in _chunks(reply):
        content += chunk
        if len(content) > OUTPUT_BYTES and not any_size:
            raise Fail(f"the reply passes {NEEDS_THE_STORE}; use saveTo")
    media_type = content_type(reply.headers.get("Content-Type", "")).get_content_type()
    is_json = media_type.endswith("json") and not media_type.endswith("ndjson")
    try:
        if not content or not (text := _text(reply, content, "strict")):
            return None
        return exact_json.loads_for_output(text) if is_json else text
    except (ValueError, LookupError, RecursionError) as error:
        # A reply that only the end of its connection ends may have been cut.
        is_whole = "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
        raise (Fail if is_whole else TaskError)(
            f"the {media_type} reply cannot be read as an output ({keys.excerpt(str(error))}); "
            "use saveTo, or outputFormat: File"
        ) from None
