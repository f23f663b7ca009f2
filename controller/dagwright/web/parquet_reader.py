"""This is the process that `first_rows.py` starts. Its argument is the size of a Parquet file."""

import io
import json
import resource
import sys

from arro3.core import Array
from arro3.io import read_parquet

ROWS = 20
COLUMNS = 100
_CELL_CHARACTERS = 200
_MEMORY = 400 * 2**20
_BLOCK = 2**18


class _Remote(io.RawIOBase):
    """A file whose bytes come from the parent process."""

    def __init__(self, size: int) -> None:
        self._size, self._at, self._start, self._block = size, 0, 0, b""

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        size = max(0, min(self._size - self._at, size if size >= 0 else self._size))
        if size and not self._start <= self._at <= self._start + len(self._block) - size:
            self._start = max(0, min(self._at, self._size - _BLOCK))
            length = min(self._size, max(self._at + size, self._start + _BLOCK)) - self._start
            print(json.dumps([self._start, length]), flush=True)
            self._block = sys.stdin.buffer.read(length)
        self._at += size
        return self._block[self._at - size - self._start : self._at - self._start]


def _cells(column: Array) -> list[str | None]:
    try:
        values = column.to_pylist()
    except Exception:
        return ["(not shown)"] * len(column)
    texts = (None if value is None else str(value) for value in values)
    return [text and text[:_CELL_CHARACTERS] + "…" * (len(text) > _CELL_CHARACTERS) for text in texts]


def main(size: int) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    batches = read_parquet(_Remote(size), batch_size=ROWS)  # type: ignore[arg-type]
    names, first = batches.schema.names, next(iter(batches), None)
    columns = [] if first is None else [_cells(each) for each in first.columns[:COLUMNS]]
    shown = [name[:_CELL_CHARACTERS] for name in names[:COLUMNS]]
    print(json.dumps({"columns": shown, "rows": [*zip(*columns, strict=True)], "left_out": len(names) - len(shown)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
