"""Writes and reads the ConfigMap that pins a definition with its files and variables."""

import json
import sys
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from weakref import finalize

from dagwright.api import limits
from dagwright.api.fields import Json, compact_json
from dagwright.api.names import REVISION_KEY, digest
from dagwright.api.pipeline import PipelineSpec
from dagwright.api.problems import Invalid, Problem, parse
from dagwright.api.schedule import History
from dagwright.engine import effort
from dagwright.engine.definition.compile import Definition, define_pinned
from dagwright.engine.definition.graph import take_apart

_BYTES_PER_STEP = 60


@dataclass(frozen=True, eq=False)
class Revision:
    name: str
    definition: Definition
    variables: Mapping[str, str]
    # This is the ConfigMap's data, from which it is written again if it is deleted.
    data: Mapping[str, str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """Estimates the bytes of memory that it takes."""
        as_text = 3 * sum(map(sys.getsizeof, self.data.values()))
        return as_text + 150 * len(self.variables) + _BYTES_PER_STEP * self.definition.steps


def file_keys(paths: Iterable[str]) -> dict[str, str]:
    """Gives each file a key, as a ConfigMap's keys cannot be paths."""
    return {path: f"file-{index}" for index, path in enumerate(sorted(paths))}


def revision_data(spec: Json, variables: Mapping[str, str], more_files: Mapping[str, str]) -> dict[str, str]:
    files = {**more_files, **(spec.get("files") or {})}
    effort.spend(sum(5 + path.count("/") for path in files) + len(variables))
    effort.spend(sum(map(len, (*files.values(), *variables.values()))) // 100)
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


def history_in(data: Mapping[str, str]) -> History:
    """Returns the `history` of a pinned definition without compiling that, or the default if it cannot be read."""
    try:
        return History.model_validate(json.loads(data[REVISION_KEY])["spec"]["history"])
    except (KeyError, TypeError, ValueError):
        return History()


def read_revision(data: Mapping[str, str], compiled: MutableMapping[str, Definition] | None = None) -> Revision:
    """Revisions that differ only in their variables share one definition, through `compiled`. Raises Invalid."""
    effort.spend(len(data[REVISION_KEY]) // 30 + sum(map(len, data.values())) // 100)
    manifest = json.loads(data[REVISION_KEY])
    spec = manifest["spec"] | {"files": {path: data[key] for path, key in manifest["spec"]["files"].items()}}
    if compiled is None:
        definition = define_pinned(spec)
    elif (known := compiled.get(key := digest(compact_json(spec), length=32))) is None:
        definition = compiled[key] = define_pinned(spec)
        finalize(definition, take_apart, definition.nodes.values())
    else:
        definition = known
    return Revision(revision_name(data), definition, manifest["vars"], data)
