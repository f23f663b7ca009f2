"""Packs a folder into a tar archive, and unpacks one as it arrives.

The reader is our own. `tarfile` takes several times as long for many small files, and in Python 3.9 it writes
wherever an archive tells it to.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO

from dagwright.runner.protocol import Fail, TaskError

_BLOCK = 512
_PIECE_BYTES = 1 << 20
_LONGEST_NAME = 1 << 16
_FILE, _LINK, _FOLDER, _LONG_NAME, _LONG_TARGET = b"0", b"2", b"5", b"L", b"K"


def contents(folder: str, leave_out: Callable[[str], bool] = lambda _: False) -> Iterator[tuple[str, os.stat_result]]:
    """Yields the relative name and the status of all that is in a folder, each folder before its contents.

    It follows no link. What `leave_out` accepts by its relative name is left out with all that is in it.
    """
    waiting = sorted(os.listdir(folder), reverse=True)
    while waiting:
        if not leave_out(name := waiting.pop()):
            yield name, (status := os.lstat(path := f"{folder}/{name}"))
            if stat.S_ISDIR(status.st_mode):
                waiting += (f"{name}/{each}" for each in sorted(os.listdir(path), reverse=True))


def _copy(path: str, size: int, archive: BinaryIO) -> None:
    with open(path, "rb", buffering=0) as file:
        left = size
        while piece := file.read(min(left + 1, _PIECE_BYTES)):
            if (left := left - len(piece)) < 0:
                break
            archive.write(piece)
    if left:
        raise TaskError(f"{path} changed while it was being packed")
    archive.write(bytes(-size % _BLOCK))


def pack(folder: str, archive: BinaryIO, leave_out: Callable[[str], bool] = lambda _: False) -> None:
    """Writes what is in the folder as a GNU tar archive, with modes, times and symbolic links, and with no owners.

    Hard links become separate files. Raises TaskError or OSError.
    """
    import tarfile

    for name, status in contents(folder, leave_out):
        member = tarfile.TarInfo(name)
        member.mode, member.mtime = status.st_mode & 0o777, max(0, int(status.st_mtime))
        if stat.S_ISREG(status.st_mode):
            member.size = status.st_size
        elif stat.S_ISDIR(status.st_mode):
            member.type = _FOLDER
        elif stat.S_ISLNK(status.st_mode):
            member.type, member.linkname = _LINK, os.readlink(f"{folder}/{name}")
        else:
            raise Fail(f"{name!r} in {folder} is a socket, a pipe or a device, which cannot be packed")
        archive.write(member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape"))
        if member.isreg():
            _copy(f"{folder}/{name}", member.size, archive)
    archive.write(bytes(2 * _BLOCK))


def _damaged(cause: str) -> TaskError:
    return TaskError(f"the archive of a folder is damaged: {cause}")


def _number(field: bytes) -> int:
    try:
        number = int.from_bytes(field[1:], "big") if field[0] == 0x80 else int(field.rstrip(b" \0"), 8)
    except ValueError:
        number = -1
    if not 0 <= number < 2**62:
        raise _damaged("a header has no number where one belongs")
    return number


class Unpacker:
    """Unpacks into an empty folder what `pack` wrote. It is written to like a file, within a `with` block.

    It creates things only in folders that it has made itself, and never over what exists, so no name and no link leads
    it outside. A link itself may point anywhere. Raises TaskError or OSError.
    """

    def __init__(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        self._root = os.fsencode(folder) + b"/"
        # These are the mode and the time of each folder, which are set last.
        self._folders: dict[bytes, tuple[int, int]] = {}
        self._data, self._is_whole = memoryview(b""), False
        self._steps = self._members()

    def __enter__(self) -> Unpacker:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._steps.close()
        if failure is None and not self._is_whole:
            raise _damaged("it is cut short")

    def write(self, data: bytes) -> int:
        self._data = memoryview(data)
        next(self._steps, None)
        return len(data)

    def _take(self, most: int) -> memoryview:
        taken, self._data = self._data[:most], self._data[most:]
        return taken

    def _read(self, size: int) -> Generator[None, None, bytes]:
        """Like each generator here, it yields whenever it needs more data."""
        found = bytes(self._take(size))
        while len(found) < size:
            yield
            found += self._take(size - len(found))
        return found

    def _file(self, path: bytes, size: int, mode: int, time: int) -> Generator[None, None, None]:
        file, left = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), size
        try:
            while left:
                if not self._data:
                    yield
                left -= len(self._take(os.write(file, self._data[:left])))
            os.fchmod(file, mode)
            os.utime(file, (time, time))
        finally:
            os.close(file)
        yield from self._read(-size % _BLOCK)

    def _members(self) -> Generator[None, None, None]:
        long: dict[bytes, bytes] = {}
        while (header := (yield from self._read(_BLOCK)))[0]:
            kind, size = header[156:157], _number(header[124:136])
            if kind in (_LONG_NAME, _LONG_TARGET) and size <= _LONGEST_NAME:
                long[kind] = yield from self._read(size + -size % _BLOCK)
                continue
            name = long.pop(_LONG_NAME, header[:100]).partition(b"\0")[0].removesuffix(b"/")
            target = long.pop(_LONG_TARGET, header[157:257]).partition(b"\0")[0]
            parent, slash, last = name.rpartition(b"/")
            if last in (b"", b".", b"..") or (slash and parent not in self._folders):
                raise _damaged(f"{os.fsdecode(name)!r:.200} is in none of its folders")
            mode, time = _number(header[100:108]) & 0o777, _number(header[136:148])
            if kind == _FILE:
                yield from self._file(self._root + name, size, mode, time)
            elif kind == _FOLDER:
                os.mkdir(self._root + name, 0o700)
                self._folders[name] = mode, time
            elif kind == _LINK:
                os.symlink(target, self._root + name)
            else:
                raise _damaged(f"{os.fsdecode(name)!r:.200} is no file, folder or symbolic link")
        for name, (mode, time) in reversed(self._folders.items()):
            os.utime(self._root + name, (time, time))
            os.chmod(self._root + name, mode)
        self._is_whole = True
