"""Keeps a place in a container's log, so that a new stream goes on from there with nothing repeated.

The kubelet puts a time before each line. Times can be equal and slightly out of order, so a place is the greatest time
so far, and the number of bytes since the first line that has it. A stream that lacks the place is of a later file: the
kubelet has rotated the log, and gives only its newest file.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum

from dagwright.api import limits
from dagwright.api.fields import Json

_STAMP = rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(?:Z|[+-]\d\d:\d\d)) "
STAMP = re.compile(_STAMP)
# This is much quicker to search for than the start of a line.
NEXT_STAMP = re.compile(b"\n" + _STAMP)
GAP = b"[some lines may be missing here: the kubelet no longer has them]\n"
_OVERLAP_SECONDS = 2
# The runtime writes a longer line in pieces, so it can go on in the next file, where nothing shows that it is old.
_LONG_LINE = 16 * limits.KIB
_END_BYTES = 64
_MOST_PASSED = limits.MIB
_MOST_OF_A_LINE = 16 * limits.MIB


class Sequel(IntEnum):
    """Says whether a later file is known to go on where the last stream stopped."""

    UNKNOWN = 0
    # The stream ended in order, as it also does when a proxy stops. The times must then be close.
    IF_CLOSE = 1
    CERTAIN = 2


def shifted(stamp: bytes, seconds: int) -> bytes:
    moment = datetime.fromisoformat(stamp[:19].decode()) + timedelta(seconds=seconds)
    return moment.isoformat().encode() + stamp[19:]


@dataclass
class Seen:
    """Holds all that must be saved to go on in another process."""

    stamp: str = ""
    count: int = 0
    # These are the last bytes, as Latin-1.
    end: str = ""
    first_stamp: str = ""
    lines: int = 0
    gaps: int = 0
    # The first line came from a stream that was opened late.
    began_late: bool = False


class Place:
    def __init__(self, saved: Json | None = None) -> None:
        self.seen = Seen(**(saved or {}))
        self._sequel, self._is_lost = Sequel.CERTAIN, False
        self._is_in_line, self._to_skip = False, 0
        # While the place is looked for, this has what may turn out to be new.
        self._passed, self._dropped = bytearray(), 0
        self._is_in_later_file, self._line_stamp, self._matches = False, b"", 0

    def saved(self) -> Json:
        return dict(vars(self.seen))

    def since(self) -> dict[str, str]:
        """Returns the parameters that ask for a stream which starts a little before the place."""
        if not self.seen.stamp:
            return {}
        since = datetime.fromisoformat(self.seen.stamp).astimezone(UTC) - timedelta(seconds=_OVERLAP_SECONDS)
        return {"sinceTime": f"{since:%Y-%m-%dT%H:%M:%SZ}"}

    def begin_stream(self, sequel: Sequel) -> None:
        self._sequel = min(sequel, self._sequel) if self._is_lost else sequel
        self._is_lost, self._is_in_line, self._to_skip = True, False, 0
        self._passed, self._dropped = bytearray(), 0
        self._is_in_later_file, self._matches = False, 0

    def doubt(self) -> None:
        self._sequel = Sequel.UNKNOWN

    def new_in(self, raw: bytes) -> bytes:
        """Takes the next piece of the stream, in which no time is cut, and returns what is new without the times."""
        if not self.seen.stamp and self._is_lost and (first := STAMP.match(raw)):
            self.seen.first_stamp, self.seen.began_late = first[1].decode(), self._sequel is Sequel.UNKNOWN
            self._is_lost = False
        if self._is_lost and self.seen.stamp:
            return self._look_in_line(raw) if self._is_in_later_file else self._look_for_stamp(raw)
        if self._to_skip:
            skipped, raw = raw[: self._to_skip], raw[self._to_skip :]
            self._to_skip, self._is_in_line = self._to_skip - len(skipped), not skipped.endswith(b"\n")
        return self._take(raw) if raw else b""

    def end_stream(self) -> bytes:
        """Returns what was held back. It is for a stream that has given all that its file has."""
        return self._look_in_line(b"", is_last=True) if self._is_lost and self._is_in_later_file else b""

    def end_log(self) -> bytes:
        """Returns a note if the last stream lacked the place, and more may have been written after it."""
        if not (self._is_lost and self._sequel is Sequel.UNKNOWN):
            return b""
        self.seen.began_late |= not self.seen.stamp
        return self._gap() if self.seen.stamp else b""

    def _gap(self) -> bytes:
        self.seen.gaps += 1
        return GAP if self.seen.end.endswith("\n") else b"\n" + GAP

    def _look_for_stamp(self, raw: bytes) -> bytes:
        stamp, lines = self.seen.stamp.encode(), (b" " if self._is_in_line else b"\n") + raw
        found = next((each for each in NEXT_STAMP.finditer(lines) if each[1] >= stamp), None)
        if found and found[1] == stamp:
            self._is_lost, self._to_skip, self._passed = False, self.seen.count, bytearray()
            return self.new_in(raw[found.start() :])
        if self._dropped or len(self._passed) > _MOST_PASSED or not (self._passed or STAMP.match(raw)):
            # The first lines of a file can be a little earlier than the last of the one before, but not this many.
            self._dropped, self._passed = 1, bytearray()
            raw = raw[found.start() :] if found else raw[-1:]
        if not found:
            self._passed += b"" if self._dropped else raw
            self._is_in_line = not raw.endswith(b"\n")
            return b""
        if self._dropped or (self._sequel is Sequel.IF_CLOSE and found[1] > shifted(stamp, 1)):
            self.doubt()
        self._is_in_later_file, self._dropped = True, 0
        return self._look_in_line(raw)

    def _look_in_line(self, raw: bytes, *, is_last: bool = False) -> bytes:
        """Begins a later file. If the place is in a long line, the last stream may have gone on into this file."""
        passed, end = self._passed, self.seen.end.encode("latin-1")
        passed += raw
        if self.seen.count > _LONG_LINE:
            most = self.seen.count - self._dropped - 1
            is_over = is_last or b"\n" in raw or len(passed) >= most
            if not (is_over or len(passed) > _MOST_OF_A_LINE):
                return b""
            most = min(most, passed.find(b"\n") + 1 or most)
            last = passed.rfind(end, 0, most)
            self._matches += (last >= 0) + (0 <= passed.find(end, 0, most) < last)
            if not self._dropped and (first := STAMP.match(passed)):
                self._line_stamp = bytes(first[1])
            if last >= 0 or not is_over:
                cut = last + len(end) if last >= 0 else len(passed) - len(end)
                del passed[:cut]
                self._dropped += cut
                # Only a line that repeats itself matches twice, and then nothing tells which match is the place.
                self._sequel = Sequel.CERTAIN if last >= 0 and self._matches == 1 else Sequel.UNKNOWN
            if not is_over:
                return b""
        gap = self._gap() if self._sequel is Sequel.UNKNOWN else b""
        if self._dropped:
            self.seen.stamp, self.seen.count = self._line_stamp.decode(), self._dropped
        self._is_lost, self._passed = False, bytearray()
        self._is_in_line = bool(self._dropped) and not (self._matches and end.endswith(b"\n"))
        return gap + (self._take(bytes(passed)) if passed else b"")

    def _take(self, raw: bytes) -> bytes:
        rows, seen = raw.split(b"\n"), self.seen
        rest = [rows.pop(0)] if self._is_in_line else []
        greatest = max(rows, default=b"").partition(b" ")[0]
        if greatest.decode() > seen.stamp:
            lines = (b" " if self._is_in_line else b"\n") + raw
            seen.stamp, seen.count = greatest.decode(), len(raw) - lines.index(b"\n" + greatest)
        else:
            seen.count += len(raw)
        seen.lines += len(rest) + len(rows) - 1
        seen.end = (seen.end + raw[-_END_BYTES:].decode("latin-1"))[-_END_BYTES:]
        self._is_in_line = not raw.endswith(b"\n")
        return b"\n".join(rest + [row[row.find(b" ") + 1 :] for row in rows])
