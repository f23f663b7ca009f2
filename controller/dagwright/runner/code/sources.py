"""Tells whether a commit has the files that a Python pipeline's graph was built from."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path


def source_hash(file: Path) -> str:
    """Returns the same whichever line ends Git has given the file."""
    return sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def first_changed(folder: Path, built_from: Mapping[str, str]) -> str | None:
    found = ((name, folder / name, known) for name, known in built_from.items())
    return next((name for name, file, known in found if not file.is_file() or source_hash(file) != known), None)
