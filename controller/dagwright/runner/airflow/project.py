"""Unpacks an imported project from its ConfigMaps into the task's folder."""

from __future__ import annotations

import base64
import json
import os
import re
import zlib
from collections.abc import Callable, Mapping, Sequence

from dagwright.runner.airflow.names import PLACEHOLDER, SECRETS
from dagwright.runner.airflow.namespace import namespace
from dagwright.runner.masking import note_secrets
from dagwright.runner.protocol import Fail, TaskError
from dagwright.runner.work import write_files

# A small project has a key for each file, and this key maps those to their paths.
PATHS = "paths.json"
# A large one is a map of paths to texts, as JSON that is compressed and cut into pieces under this key.
PIECE = "piece"


def files_in(config_maps: Sequence[Mapping[str, str]]) -> dict[str, str]:
    if PATHS in config_maps[0]:
        return {path: config_maps[0][key] for key, path in json.loads(config_maps[0][PATHS]).items()}
    return dict(json.loads(zlib.decompress(base64.b64decode("".join(each[PIECE] for each in config_maps)))))


def _with_secrets(files: Mapping[str, str], fetch: Callable[[], Mapping[str, str]]) -> dict[str, str]:
    """Returns the files that have placeholders, with their secrets put back."""
    marked = {path: text for path, text in files.items() if PLACEHOLDER[:10] in text}
    secrets = fetch() if marked else {}

    def value(found: re.Match[str]) -> str:
        if found[1] not in secrets:
            raise TaskError(f"the Secret {SECRETS} has no key {found[1]}")
        note_secrets({"password": secrets[found[1]]})
        return secrets[found[1]].rstrip("\r\n")

    return {path: re.sub(PLACEHOLDER.format(r"(\w+)"), value, text) for path, text in marked.items()}


def _config_map(name: str) -> Mapping[str, str]:
    if (found := namespace().keys("configmaps", name)) is None:
        raise Fail(f"the ConfigMap {name} with the project's files is missing; apply all that import-airflow printed")
    return found


def unpack(config_maps: Sequence[str]) -> None:
    if config_maps:
        files = files_in([*map(_config_map, config_maps)])
        write_files(".", files | _with_secrets(files, lambda: namespace().keys("secrets", SECRETS) or {}))


def restore_secrets(secrets: Mapping[str, str]) -> None:
    """Puts the secrets back into the files that came in the Pipeline itself."""
    files = {}
    for path in (os.path.join(above, name) for above, _, names in os.walk(".") for name in names):
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            files[path] = file.read()
    write_files(".", _with_secrets(files, lambda: secrets))
