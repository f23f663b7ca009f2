"""Gets a task's inputs from the store, and puts each in its place in the job."""

from __future__ import annotations

import contextlib
import io
import json
import os
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

from dagwright.runner.calling import own_import
from dagwright.runner.folders import Unpacker
from dagwright.runner.outputs import PATHS, input_path, part_key, place_of, written
from dagwright.runner.protocol import STORE_VARIABLE, Fail, TaskError
from dagwright.runner.store import Missing, store_at


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


# Besides parts, these can be listed. Each is made from the list that is in its place.
_MADE: dict[str, Any] = {
    "tuple": tuple,
    "text": lambda pieces: "".join(each if isinstance(each, str) else _as_json(each) for each in pieces),
    "tojson": lambda pieces: _as_json(pieces[0]),
}


def narrowed(value: Any, keys: list[Any], what: str) -> Any:
    """Takes one key after another from JSON, as a template does."""
    for count, key in enumerate(keys, 1):
        is_item = isinstance(value, (list, str)) and isinstance(key, int) and -len(value) <= key < len(value)
        if not (is_item or (isinstance(value, dict) and key in value)):
            raise Fail(f"{what} has no {written(keys[:count])}")
        value = value[key]
    return value


class _Counted:
    def __init__(self, target: Any) -> None:
        self._target, self.count = target, 0

    def write(self, piece: bytes) -> int:
        self._target.write(piece)
        self.count += len(piece)
        return len(piece)


class Inputs:
    """Its methods raise TaskError."""

    def __init__(self, job: dict[str, Any], scratch: str) -> None:
        self._job, self._inputs, self._scratch = job, job["inputs"], scratch
        self._store: Any = store_at(os.environ[STORE_VARIABLE])
        self._parsed: dict[tuple[str, int], Any] = {}

    def _get(self, part: dict[str, Any], target: Any) -> None:
        key, what = part_key(self._inputs["key"], part["pod"], part["number"]), f"the output of {part['task']}"
        remedy = f"clear {part['task']} and what is downstream of it to make it again"
        try:
            self._store.get(key, counted := _Counted(target))
        except Missing:
            raise Fail(f"{what} is no longer in the store; {remedy}") from None
        except TaskError as error:
            raise TaskError(f"{what} cannot be fetched: {error}") from None
        if counted.count != part["bytes"]:
            raise Fail(f"{what} has {counted.count:,} bytes in the store, and had {part['bytes']:,}; {remedy}")

    def _path(self, part: dict[str, Any]) -> str:
        path = input_path(f"{self._scratch}/inputs", part["pod"], part["number"], part["name"])
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path))
            with Unpacker(path) if part["type"] == "folder" else open(path, "wb") as target:
                self._get(part, target)
            if "mode" in part:
                os.chmod(path, part["mode"])
        return path

    def _bytes(self, part: dict[str, Any]) -> bytes:
        self._get(part, content := io.BytesIO())
        return content.getvalue()

    def _loaded(self, part: dict[str, Any]) -> Any:
        if part["type"] in PATHS:
            return pathlib.Path(self._path(part))
        if part["type"] == "bytes":
            return self._bytes(part)
        if "within" in part:
            if (whole := (part["pod"], part["number"])) not in self._parsed:
                self._parsed[whole] = json.loads(self._bytes(part))
            # Each use gets a copy, which the task may change.
            what = f"the large JSON in the output of {part['task']}"
            return json.loads(json.dumps(narrowed(self._parsed[whole], part["within"], what)))
        if part["type"] == "json":
            return json.loads(self._bytes(part))
        tables, what = own_import("dagwright.runner.outputs.tables"), f"the output of {part['task']}"
        tables.require(part["type"], what)
        with tempfile.NamedTemporaryFile(dir=self._scratch) as file:
            self._get(part, file)
            file.flush()
            return tables.read(part["type"], file.name, what)

    def _fill(self, field: dict[str, Any]) -> None:
        root = [field["value"]]
        for part in field["parts"]:
            holder, key = place_of(root, part["at"])
            holder[key] = _MADE[part["type"]](holder[key]) if part["type"] in _MADE else self._loaded(part)
        holder, key = place_of([self._job], field["at"])
        holder[key] = root[0]
        if field["at"][0] == "variables":
            # The pod has the variable with its template.
            os.environ.pop(key, None)
            if "\0" in root[0]:
                raise Fail(f"env[{key}] holds a NUL character, which no program can be given")

    @contextlib.contextmanager
    def _fetching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TaskError(f"the task's inputs cannot be written to the pod's disk: {error}") from None
        self._parsed.clear()

    def fetch_files_and_variables(self) -> None:
        with self._fetching():
            for part in self._inputs["files"]:
                self._path(part)
            if self._inputs["files"]:
                # The controller has put these paths in the task's text, without knowing the pod's TMPDIR.
                os.symlink(f"{self._scratch}/inputs", self._inputs["folder"])
            for field in self._inputs["fields"]:
                if field["at"][0] == "variables":
                    self._fill(field)

    def fetch_arguments(self) -> None:
        """This comes once the task's module is loaded, which may first set up a library such as polars."""
        with self._fetching():
            for field in self._inputs.pop("fields"):
                if field["at"][0] != "variables":
                    self._fill(field)
