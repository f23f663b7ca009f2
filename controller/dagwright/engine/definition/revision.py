"""A definition with its files and variables, as the data of the ConfigMap that pins them."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dagwright.api import limits
from dagwright.api.fields import Json, compact_json
from dagwright.api.names import REVISION_KEY, digest
from dagwright.api.problems import Invalid, Problem
from dagwright.engine.definition.compile import Definition, define


@dataclass(frozen=True)
class Revision:
    name: str
    definition: Definition
    variables: Mapping[str, str]


def file_keys(paths: Iterable[str]) -> dict[str, str]:
    """A ConfigMap's keys cannot be paths."""
    return {path: f"file-{index}" for index, path in enumerate(sorted(paths))}


def revision_data(spec: Json, variables: Mapping[str, str], more_files: Mapping[str, str]) -> dict[str, str]:
    files = {**more_files, **(spec.get("files") or {})}
    keys = file_keys(files)
    manifest = {"format": 1, "spec": spec | {"files": keys}, "vars": variables}
    data = {REVISION_KEY: compact_json(manifest)} | {key: files[path] for path, key in keys.items()}
    if sum(len(text.encode()) for text in data.values()) > limits.REVISION_BYTES:
        message = f"the definition with varsFrom and filesFrom comes to more than {limits.REVISION_BYTES // 1024} KiB"
        raise Invalid([Problem(("spec",), message)])
    return data


def revision_name(data: Mapping[str, str]) -> str:
    return f"dagwright-{digest(json.dumps(data, sort_keys=True), length=32)}"


def read_revision(data: Mapping[str, str]) -> Revision:
    manifest = json.loads(data[REVISION_KEY])
    files = {path: data[key] for path, key in manifest["spec"]["files"].items()}
    return Revision(revision_name(data), define(manifest["spec"] | {"files": files}), manifest["vars"])
