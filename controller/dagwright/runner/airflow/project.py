"""Unpacks an imported project from its ConfigMaps into the task's folder."""

from __future__ import annotations

import base64
import json
import os
import re
import zlib
from collections.abc import Callable, Mapping, Sequence

from dagwright.runner.airflow.names import PLACEHOLDER, SECRETS, SOURCE_SECRETS
from dagwright.runner.airflow.namespace import namespace
from dagwright.runner.masking import note_secrets
from dagwright.runner.protocol import Fail
from dagwright.runner.work import write_files

# A small project has a key for each file, and this key maps those to their paths.
PATHS = "paths.json"
# A large one is a map of paths to texts, as JSON that is compressed and cut into pieces under this key.
PIECE = "piece"
_PLACEHOLDER = re.compile(PLACEHOLDER.format(r"(\w+)"))


def files_in(config_maps: Sequence[Mapping[str, str]]) -> dict[str, str]:
    if PATHS in config_maps[0]:
        return {path: config_maps[0][key] for key, path in json.loads(config_maps[0][PATHS]).items()}
    return dict(json.loads(zlib.decompress(base64.b64decode("".join(each[PIECE] for each in config_maps)))))


def _write(files: Mapping[str, str], fetch: Callable[[], Mapping[str, str]]) -> None:
    """Writes the files with their secrets put back. One whose secret is missing fails only the tasks that use it."""
    marked = {path: _PLACEHOLDER.findall(text) for path, text in files.items() if PLACEHOLDER[:10] in text}
    secrets, files = fetch() if marked else {}, dict(files)
    for path, keys in marked.items():
        if missing := [key for key in keys if key not in secrets]:
            trouble = f"{path} needs the key {missing[0]} of the Secret {SOURCE_SECRETS} or {SECRETS}"
            files[path] = f"raise RuntimeError({trouble!r})"
            if not path.endswith(".py"):
                print(f"note: {trouble}, and cannot be opened")
                # A link to nowhere still shows in its folder, so no task can overlook it.
                write_files(".", {path: files.pop(path)})
                os.remove(path)
                os.symlink(missing[0], path)
        else:
            note_secrets({f"{key} password": secrets[key] for key in keys})
            files[path] = _PLACEHOLDER.sub(lambda found: secrets[found[1]].rstrip("\r\n"), files[path])
    write_files(".", files)


def _secrets() -> dict[str, str]:
    return (namespace().keys("secrets", SECRETS) or {}) | (namespace().keys("secrets", SOURCE_SECRETS) or {})


def _config_map(name: str) -> Mapping[str, str]:
    if (found := namespace().keys("configmaps", name)) is None:
        raise Fail(f"the ConfigMap {name} with the project's files is missing; apply all that import-airflow printed")
    return found


def unpack(config_maps: Sequence[str]) -> None:
    if config_maps:
        _write(files_in([*map(_config_map, config_maps)]), _secrets)


def restore_secrets(secrets: Mapping[str, str]) -> None:
    """Puts the secrets back into the files that came in the Pipeline itself."""
    files = {}
    for path in (os.path.join(above, name) for above, _, names in os.walk(".") for name in names):
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            files[path] = file.read()
    _write({path: text for path, text in files.items() if PLACEHOLDER[:10] in text}, lambda: secrets)
