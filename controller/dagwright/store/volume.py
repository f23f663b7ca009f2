"""Keeps objects as files.

obstore can do so too, but it never syncs a file to the disk, leaves its temporary files among the others after a kill,
and does not tell a full disk from any other error. Here a file is written in `incoming`, synced, and then renamed.
"""

import asyncio
import contextlib
import errno
import itertools
import os
import stat
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, ParamSpec, TypeVar

from dagwright.store.backend import PIECE_BYTES, Clash, Found, Full, Unavailable

P = ParamSpec("P")
T = TypeVar("T")

_INCOMING = "incoming"
_BLOCK_BYTES = 4096
_WRITE_BACK_BYTES = 16 * 1024 * 1024
_MISSING = FileNotFoundError, NotADirectoryError


@dataclass(frozen=True)
class Amount:
    """A volume is full when it runs out of either."""

    bytes: int = 0
    inodes: int = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.bytes + other.bytes, self.inodes + other.inodes)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.bytes - other.bytes, self.inodes - other.inodes)

    def __mul__(self, share: float) -> "Amount":
        return Amount(int(self.bytes * share), int(self.inodes * share))

    def covers(self, other: "Amount") -> bool:
        return self.bytes >= other.bytes and self.inodes >= other.inodes

    def at_most(self, other: "Amount") -> "Amount":
        return Amount(min(self.bytes, other.bytes), min(self.inodes, other.inodes))


def _amount(status: os.stat_result) -> Amount:
    # Some file systems count a file's blocks only a while after it is written.
    is_folder = stat.S_ISDIR(status.st_mode)
    return Amount(status.st_blocks * 512 if is_folder else -(-status.st_size // _BLOCK_BYTES) * _BLOCK_BYTES, 1)


def _is_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode)


def _found(path: str, status: os.stat_result) -> Found:
    return Found(path, status.st_size, status.st_mtime, f"{status.st_mtime_ns}-{status.st_size}")


def _status(file: str) -> os.stat_result | None:
    try:
        return os.lstat(file)
    except _MISSING:
        return None


def _tree(file: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yields a file, or all in a folder and then the folder itself."""
    if status := _status(file):
        if stat.S_ISDIR(status.st_mode):
            with contextlib.suppress(*_MISSING), os.scandir(file) as entries:
                for entry in entries:
                    yield from _tree(entry.path)
        yield file, status


def _remove_tree(top: str) -> Amount:
    freed = Amount()
    for file, status in _tree(top):
        with contextlib.suppress(FileNotFoundError):
            (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(file)
            freed += _amount(status)
    return freed


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder, and have no need to.
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)


def _append(file: BinaryIO, pieces: list[bytes]) -> None:
    before = file.tell() // _WRITE_BACK_BYTES
    file.writelines(pieces)
    if file.tell() // _WRITE_BACK_BYTES > before and hasattr(os, "posix_fadvise"):
        # This has Linux start writing those pages, so the sync at the end has little left to wait for.
        os.posix_fadvise(file.fileno(), before * _WRITE_BACK_BYTES, _WRITE_BACK_BYTES, os.POSIX_FADV_DONTNEED)


def _discard(file: BinaryIO) -> None:
    with contextlib.suppress(OSError):
        file.close()
    with contextlib.suppress(OSError):
        os.unlink(file.name)


async def _in_thread(work: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
    try:
        return await asyncio.to_thread(work, *args, **options)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Full("the store's volume is full") from None
        raise Unavailable(f"the store's volume has failed: {error.strerror}") from None


class Volume:
    def __init__(self, root: str) -> None:
        self._root = root.rstrip("/")
        # This is told by how much each write or removal has changed what is used, with its path.
        self.on_change: Callable[[str, Amount], None] = lambda path, amount: None

    def _file(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _temporary(self) -> str:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._file(_INCOMING))
        return self._file(f"{_INCOMING}/{uuid.uuid4().hex}")

    async def recover(self) -> None:
        """Removes what a kill has left half written or half removed."""

        def clear() -> None:
            incoming = os.path.dirname(self._temporary())
            for name in os.listdir(incoming):
                _remove_tree(f"{incoming}/{name}")
            if not os.access(incoming, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

        await _in_thread(clear)

    def upload_memory(self, size: int) -> int:
        return min(size, 3 * PIECE_BYTES)

    async def head(self, path: str) -> Found | None:
        status = await _in_thread(_status, self._file(path))
        return _found(path, status) if status and _is_file(status) else None

    def _open(self, path: str, offset: int, version: str | None) -> tuple[BinaryIO, bytes] | None:
        """Returns the first piece too, which for most objects is all."""
        with contextlib.suppress(*_MISSING, IsADirectoryError), contextlib.ExitStack() as stack:
            file = stack.enter_context(open(self._file(path), "rb"))
            if version is None or _found(path, os.fstat(file.fileno())).version == version:
                file.seek(offset)
                piece = file.read(PIECE_BYTES)
                stack.pop_all()
                return file, piece
        return None

    async def stream(self, path: str, offset: int, version: str | None) -> AsyncGenerator[memoryview]:
        if not (opened := await _in_thread(self._open, path, offset, version)):
            raise FileNotFoundError(path)
        file, piece = opened
        with file:
            while piece:
                yield memoryview(piece)
                piece = await _in_thread(file.read, PIECE_BYTES) if len(piece) == PIECE_BYTES else b""

    def _make_folders(self, folder: str, made: list[tuple[str, Amount]]) -> None:
        if folder != self._root and not os.path.isdir(folder):
            self._make_folders(os.path.dirname(folder), made)
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder)
                made.append((folder, _amount(os.lstat(folder))))

    def _place(self, source: str, target: str) -> Amount:
        """Renames a file or a folder, and returns what the folders take that it had to make."""
        made: list[tuple[str, Amount]] = []
        while True:
            try:
                self._make_folders(os.path.dirname(target), made)
                os.rename(source, target)
                break
            except FileNotFoundError:
                # A removal has taken an empty folder from under us, unless it is the source that is gone.
                os.lstat(source)
            except (NotADirectoryError, IsADirectoryError):
                raise Clash("a key cannot be both an object and a folder") from None
        for each in (target, *(folder for folder, _ in made)):
            with contextlib.suppress(FileNotFoundError):
                _sync_folder(os.path.dirname(each))
        return sum((amount for _, amount in made), Amount())

    def _new_file(self) -> BinaryIO:
        return open(self._temporary(), "xb")

    def _commit(self, file: BinaryIO, rest: list[bytes], path: str) -> Amount:
        try:
            file.writelines(rest)
            file.flush()
            if file.tell():
                os.fsync(file.fileno())
            written, replaced = _amount(os.fstat(file.fileno())), _status(self._file(path))
            file.close()
            return written + self._place(file.name, self._file(path)) - (_amount(replaced) if replaced else Amount())
        except BaseException:
            _discard(file)
            raise

    async def write(self, path: str, content: bytes) -> None:
        self.on_change(path, await _in_thread(lambda: self._commit(self._new_file(), [content], path)))

    async def upload(self, path: str, pieces: AsyncIterable[bytes], size: int) -> None:
        file, held = await _in_thread(self._new_file), list[bytes]()
        # One batch of pieces is written while the next arrives.
        writing: asyncio.Task[None] | None = None
        try:
            async for piece in pieces:
                held.append(piece)
                if sum(map(len, held)) >= PIECE_BYTES:
                    if writing:
                        await writing
                    writing, held = asyncio.create_task(_in_thread(_append, file, held)), []
            if writing:
                await writing
        except BaseException:
            await asyncio.gather(*filter(None, [writing]), return_exceptions=True)
            await asyncio.to_thread(_discard, file)
            raise
        self.on_change(path, await _in_thread(self._commit, file, held, path))

    def _remove_empty_folders(self, path: str) -> Amount:
        freed = Amount()
        with contextlib.suppress(OSError):
            while path := os.path.dirname(path):
                status = os.lstat(self._file(path))
                os.rmdir(self._file(path))
                freed += _amount(status)
        return freed

    async def delete(self, path: str) -> None:
        def remove() -> Amount:
            status = _status(file := self._file(path))
            return _remove_tree(file) + self._remove_empty_folders(path) if status and _is_file(status) else Amount()

        self.on_change(path, Amount() - await _in_thread(remove))

    async def delete_folder(self, path: str) -> None:
        def remove() -> Amount:
            # Out of sight first, so that neither a reader nor a kill meets half of it. A full disk may not allow that.
            folder = self._file(path)
            with contextlib.suppress(OSError):
                os.rename(folder, hidden := self._temporary())
                folder = hidden
            return _remove_tree(folder) + self._remove_empty_folders(path)

        self.on_change(path, Amount() - await _in_thread(remove))

    def _merge(self, source: str, target: str) -> None:
        if not os.path.lexists(target):
            self._place(source, target)
        elif os.path.isdir(source) and os.path.isdir(target):
            with os.scandir(source) as entries:
                for entry in entries:
                    self._merge(entry.path, f"{target}/{entry.name}")
            os.rmdir(source)
        else:
            _remove_tree(source)

    async def move_folder(self, path: str, target: str) -> None:
        """It does not tell `on_change`, as it moves whole folders unseen."""
        if await _in_thread(_status, self._file(path)):
            await _in_thread(self._merge, self._file(path), self._file(target))

    async def names(self, path: str) -> list[str]:
        def listed() -> list[str]:
            try:
                return os.listdir(self._file(path))
            except _MISSING:
                return []

        return await _in_thread(listed)

    async def walk(self, path: str) -> AsyncGenerator[Found]:
        start = len(self._file(""))
        files = (_found(file[start:], status) for file, status in _tree(self._file(path)) if _is_file(status))
        while batch := await _in_thread(lambda: list(itertools.islice(files, 500))):
            for found in batch:
                yield found

    async def measure(self, paths: Iterable[str]) -> Amount:
        """Returns what those files and folders take, with all that is in them."""
        amounts = (_amount(status) for path in paths for _, status in _tree(self._file(path)))
        return await _in_thread(lambda: sum(amounts, Amount()))

    async def size_and_free(self) -> tuple[Amount, Amount]:
        told = await _in_thread(os.statvfs, self._root)
        # A file system that makes inodes as it needs them tells of none.
        inodes, free_inodes = (told.f_files, told.f_favail) if told.f_files else (1 << 48, 1 << 48)
        return Amount(told.f_blocks * told.f_frsize, inodes), Amount(told.f_bavail * told.f_frsize, free_inodes)
