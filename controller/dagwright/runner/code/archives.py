"""Moves whole folders to and from the store."""

from __future__ import annotations

import os
import stat
from hashlib import sha256
from typing import BinaryIO, Union, cast

from dagwright.runner import folders
from dagwright.runner.code.platform import architecture
from dagwright.runner.protocol import STORE_VARIABLE, Lacking
from dagwright.runner.store import Folder, Missing, Server, store_at

Store = Union[Folder, Server]


def own_store() -> Store:
    return store_at(os.environ[STORE_VARIABLE])


def put(store: Store, key: str, folder: str) -> int:
    """Returns the size of the archive."""
    with open(f"{folder}.tar", "w+b") as archive:
        os.remove(archive.name)
        folders.pack(folder, archive)
        size = archive.tell()
        store.put(key, archive)
    return size


def get(store: Store, key: str, folder: str, what: str) -> None:
    """Unpacks the code or an environment into an empty folder. Raises Lacking if the store does not have it."""
    try:
        with folders.Unpacker(folder) as unpacker:
            store.get(key, cast(BinaryIO, unpacker))
    except Missing:
        raise Lacking(what, architecture()) from None


def digest_of(folder: str) -> str:
    """Hashes the names and the contents of a folder's files, and which of them can be run."""
    whole = sha256()
    for name, status in folders.contents(folder):
        if not stat.S_ISDIR(status.st_mode):
            whole.update(os.fsencode(f"{name}\0{status.st_mode & stat.S_IXUSR}\0{status.st_size}\0"))
            with open(f"{folder}/{name}", "rb") as file:
                while piece := file.read(1 << 20):
                    whole.update(piece)
    return whole.hexdigest()
