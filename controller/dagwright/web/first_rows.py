"""Reads the first rows of a table in the store, and only those parts of its Parquet that they need.

A task wrote the file, so it is parsed in a process of its own with little memory. That process prints the offset and
length of each part that it needs, reads the part from its input, and at last prints the rows.
"""

import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.remote.session import Refusal

_SECONDS = 20
_MOST_BYTES = 96 * limits.MIB
_READER = str(Path(__file__).with_name("parquet_reader.py"))
_TURNS = asyncio.Semaphore(2)

Read = Callable[[int], AsyncGenerator[bytes]]


async def _converse(reader: asyncio.subprocess.Process, read_from: Read) -> Json:
    assert reader.stdin
    assert reader.stdout
    budget = _MOST_BYTES
    while isinstance(message := json.loads(await reader.stdout.readline() or "null"), list):
        offset, length = message
        if (budget := budget - length) < 0:
            raise Refusal(f"its first rows are spread over more than {_MOST_BYTES // limits.MIB} MiB")
        async with contextlib.aclosing(read_from(offset)) as pieces:
            while length:
                reader.stdin.write(piece := (await anext(pieces))[:length])
                await reader.stdin.drain()
                length -= len(piece)
    if not isinstance(message, dict):
        raise Refusal("the dashboard cannot read it")
    return message


async def first_rows(size: int, read_from: Read) -> Json:
    """Returns `columns`, `rows` of text or null, and how many columns are `left_out`. Raises Refusal."""
    command = sys.executable, "-P", _READER, str(size)
    async with _TURNS:
        reader = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, limit=4 * limits.MIB
        )
        try:
            async with asyncio.timeout(_SECONDS):
                return await _converse(reader, read_from)
        except (TimeoutError, ConnectionError, StopAsyncIteration):
            raise Refusal("the dashboard could not read it in time") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                reader.kill()
            await reader.wait()
