"""Passes outputs through the store. A task that has no such output or input loads none of this.

Such an output travels as `{"value": ..., "parts": [...]}`. The value is JSON with null in place of each part. Each
part says where it belongs (`at`), and is one object in the store. No data is ever read as a reference, as the parts
are listed apart from it.
"""

from __future__ import annotations

from typing import Any

MOST_PARTS = 1000
# These are the types of parts, each with what it is in words.
PART_TYPES = {
    "json": "large JSON",
    "bytes": "bytes",
    "file": "a file",
    "folder": "a folder",
    "pandas": "a pandas DataFrame",
    "pandas.Series": "a pandas Series",
    "polars": "a polars DataFrame",
    "polars.Series": "a polars Series",
    "arrow": "an Arrow table",
}
PATHS = ("file", "folder")


def part_key(outputs_key: str, pod: str, number: int) -> str:
    """Takes the key below which the outputs of the run lie."""
    return f"{outputs_key}/{pod}/{number}"


def input_path(folder: str, pod: str, number: int, name: str) -> str:
    """Returns where a reader has a file or a folder."""
    return f"{folder}/{pod}-{number}/{name}"


def place_of(root: list[Any], at: list[Any]) -> tuple[Any, Any]:
    """Returns the list or map that holds what is at this path, and its key there. `root` holds the whole value."""
    holder, key = root, 0
    for step in at:
        holder, key = holder[key], step
    return holder, key


def written(at: Any) -> str:
    """Writes a path as Python would, such as `['rows'][0]`."""
    return "".join(f"[{step!r:.80}]" for step in at)


def is_file_name(name: str) -> bool:
    """Any kind of space is allowed, as macOS puts a narrow one in the names of its screenshots."""
    shown = "".join(each for each in name if not each.isspace() or each < "\xa0")
    return shown.isprintable() and name not in ("", ".", "..") and "/" not in name
