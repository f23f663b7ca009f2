"""Puts the parts of an output in the store. The output is reported only once all of them are there."""

from __future__ import annotations

import io
import json
import os
import stat
import sys
import tempfile
from typing import IO, Any

from dagwright.runner.calling import own_import
from dagwright.runner.masking import Secrets
from dagwright.runner.outputs import is_file_name, json_text, written
from dagwright.runner.outputs.checking import Check
from dagwright.runner.outputs.splitting import Split
from dagwright.runner.protocol import OUTPUT_BYTES, Fail, TaskError, encode_output

# With the value, the list of parts must fit in a ConfigMap.
_LISTING_BYTES = OUTPUT_BYTES // 2
# These are the module, the class and the type of part for each table.
_TABLES = (
    ("pandas", "DataFrame", "pandas"),
    ("pandas", "Series", "pandas.Series"),
    ("polars", "DataFrame", "polars"),
    ("polars", "Series", "polars.Series"),
    ("pyarrow", "Table", "arrow"),
)
_REMEDIES = {
    "LazyFrame": "call .collect()",
    "RecordBatch": "use pyarrow.table()",
    "bytearray": "use bytes()",
    "memoryview": "use bytes()",
    "ndarray": "use .tolist(), or put it in a table",
}


class Sent:
    """Stands for a value that is in the store already."""

    def __init__(self, part: dict[str, Any]) -> None:
        self.part = part


def _type_of(value: Any, where: str) -> str:
    """A subclass is refused, as it would come back as its base."""
    for module, name, part_type in (*_TABLES, ("builtins", "bytes", "bytes"), ("pathlib", "PosixPath", "path")):
        if type(value) is getattr(sys.modules.get(module), name, None):
            return part_type
    usual = (
        "call .item()" if type(value).__module__ == "numpy" else "convert it to text, a list, bytes, a Path or a table"
    )
    remedy = _REMEDIES.get(type(value).__name__, usual)
    raise Fail(f"{where} holds a {type(value).__name__}, which JSON cannot; {remedy}")


def _length_of(value: Any) -> int | None:
    """Templates take text for false by what it spells, so the length of such text is kept from them."""
    is_doubtful = isinstance(value, str) and (len(bare := value.strip()) < 6 or not bare.strip("0123456789.+-eE"))
    return None if is_doubtful else len(value)


class Sender:
    def __init__(self, job: dict[str, Any], scratch: str, secrets: Secrets, store: str | None) -> None:
        self._key, self._target = job.get("outputKey"), store
        self._scratch, self._sent = scratch, 0
        self._check = Check(secrets, is_trusted=job["trustOutput"])

    def put(self, file: IO[bytes], part_type: str, **about: Any) -> dict[str, Any]:
        size, number = file.seek(0, os.SEEK_END), self._sent
        own_import("dagwright.runner.store").store_at(self._target).put(f"{self._key}/{number}", file)
        if file.seek(0, os.SEEK_END) != size:
            raise TaskError("a file of the output changed while it was being sent")
        self._sent += 1
        return {"type": part_type, "number": number, "bytes": size, **about}

    def _json(self, value: Any) -> dict[str, Any]:
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            file.writelines(json_text.pieces(value))
            self._check.file(file)
            return self.put(file, "json", length=_length_of(value))

    def list_of(self, items: json_text.GrowingList) -> Sent:
        """Sends a list at once, for a task that must know it is safe before it goes on."""
        with items.finished() as file:
            self._check.file(file)
            return Sent(self.put(file, "json", length=items.length))

    def _check_folder(self, folder: str, where: str) -> None:
        root = os.path.realpath(folder)
        for name, status in own_import("dagwright.runner.folders").contents(root):
            self._check.text(name)
            if stat.S_ISLNK(status.st_mode):
                self._check.text(target := os.readlink(f"{root}/{name}"))
                way = os.path.normpath(os.path.join(os.path.dirname(name), target))
                stays = f"{os.path.realpath(f'{root}/{name}')}/".startswith(f"{root}/")
                if not stays or way.partition("/")[0] in ("", ".."):
                    raise Fail(
                        f"{where} has the link {name!r} to {target!r}, which the next task would not have; "
                        "copy the file, or make the link relative and keep it within the folder"
                    )
            elif stat.S_ISREG(status.st_mode) and self._check:
                with open(f"{root}/{name}", "rb") as file:
                    self._check.file(file)

    def _path(self, path: str, where: str) -> dict[str, Any]:
        name = os.path.basename(os.path.abspath(path))
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise Fail(f"{where} is the path {path!r}, and no file or folder is there; for the path alone, use str()")
        if not is_file_name(name):
            raise Fail(f"{where} is the path {path!r}, whose name cannot be written as text; rename it")
        self._check.text(name)
        if os.path.isfile(path):
            with open(path, "rb") as file:
                self._check.file(file)
                return self.put(file, "file", name=name, mode=os.stat(path).st_mode & 0o777)
        self._check_folder(path, where)
        with tempfile.TemporaryFile(dir=self._scratch) as archive:
            own_import("dagwright.runner.folders").pack(path, archive)
            return self.put(archive, "folder", name=name, mode=os.stat(path).st_mode & 0o777 | 0o700)

    def _other(self, value: Any, where: str) -> dict[str, Any]:
        if isinstance(value, Sent):
            return value.part
        if (part_type := _type_of(value, where)) == "path":
            return self._path(str(value), where)
        if part_type == "bytes":
            self._check.file(content := io.BytesIO(value))
            return self.put(content, part_type, length=len(value))
        with tempfile.NamedTemporaryFile(dir=self._scratch) as file:
            own_import("dagwright.runner.outputs.tables").write(part_type, value, file.name, self._check, where)
            return self.put(file, part_type, length=len(value))

    def _refuse_early(self, split: Split) -> None:
        """Finds what it can before anything is sent."""
        for at, value in split.others.items():
            if not isinstance(value, Sent):
                _type_of(value, f"the output{written(at)}")
        for at, holder in split.holders.items():
            if holder not in (dict, list, tuple):
                raise Fail(f"the output{written(at)} is a {holder.__name__}; use a plain dict, list or tuple")
        if not (self._key and self._target):
            held = next((f"holds a {type(each).__name__}" for each in split.others.values()), None)
            raise TaskError(
                f"the output {held or f'is over {OUTPUT_BYTES // 1024} KiB'}, so it needs the store, and this task has "
                "none: it is a callback, or the store is turned off or had never started"
            )
        self._check.text(encode_output(split.value))

    def text_of(self, output: Any) -> tuple[str, bool]:
        """Sends what must be sent. Returns the output's text, and whether that has parts. Raises TaskError."""
        split = Split(output)
        if not (split.others or split.large):
            return encode_output(output), False
        self._refuse_early(split)
        try:
            parts = [{"at": at, **self._json(value)} for at, value in split.large.items()]
            parts += ({"at": at, **self._other(v, f"the output{written(at)}")} for at, v in split.others.items())
        except OSError as error:
            raise TaskError(f"the output cannot be read, or written to the pod's disk: {error}") from None
        parts += ({"at": at, "type": "tuple"} for at, holder in split.holders.items() if holder is tuple)
        if len(listing := json.dumps(parts, separators=(",", ":"))) > _LISTING_BYTES:
            raise Fail("the keys under which the output has its tables and files are too long")
        return f'{{"value":{encode_output(split.value)},"parts":{listing}}}', True
