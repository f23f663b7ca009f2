"""Reads a container's log across lost connections and rotations, so that no line is lost or repeated.

A kubelet gives only the newest file of a log, and rotates it every ten seconds if it has grown large. A stream keeps
its file open, and moves on to whichever is the newest once it has caught up. So one that is behind skips whole files
without a word, or stalls. While a log is busy, a stream is therefore opened on each new file, and read in its turn.
"""

import asyncio
import contextlib
import math
import re
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

from dagwright.api import limits
from dagwright.kube.client import ApiError, Client
from dagwright.kube.log_place import NEXT_STAMP, STAMP, Place, Sequel, shifted

Stream = AsyncGenerator[bytes]

# This is the code of an error that the kubelet has written into the stream.
IN_STREAM = 424
_CUT_STAMP = re.compile(rb"[-+\d:.TZ]{0,35}")
# The kubelet answers 200 with this when the container has been cleaned up.
_NO_LOG = b"unable to retrieve container logs"
# This is enough for the first piece of a file, and the time of the second.
_HEAD_BYTES = 17 * limits.KIB
_BUSY_BYTES = 32 * limits.KIB
_ENDLESS_LINE = limits.MIB
_NEVER = b"9"
# All of these are seconds.
_OPENING = 30
_SILENCE = 120
_LOOK_EVERY = 2
# The kubelet looks at the size of a log every ten seconds. So no file comes and goes within the first, and one that
# has grown is rotated within the second.
_SHORTEST_FILE, _BUSY_FOR = 9, 15
_CAUGHT_UP = 0.5
_SOON_AFTER_THE_START = 4
# The kubelet ends a log this soon after its last line, if the container has ended.
_PROMPTLY = 3


def clock() -> float:
    return asyncio.get_running_loop().time()


@dataclass
class Spares:
    """Counts the streams that may yet be kept open on later files. Readers can share one."""

    left: int = 50


@dataclass
class _LaterFile:
    first_stamp: bytes
    # A stream that has given half a line goes on with this text, and has no time before the second line.
    first_text: bytes
    second_stamp: bytes
    # A line that is later than this is not of the file before.
    limit: bytes
    is_next: bool
    stream: Stream | None = None
    # This is the time of the line that was being read when the file was found.
    found_in: str = ""


class LogReader:
    def __init__(
        self, client: Client, source: tuple[str, str, str], place: Place | None = None, spares: Spares | None = None
    ) -> None:
        """The source is a namespace, a pod and a container."""
        self._client, self._source, self._spares = client, source, spares or Spares()
        self.place = place or Place()
        # This is how the last stream ended, and until when a new one can be trusted to go on from there.
        self._sequel, self._trusted_until, self._was_silent = Sequel.UNKNOWN, -math.inf, False
        self._later: deque[_LaterFile] = deque()
        # This is the first time in the newest file that was kept open, and the last before an empty one that was.
        self._newest, self._emptied_after = b"", ""
        self._bytes, self.heard_at, self._look_failed = 0, 0.0, False
        # This is set while the reader waits for the kubelet, and not for its own caller.
        self._waiting: tuple[float, asyncio.Timeout] | None = None

    def started_at(self, moment: float) -> None:
        """Says when the container was seen to start. A stream that is opened soon afterwards has the first line."""
        self._sequel, self._trusted_until = Sequel.CERTAIN, moment + _SOON_AFTER_THE_START

    async def _open(self, *, follow: bool, tail: int | None = None, **params: str) -> Stream:
        stream = self._client.log_stream(*self._source, tail, follow=follow, resumable={"timestamps": "true"} | params)
        try:
            async with asyncio.timeout(_OPENING):
                await anext(stream)
        except TimeoutError:
            raise ApiError(0, "the kubelet does not answer") from None
        return stream

    async def read(self, *, follow: bool, tail: int | None = None) -> Stream:
        """Yields what is new, until the kubelet ends the log. The first piece is empty, and comes once it has agreed.

        After an ApiError it can be called again.
        """
        stream = await self._open(follow=follow, tail=tail, **self.place.since())
        self.place.begin_stream(self._sequel if clock() < self._trusted_until else Sequel.UNKNOWN)
        self._sequel, self._newest, expected = Sequel.UNKNOWN, b"", b""
        self.heard_at, self._look_failed = clock(), False
        scouting = asyncio.create_task(self._scout()) if follow else None
        try:
            yield b""
            while True:
                try:
                    async with contextlib.aclosing(self._before_later_files(stream, expected)) as pieces:
                        async for raw in pieces:
                            if text := self.place.new_in(raw):
                                yield text
                    if text := self.place.end_stream():
                        yield text
                except ApiError:
                    if not self._later:
                        raise
                await stream.aclose()
                if not self._later:
                    return
                file = self._later.popleft()
                self._spares.left += file.stream is not None
                self.place.begin_stream(self._sequel_in(file))
                self._sequel, expected = Sequel.UNKNOWN, file.first_stamp
                stream = file.stream or await self._open(follow=True)
        finally:
            self._trusted_until = clock() + _SHORTEST_FILE if follow else -math.inf
            if scouting:
                scouting.cancel()
            spares = [file.stream for file in self._later if file.stream]
            self._spares.left += len(spares)
            self._later.clear()
            for each in (stream, *spares):
                await each.aclose()

    def _sequel_in(self, file: _LaterFile) -> Sequel:
        stamp = self.place.seen.stamp.encode()
        if not (file.is_next or (stamp and b"" < file.first_stamp < shifted(stamp, _SHORTEST_FILE))):
            return Sequel.UNKNOWN
        # A kubelet that has answered every look has not stopped. It ended the stream because the container had ended.
        return Sequel.CERTAIN if self._sequel is Sequel.IF_CLOSE and not self._look_failed else self._sequel

    async def _next_piece(self, stream: Stream) -> bytes | None:
        """Returns None at the end of the stream or of its file, and notes how sure that end is."""
        since, ending = clock(), Sequel.UNKNOWN
        try:
            async with asyncio.timeout(_SILENCE) as timeout:
                self._waiting = since, timeout
                if (piece := await anext(stream, None)) is not None:
                    self._bytes, self.heard_at = self._bytes + len(piece), clock()
                    return piece
            ending = Sequel.IF_CLOSE
        except TimeoutError:
            self._was_silent = not self._later
            if not self._later:
                self._sequel = Sequel.CERTAIN
                raise ApiError(0, "the kubelet has fallen silent") from None
            ending = Sequel.CERTAIN
        except ApiError:
            # Load balancers close a connection that is idle.
            if clock() > since + _BUSY_FOR and not self._later:
                self._sequel, self._was_silent = Sequel.CERTAIN, True
            raise
        finally:
            self._waiting = None
        self._sequel = Sequel.CERTAIN if clock() > since + _CAUGHT_UP else ending
        return None

    async def _uncut(self, stream: Stream, expected: bytes) -> Stream:
        """Yields pieces in which no time is cut in two. `expected` is the time that the first should start with."""
        held, is_in_line, is_first = b"", False, True
        was_silent, self._was_silent, opened_at = self._was_silent, False, clock()
        while (piece := await self._next_piece(stream)) is not None:
            raw, held = held + piece, b""
            if is_first and raw.startswith(_NO_LOG):
                raise ApiError(404, "the kubelet no longer has the container")
            # A stream that starts at a given time can start in the middle of a long line.
            is_in_line |= is_first and bool(self.place.seen.stamp) and not _CUT_STAMP.fullmatch(raw)
            if ((start := raw.rfind(b"\n") + 1) or not is_in_line) and not STAMP.match(raw, start):
                raw, held = raw[:start], raw[start:]
            # Lines that are there at once after a long silence show that the connection was dead.
            if raw and is_first and (not raw.startswith(expected) or (was_silent and clock() < opened_at + 1)):
                self.place.doubt()
            if raw:
                is_first, is_in_line = False, not raw.endswith(b"\n")
                yield raw
            if not _CUT_STAMP.fullmatch(held):
                raise ApiError(IN_STREAM, f"the kubelet says: {held[:300].decode(errors='replace')}")

    async def _before_later_files(self, stream: Stream, expected: bytes) -> Stream:
        """Ends the stream once it has left its file, if the next one is known. It may not have gone on with that."""
        last_line = b""
        async with contextlib.aclosing(self._uncut(stream, expected)) as pieces:
            async for raw in pieces:
                if not self._later:
                    yield last_line + raw
                    last_line = b""
                    continue
                raw, limit = last_line + raw, self._later[0].limit
                if max(stamps := NEXT_STAMP.findall(b"\n" + raw), default=b"") > limit:
                    late = next(stamp for stamp in stamps if stamp > limit)
                    last_line = await self._without_foreign_text(raw[: (b"\n" + raw).index(b"\n" + late)], late)
                    self._sequel = Sequel.CERTAIN
                    break
                start = max(raw.rfind(b"\n", 0, len(raw) - 1) + 1, len(raw) - _HEAD_BYTES)
                last_line = raw[start:]
                if start:
                    yield raw[:start]
        if last_line:
            yield last_line

    async def _without_foreign_text(self, raw: bytes, next_stamp: bytes) -> bytes:
        known = list(self._later)
        if all(next_stamp > max(file.first_stamp, file.second_stamp) for file in known):
            with contextlib.suppress(ApiError):
                known += filter(None, [await self._newest_file()])
        return raw.removesuffix(next((file.first_text for file in known if file.second_stamp == next_stamp), b""))

    async def _newest_file(self) -> _LaterFile | None:
        try:
            async with (
                asyncio.timeout(_OPENING),
                contextlib.aclosing(await self._open(follow=False, limitBytes=str(_HEAD_BYTES))) as stream,
            ):
                head = b"".join([piece async for piece in stream])
        except TimeoutError:
            raise ApiError(0, "the kubelet does not answer") from None
        if not (first := STAMP.match(head)):
            return None
        second = NEXT_STAMP.search(head)
        text, second_stamp = (head[first.end() : second.start() + 1], second[1]) if second else (b"", b"")
        return _LaterFile(first[1], text, second_stamp, shifted(first[1], 1), True)

    def _is_silent_since(self, moment: float) -> bool:
        return self._waiting is not None and self._waiting[0] < moment

    async def _keep_open(self, file: _LaterFile) -> None:
        if self._spares.left > 0:
            self._spares.left -= 1
            try:
                file.stream = await self._open(follow=True)
            finally:
                self._spares.left += file.stream is None
        if self._later and self._later[-1].stream is None:
            file.limit, file.is_next = self._later.pop().limit, False
        file.found_in = self.place.seen.stamp
        self._later.append(file)
        self._newest = file.first_stamp

    async def _let_go_in_endless_line(self) -> None:
        """Closes the files that were found early in such a line, as a stream that keeps up has gone on into them."""
        seen = self.place.seen
        while seen.count > _ENDLESS_LINE and self._later and self._later[0].found_in == seen.stamp:
            self._newest = b""
            if stream := self._later.popleft().stream:
                self._spares.left += 1
                await stream.aclose()

    async def _look(self, since: float, *, is_next: bool) -> bool:
        """Keeps the newest file open if the stream has yet to reach it. Returns whether that file must be watched."""
        file, seen, is_silent = await self._newest_file(), self.place.seen, self._is_silent_since(since)
        if file is None:
            if not seen.stamp or self._emptied_after == seen.stamp:
                return False
            if is_silent and not self._later:
                # The stream may have stalled in the file before this empty one.
                await self._keep_open(_LaterFile(b"", b"", b"", _NEVER, is_next))
                self._emptied_after = seen.stamp
            return True
        # In a line with no end, nothing tells which file the stream is in. Such a log is quick to read.
        is_trusted = seen.count > _ENDLESS_LINE and not is_silent
        if file.first_stamp > self._newest and seen.stamp.encode() <= file.limit and not is_trusted:
            await self._keep_open(replace(file, is_next=is_next))
        return False

    async def _scout(self) -> None:
        """Looks for new files while the log is busy, or while the reader's caller keeps it from catching up."""
        busy_until, looked_at, is_due = -math.inf, clock(), False
        while True:
            self._bytes = 0
            await asyncio.sleep(_LOOK_EVERY)
            now = clock()
            if self._bytes >= _BUSY_BYTES or self._later or (not self._waiting and now > self.heard_at + 1):
                busy_until = now + _BUSY_FOR
            if self._bytes and self._waiting:
                await self._let_go_in_endless_line()
            try:
                if now < busy_until or is_due:
                    is_due = await self._look(now - _LOOK_EVERY, is_next=now < looked_at + _SHORTEST_FILE)
            except ApiError as error:
                # A pod that has been deleted says nothing about its kubelet.
                self._look_failed |= error.code not in (400, 404)
                continue
            looked_at = now
            # The kubelet has just answered, so a stream that has been silent all the while has ended its file.
            if self._later and self._waiting and self._is_silent_since(now - _LOOK_EVERY):
                with contextlib.suppress(RuntimeError):  # It has just run out by itself.
                    self._waiting[1].reschedule(now)


def _broken_off(error: ApiError) -> ApiError:
    return ApiError(410, f"the log broke off, and the rest cannot be read: {error}")


async def followed_log(
    client: Client,
    source: tuple[str, str, str],
    tail: int | None = None,
    *,
    may_restart: bool = False,
    place: Place | None = None,
) -> Stream:
    """Yields the log in pieces until the container ends. The first is empty, and comes once the kubelet has agreed.

    A container that may be restarted is not asked for again once its log has ended, as that could be its next run's.
    """
    reader, has_ended = LogReader(client, source, place), False

    async def opened(lines: int | None = None) -> Stream:
        pieces = reader.read(follow=True, tail=lines)
        await anext(pieces)
        return pieces

    pieces, is_first = await opened(tail), True
    while True:
        has_news, seemed_ended = False, has_ended
        try:
            async with contextlib.aclosing(pieces):
                if is_first:
                    is_first = False
                    yield b""
                async for text in pieces:
                    has_news = True
                    yield text
        except ApiError as error:
            if error.code == 404 and has_ended:
                break
            if error.code in (404, IN_STREAM):
                raise _broken_off(error) from None
            has_ended = False
            await asyncio.sleep(0.5)
        else:
            has_ended = True
            # A kubelet or a proxy that stops also ends a stream in order, so the end is believed only the second time.
            if may_restart or (seemed_ended and not has_news and clock() < reader.heard_at + _PROMPTLY):
                break
        try:
            pieces = await client.patiently(opened)
        except ApiError as error:
            if error.code not in (400, 404):
                raise
            if has_ended:
                break
            raise _broken_off(error) from None
    if note := reader.place.end_log():
        yield note
