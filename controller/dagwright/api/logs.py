"""Defines how a log travels to the archive in parts, and how the store lists the logs that it has."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import cache

from pydantic import Field, TypeAdapter

from dagwright.api.fields import Json, Status


class LogState(StrEnum):
    OPEN = "Open"
    COMPLETE = "Complete"
    # The pod or its node was gone before the end had been read.
    BROKEN_OFF = "BrokenOff"


# A log that is not complete ends with one of these.
LAST_LINES = {
    LogState.OPEN: b"[this log is not complete: it is all that has been copied so far]\n",
    LogState.BROKEN_OFF: b"[this log is not complete: the rest could not be read from its pod]\n",
}


class Progress(Status):
    """Says how far a log has been copied. It is saved together with the text, so a restart goes on from there."""

    size: int = 0
    state: LogState = LogState.OPEN
    # Only the archiver reads this. It tells where in the kubelet's log the copy ends.
    place: Json = Field({})


class LogName(Status):
    run: str
    pod: str


class LogPart(LogName):
    """Holds the text from `offset` to `progress.size`."""

    # This is the entry in the run's status, as SECTION/KEY.
    instance: str
    attempt: int
    created_at: str
    masked: bool
    offset: int
    progress: Progress
    # This line goes before the whole log. Only at the end is it known whether the start is missing.
    preface: str = ""
    # The last part has this, if the runner has counted the lines that it wrote.
    missing_lines: int | None = None
    text: bytes = Field(b"", exclude=True)


class StoredLog(Status):
    pod: str
    instance: str
    attempt: int
    # The pods of one attempt of a `resource` task came in this order.
    created_at: str
    size: int
    complete: bool
    masked: bool


@cache
def _parts() -> TypeAdapter[list[LogPart]]:
    return TypeAdapter(list[LogPart])


def packed_parts(parts: Sequence[LogPart]) -> bytes:
    """Returns one line of JSON about the parts, and then the text of each."""
    return b"".join([_parts().dump_json(list(parts), by_alias=True), b"\n", *(part.text for part in parts)])


def unpacked_parts(body: bytes) -> Iterator[LogPart]:
    """Raises ValueError."""
    parts = _parts().validate_json(body[: (start := body.index(b"\n") + 1)])
    sizes = [part.progress.size - part.offset for part in parts]
    if min(sizes, default=0) < 0 or start + sum(sizes) != len(body):
        raise ValueError("the parts are not as long as they say")
    for part, size in zip(parts, sizes, strict=True):
        yield part.model_copy(update={"text": body[start : start + size]})
        start += size


def after(text: bytes, note: bytes) -> bytes:
    """Returns a note as a line of its own, to follow that text."""
    return note if text[-1:] in (b"", b"\n") else b"\n" + note
