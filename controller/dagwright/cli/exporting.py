"""Writes an output to standard output or to a path, for `output` and for `run --outputs`."""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import click

from dagwright.api.fields import compact_json
from dagwright.api.run import Phase, PipelineRunStatus
from dagwright.engine.task.parts import FILE_NAME, Part, first_part, parts_in, split
from dagwright.remote.entries import entry_at, path_of
from dagwright.remote.outputs import Fetch, fetcher, file_name, output_of, plain_name
from dagwright.remote.runs import find_run, note_on
from dagwright.remote.session import Refusal, Session
from dagwright.runner.folders import Unpacker
from dagwright.runner.outputs import PATHS, place_of, written
from dagwright.runner.protocol import TaskError

_INDEX = "output.json"


def _is_json(value: Any) -> bool:
    return all(part.type == "json" for _, part in parts_in(value))


async def _as_json(value: Any, fetch: Fetch) -> AsyncIterator[bytes]:
    if isinstance(value, Part):
        async for piece in fetch(value):
            yield piece
    elif first_part(value) is None:
        yield compact_json(value).encode()
    else:
        is_map = isinstance(value, dict)
        for position, (key, each) in enumerate(value.items() if is_map else enumerate(value)):
            yield (("," if position else "{" if is_map else "[") + f"{compact_json(key)}:" * is_map).encode()
            async for piece in _as_json(each, fetch):
                yield piece
        yield b"}" if is_map else b"]"


async def _stream(value: Any, fetch: Fetch, file: IO[bytes] | Unpacker) -> None:
    """Takes a single part, or a value that is all JSON."""
    async for piece in _as_json(value, fetch):
        file.write(piece)
    file.write(b"\n" * _is_json(value))


def _unused(name: str, taken: set[str]) -> str:
    """Some file systems take names that differ only in case for the same."""
    unused, number = name, 1
    while unused.lower() in taken:
        unused = f"{(number := number + 1)}.{name}"
    taken.add(unused.lower())
    return unused


async def _write(value: Any, fetch: Fetch, path: Path) -> None:
    """A value with several tables or files becomes a folder, whose index has their names in their places."""
    if isinstance(value, Part) or _is_json(value):
        part = value if isinstance(value, Part) else None
        with Unpacker(str(path)) if part is not None and part.type == "folder" else path.open("xb") as file:
            await _stream(value, fetch, file)
        if part is not None and part.mode is not None:
            path.chmod(part.mode)  # noqa: ASYNC240
        return
    path.mkdir()  # noqa: ASYNC240
    root, taken = [split(value)["value"]], {_INDEX}
    for at, part in parts_in(value):
        name = _unused(plain_name(*at) if part.type in PATHS else file_name(at, part), taken)
        name += f"/{part.name}" * (part.type in PATHS)
        (path / name).parent.mkdir(exist_ok=True)
        await _write(part, fetch, path / name)
        holder, key = place_of(root, list(at))
        holder[key] = name
    await _write(root[0], fetch, path / _INDEX)


@contextlib.contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, TaskError) as error:
        raise click.ClickException(f"{target} cannot be written: {getattr(error, 'strerror', error)}") from None


@contextlib.contextmanager
def _once_whole(target: Path) -> Iterator[Path]:
    """Gives a path to write to, which gets the target's name only if all goes well. It replaces only a file."""
    with _writing(target), tempfile.TemporaryDirectory(prefix=".dagwright-", dir=target.parent) as beside:
        yield (partial := Path(beside, "partial"))
        partial.replace(target)


def _own_name(title: str, value: Any) -> str:
    if isinstance(value, Part) and value.type not in PATHS:
        return file_name((title,), value)
    return plain_name(title) + ".json" * _is_json(value)


def write_all(outputs: Mapping[str, Any], fetch: Fetch, folder: Path) -> None:
    """Writes the outputs of tasks under their names, in a folder that is empty or not there."""
    taken: set[str] = set()
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for title, value in outputs.items():
            path = folder / _unused(_own_name(title, value), taken)
            if isinstance(value, Part) and value.name and value.name != FILE_NAME:
                path.mkdir()
                path /= value.name
            asyncio.run(_write(value, fetch, path))


async def _chosen(value: Any, keys: Sequence[str], fetch: Fetch) -> Any:
    for count, key in enumerate(keys):
        if isinstance(value, Part) and value.type == "json":
            value = json.loads(b"".join([piece async for piece in fetch(value)]))
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            raise Refusal(f"the output{written(keys[:count])} has no {key!r}")
    return value


async def _print(value: Any, fetch: Fetch) -> None:
    if not _is_json(value):
        if not isinstance(value, Part):
            at, part = next(each for each in parts_in(value) if each[1].type != "json")
            words = " ".join(map(str, at))
            raise Refusal(f"the output has {part} under {words}; add those keys to get it, or --to FOLDER for all")
        if sys.stdout.isatty():
            raise Refusal(f"the output is {value}, which is not for a terminal; use --to PATH, or a pipe")
    try:
        await _stream(value, fetch, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


async def output(session: Session, name: str, task: str, keys: Sequence[str], target: Path | None) -> None:
    found = await find_run(session, name)
    if found.is_stored:
        click.echo(f"note: {note_on(found)}", err=True)
    status = PipelineRunStatus.model_validate(found.run.get("status", {}))
    at, fetch = (
        await entry_at(found.session, status, path_of(status, task)),
        fetcher(session, found.run["metadata"]["uid"]),
    )
    if (value := await output_of(found.session, at)) is None and at.entry.phase is not Phase.SUCCEEDED:
        raise Refusal(f"{at.path} is {at.entry.phase}, and has no output")
    value = await _chosen(value, keys, fetch)
    if target is None:
        await _print(value, fetch)
        return
    with _once_whole(target) as partial:
        await _write(value, fetch, partial)
