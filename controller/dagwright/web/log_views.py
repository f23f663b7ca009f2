"""Cuts a log of any size down for a browser: to its end, some of its lines, or a stream at a reader's pace."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import NamedTuple

from dagwright.remote.logs import Log, last_lines, printable

LINES = 2000
_CHARACTERS = 300_000
_MATCHES = 500
_AROUND_A_MATCH = 200
_AROUND_A_LINE = 50
_LINE_CHARACTERS = 3000
_PAUSE = 0.2
_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CHARACTERS_AT_A_TIME = 30_000


class Tail(NamedTuple):
    text: str
    is_cut: bool


class Match(NamedTuple):
    line: int
    before: str
    text: str
    after: str


class Found(NamedTuple):
    matches: list[Match]
    has_more: bool


async def tail(log: Log) -> Tail:
    text = await last_lines(log, _CHARACTERS)
    lines = text.splitlines(keepends=True)
    return Tail("".join(lines[-LINES:]), log.is_cut or len(lines) >= LINES or len(text) >= _CHARACTERS * 0.9)


async def search(log: Log, needle: str) -> Found:
    """Finds the lines that hold the literal text, ignoring case and colours."""
    pattern, lowered, line, matches = re.compile(re.escape(needle), re.IGNORECASE), needle.lower(), 1, list[Match]()
    async for text in log.text():
        counted = position = 0
        text = _COLOURS.sub("", text) if "\x1b" in text else text
        # This check is ten times as fast as the pattern, for the pieces that have no match.
        has_match = lowered in text.lower()
        while has_match and (hit := pattern.search(text, position)):
            if len(matches) == _MATCHES:
                return Found(matches, True)
            line, counted = line + text.count("\n", counted, hit.start()), hit.start()
            before = text[max(0, hit.start() - _AROUND_A_MATCH) : hit.start()].replace("\r", "\n").rpartition("\n")[2]
            after = text[hit.end() : hit.end() + _AROUND_A_MATCH].replace("\r", "\n").partition("\n")[0]
            matches.append(Match(line, *map(printable, (before, hit[0], after))))
            position = text.find("\n", hit.end()) + 1 or len(text)
        line += text.count("\n", counted)
        await asyncio.sleep(0)
    return Found(matches, False)


async def around(log: Log, line: int) -> list[tuple[int, str]]:
    """Returns the lines near this one, with their numbers."""
    first, last, number, found = line - _AROUND_A_LINE, line + _AROUND_A_LINE, 1, list[tuple[int, str]]()
    async for text in log.text():
        if (following := number + text.count("\n")) >= first and text:
            lines = enumerate(text.removesuffix("\n").split("\n"), number)
            near = ((n, printable(each[:_LINE_CHARACTERS])) for n, each in lines if first <= n <= last)
            found += [(n, part) for n, each in near for part in each.strip("\n").split("\n")]
        if (number := following) > last:
            break
        await asyncio.sleep(0)
    return found


async def paced(log: Log) -> AsyncIterator[str]:
    """Yields the log at a reader's pace. What comes faster is left out, with a note that says so."""
    held, skipped, room = "", 0, _CHARACTERS

    async def read() -> None:
        nonlocal held, skipped
        async for text in log.text():
            skipped += max(0, len(held) + len(text) - room)
            held = (held + text)[-room:]
            await asyncio.sleep(0)

    reading = asyncio.create_task(read())
    try:
        while not reading.done() or held:
            await asyncio.wait([reading], timeout=_PAUSE)
            text, left_out, held, skipped, room = held, skipped, "", 0, _CHARACTERS_AT_A_TIME
            if text:
                yield (f"[… {left_out:,} characters left out …]\n" if left_out else "") + printable(text)
        reading.result()
    finally:
        reading.cancel()
