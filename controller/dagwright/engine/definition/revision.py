"""Writes and reads the ConfigMap that pins a definition with its files and variables."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from dagwright.api import limits
from dagwright.api.fields import Json, compact_json
from dagwright.api.names import REVISION_KEY, digest
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import Invalid, Problem, parse
from dagwright.engine.definition.compile import Definition, define_pinned


@dataclass(frozen=True, eq=False)
class Revision:
    name: str
    definition: Definition
    variables: Mapping[str, str]
    # This is the ConfigMap's data, from which it is written again if it is deleted.
    data: Mapping[str, str] = field(default_factory=dict)


def file_keys(paths: Iterable[str]) -> dict[str, str]:
    """Gives each file a key, as a ConfigMap's keys cannot be paths."""
    return {path: f"file-{index}" for index, path in enumerate(sorted(paths))}


def revision_data(spec: Json, variables: Mapping[str, str], more_files: Mapping[str, str]) -> dict[str, str]:
    files = {**more_files, **(spec.get("files") or {})}
    # The rest of the spec has been checked, but not the names of the files from ConfigMaps.
    parse(PipelineSpec, {"files": files})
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
    """Raises Invalid."""
    manifest = json.loads(data[REVISION_KEY])
    files = {path: data[key] for path, key in manifest["spec"]["files"].items()}
    return Revision(revision_name(data), define_pinned(manifest["spec"] | {"files": files}), manifest["vars"], data)
