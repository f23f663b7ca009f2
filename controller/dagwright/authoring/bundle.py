"""Reads the resources in a set of files, and finds what is wrong with them."""

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from dagwright.api import limits, names
from dagwright.api.backfill import BackfillSpec
from dagwright.api.crds import DEFINITIONS
from dagwright.api.dataset import DatasetSpec
from dagwright.api.fields import Json, Key, ObjectName, Spec, compact_json
from dagwright.api.pool import PoolSpec
from dagwright.api.problems import MOST_PROBLEMS, FieldPath, Invalid, Named, Problem, parse, parse_part, suggestion
from dagwright.api.run import PipelineRunSpec
from dagwright.api.state import PipelineStateSpec
from dagwright.authoring.allowance import Allowance
from dagwright.authoring.code_checks import code_warnings
from dagwright.authoring.dataset_checks import problems_between
from dagwright.authoring.documents import Document, Unreadable, content_of, read_documents
from dagwright.authoring.imports import names_taken, parsed
from dagwright.authoring.writing import BuildOptions, is_built, text_in
from dagwright.engine import effort
from dagwright.engine.datasets.report import spec_of
from dagwright.engine.datasets.updates import time_written
from dagwright.engine.definition.compile import Definition, define
from dagwright.engine.definition.extends import flatten
from dagwright.engine.definition.lint import warnings_of
from dagwright.engine.definition.params import resolve_params
from dagwright.engine.schedule.backfill import check_rerun, date_range
from dagwright.engine.schedule.dates import parse_date
from dagwright.engine.schedule.run_dates import given_date

_KINDS = [definition.kind for definition in DEFINITIONS]
# Plain `kubectl apply` copies a resource into an annotation.
_ANNOTATION_BYTES = 256 * limits.KIB
_RESOURCE_STEPS = 40
_PROBLEM_STEPS = 100
# Checking a task takes longer than its steps say, which reading it makes up for unless it is inherited.
_INHERITED_TASK_STEPS = 25


class _Metadata(Spec):
    model_config = ConfigDict(extra="ignore")

    name: ObjectName | None = None
    generate_name: str | None = None
    namespace: ObjectName | None = None
    labels: dict[str, str] = Field({})
    annotations: dict[str, str] = Field({})


class _Manifest(Spec):
    api_version: str
    kind: str
    metadata: _Metadata
    spec: Json
    status: Any = None


class _KeyValues(Spec):
    model_config = ConfigDict(extra="ignore")

    metadata: _Metadata
    data: dict[str, str] = Field({})
    string_data: dict[str, str] = Field({})


@dataclass(frozen=True)
class Finding:
    text: str
    error: bool
    # Such a finding matters only to kubectl, so a local run can go ahead.
    cluster_only: bool = False


@dataclass(frozen=True)
class PipelineFile:
    name: str
    namespace: str | None
    document: Document
    # The spec has its bases merged in.
    spec: Json
    definition: Definition


@dataclass(frozen=True)
class _Resource:
    kind: str
    name: str
    namespace: str | None
    document: Document
    spec: Json


def _null_teardowns(tasks: Any, at: FieldPath) -> Iterator[Problem]:
    """kubectl drops a null, which would leave a teardown as a task that runs first."""
    for task in tasks or ():
        here = (*at, Named(task["name"]))
        if task.get("teardown", {}) is None:
            yield Problem((*here, "teardown"), "is empty; write {} for the whole run or group, or {of: [NAME]}")
        if task.get("group"):
            yield from _null_teardowns(task["group"].get("tasks"), (*here, "group", "tasks"))


def _nulls(spec: Json) -> list[Problem]:
    schedule = spec.get("schedule", {})
    if "extends" not in spec or (schedule is not None and None not in schedule.values()):
        return []
    message = 'null leaves the base\'s value as it is; write cron: "" for no schedule, or endDate: "" for no end'
    return [Problem(("spec", "schedule"), message, warning=True)]


def _too_large_to_apply(manifest: Json) -> list[Problem]:
    # kubectl writes <, > and & as six characters each, and other annotations count as well.
    text = compact_json(manifest)
    size = (
        len(text.encode(errors="replace"))
        + 5 * sum(map(text.count, "<>&"))
        + len(compact_json(manifest["metadata"]))
        + 100
    )
    if size <= _ANNOTATION_BYTES:
        return []
    message = (
        f"is {size // limits.KIB} KiB, and plain kubectl apply refuses over {_ANNOTATION_BYTES // limits.KIB} KiB; "
        "use kubectl apply --server-side, or in Argo CD the sync option ServerSideApply=true"
    )
    return [Problem(("spec",), message, warning=True)]


def _is_yaml(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml", ".json") and file.is_file()


def _is_python(file: Path) -> bool:
    """Returns whether to run a file in a folder: one that imports Dagwright, and is no test or task's module."""
    if file.suffix != ".py" or file.name.startswith(("test_", "conftest")) or not file.is_file():
        return False
    # A file that was saved as UTF-16 must be found too, so that the mistake is reported.
    content = file.read_bytes().replace(b"\0", b"")
    if not re.search(rb"(?m)^[^\w\n]*(from dagwright import|import dagwright)\b", content):
        return False
    taken = set(names_taken(parsed(file), "dagwright"))
    return not (taken and taken <= {"Fail", "Skip"})


def _is_built_copy(file: Path) -> bool:
    """Returns whether the file was built from a source beside it, which says the same and is never out of date."""
    return _is_python(file.with_suffix(".py")) and is_built(text_in(file))


def _files_under(path: Path, only_python: bool) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix == ".py" or not only_python else []
    shown = (file for file in path.rglob("*") if not any(map(_is_hidden, file.relative_to(path).parts)))
    return sorted(
        file for file in shown if _is_python(file) or (not only_python and _is_yaml(file) and not _is_built_copy(file))
    )


def _is_hidden(part: str) -> bool:
    return part.startswith(".") or part == "site-packages"


def _is_meant_for_us(data: Any) -> bool:
    if not isinstance(data, dict):
        return False
    version = str(data.get("apiVersion") or "")
    return "dagw" in version.lower() or (data.get("kind") in _KINDS and "." not in version)


def _decoded(data: dict[str, str]) -> Iterator[tuple[str, str]]:
    for key, text in data.items():
        try:
            yield key, base64.b64decode("".join(text.split()), validate=True).decode()
        except ValueError:
            raise Invalid([Problem(("data", key), "is not base64 of text; use stringData for plain values")]) from None


@dataclass
class Bundle:
    pipelines: list[PipelineFile] = field(default_factory=list)
    runs: list[PipelineRunSpec] = field(default_factory=list)
    secrets: dict[str, dict[str, str]] = field(default_factory=dict)
    config_maps: dict[str, dict[str, str]] = field(default_factory=dict)
    states: dict[str, PipelineStateSpec] = field(default_factory=dict)
    pools: dict[str, int] = field(default_factory=dict)
    # A resource with no namespace has the empty one here.
    datasets: dict[Key, DatasetSpec] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    # This counts Dagwright's resources, valid or not.
    resources: int = 0
    # If this is set, only Python files are read.
    _build: BuildOptions | None = None
    _written: list[_Resource] = field(default_factory=list)
    _folders: dict[Path, dict[tuple[str | None, str], Json]] = field(default_factory=dict)
    _definitions: dict[tuple[str | None, str], list[Definition]] = field(default_factory=dict)
    # A Python file has none, as it can take any time anyway.
    _allowances: dict[Path, Allowance] = field(default_factory=dict)

    @classmethod
    def read(cls, paths: Iterable[Path], *, build: BuildOptions | None = None) -> "Bundle":
        files = (file for path in paths for file in _files_under(path, only_python=build is not None))
        bundle = cls(_build=build)._load(dict.fromkeys(files))
        for written in sorted(bundle._written, key=lambda each: each.kind != "Pipeline"):
            bundle._check(written)
        documents = {(each.namespace or "", each.name): each.document for each in bundle.pipelines}
        for key, problem in problems_between(bundle.definitions, bundle.datasets):
            bundle.report(documents[key], [problem], cluster_only=True)
        return bundle

    @property
    def definitions(self) -> dict[Key, Definition]:
        return {(each.namespace or "", each.name): each.definition for each in self.pipelines}

    @property
    def documents(self) -> list[Document]:
        return [each.document for each in self._written]

    def _load(self, files: Iterable[Path]) -> "Bundle":
        for file in files:
            try:
                self._load_file(file)
            except Unreadable as error:
                self.findings.append(Finding(str(error), error=True))
        return self

    def _load_file(self, file: Path) -> None:
        seen: dict[tuple[Any, ...], int] = {}
        if file.suffix == ".py":
            from dagwright.authoring.python.reading import read_python

            documents = read_python(file, self._build)
        else:
            documents = read_documents(file, content := content_of(file))
            self._allowances[file] = Allowance(file, len(content))
        with self._charged(file, 1):
            for document in documents:
                self._add(document, seen)

    def _charged(self, file: Path, line: int) -> contextlib.AbstractContextManager[None]:
        return self._allowances[file].charged(line) if file in self._allowances else contextlib.nullcontext()

    def report(self, document: Document, problems: Iterable[Problem], *, cluster_only: bool = False) -> None:
        for line, problem in sorted(((document.line_of(p), p) for p in problems), key=lambda found: found[0]):
            text = f"{document.file}:{line}: {'warning' if problem.warning else 'error'}: {problem}"
            self.findings.append(Finding(text, not problem.warning, cluster_only))
            effort.spend(_PROBLEM_STEPS + len(text) // 20)

    def _add(self, document: Document, seen: dict[tuple[Any, ...], int]) -> None:
        data = document.data
        try:
            if _is_meant_for_us(data):
                self.resources += 1
                effort.spend(_RESOURCE_STEPS)
                self.report(document, document.hazards, cluster_only=True)
                self._add_resource(document, seen)
            elif isinstance(data, dict) and data.get("kind") in ("Secret", "ConfigMap"):
                effort.spend(_RESOURCE_STEPS)
                self._add_key_values(data)
        except Invalid as invalid:
            self.report(document, invalid.problems)

    def _add_key_values(self, data: Json) -> None:
        if data["kind"] == "ConfigMap":
            found = parse(_KeyValues, data, at=())
            self.config_maps[str(found.metadata.name)] = found.data
            return
        try:
            found = parse(_KeyValues, data, at=())
        except Invalid as invalid:
            # The usual message would quote the value.
            raise Invalid([replace(p, message="must be text; put it in quotes") for p in invalid.problems]) from None
        self.secrets[str(found.metadata.name)] = dict(_decoded(found.data)) | found.string_data

    def _add_resource(self, document: Document, seen: dict[tuple[Any, ...], int]) -> None:
        has_no_spec = document.data.get("kind") == "Dataset" and document.data.get("spec") is None
        manifest = parse_part(_Manifest, document.data | {"spec": {}} if has_no_spec else document.data, at=())
        kind, name, namespace = manifest.kind, manifest.metadata.name, manifest.metadata.namespace
        if manifest.api_version != names.API_VERSION:
            raise Invalid([Problem(("apiVersion",), f"must be {names.API_VERSION}")])
        if kind not in _KINDS:
            raise Invalid([Problem(("kind",), f"unknown kind {kind!r}{suggestion(kind, _KINDS)}")])
        if name is None and (kind in ("Pipeline", "Dataset") or manifest.metadata.generate_name is None):
            raise Invalid([Problem(("metadata", "name"), "is required")])
        line = document.line_at(())
        if name and (first := seen.get((kind, namespace, name))):
            raise Invalid([Problem(("metadata", "name"), f"the {kind} on line {first} is also named {name!r}")])
        seen[kind, namespace, name] = line
        self._written.append(_Resource(kind, str(name), namespace, document, manifest.spec))

    def _check(self, written: _Resource) -> None:
        file = written.document.file
        if file in self._allowances and self._allowances[file].is_used_up:
            return
        try:
            with self._charged(file, written.document.line_at(())):
                self._check_spec(written)
        except Unreadable as error:
            self.findings.append(Finding(str(error), error=True))

    def _check_spec(self, written: _Resource) -> None:
        effort.spend(_RESOURCE_STEPS)
        try:
            if written.kind == "Pipeline":
                self._check_pipeline(written)
            elif written.kind == "PipelineRun":
                self._check_run(written)
            elif written.kind == "Pool":
                if (slots := parse(PoolSpec, written.spec).slots) is not None:
                    self.pools[written.name] = slots
            elif written.kind == "PipelineState":
                self.states[written.name] = parse(PipelineStateSpec, written.spec)
            elif written.kind == "Backfill":
                self._check_backfill(written)
            elif written.kind == "Dataset":
                self._check_dataset(written)
        except Invalid as invalid:
            self.report(written.document, invalid.problems)

    @cached_property
    def _specs(self) -> dict[tuple[str | None, str], Json]:
        return {(each.namespace, each.name): each.spec for each in self._written if each.kind == "Pipeline"}

    def _check_pipeline(self, written: _Resource) -> None:
        def find(base: str) -> Json | None:
            # A file is often named alone, while its base stands beside it.
            key = written.namespace, base
            return self._specs.get(key) or self._beside(written.document.file.parent).get(key)

        def others() -> list[str]:
            return [name for _, name in (*self._specs, *self._beside(written.document.file.parent))]

        spec = flatten(written.name, written.spec, find, others)
        definition = define(spec)
        effort.spend(_INHERITED_TASK_STEPS * len(definition.nodes) * ("extends" in written.spec))
        if problems := list(islice(_null_teardowns(written.spec.get("tasks"), ("spec", "tasks")), MOST_PROBLEMS)):
            raise Invalid(problems)
        self.pipelines.append(PipelineFile(written.name, written.namespace, written.document, spec, definition))
        self._definitions.setdefault((written.namespace, written.name), []).append(definition)
        self.report(
            written.document,
            [*warnings_of(definition), *islice(code_warnings(definition), MOST_PROBLEMS), *_nulls(written.spec)],
        )
        if definition.spec.code:
            from dagwright.authoring.checkout_checks import checkout_warnings

            self.report(written.document, islice(checkout_warnings(definition, written.document.file), MOST_PROBLEMS))
        self.report(written.document, _too_large_to_apply(written.document.data))

    def _beside(self, folder: Path) -> dict[tuple[str | None, str], Json]:
        if folder not in self._folders:
            self._folders[folder] = Bundle()._load(file for file in sorted(folder.iterdir()) if _is_yaml(file))._specs
        return self._folders[folder]

    def _definition_for(self, written: _Resource, pipeline: str) -> Definition | None:
        matching = self._definitions.get((written.namespace, pipeline), [])
        return matching[0] if len(matching) == 1 else None

    def _check_run(self, written: _Resource) -> None:
        spec = parse(PipelineRunSpec, written.spec)
        self.runs.append(spec)
        definition = self._definition_for(written, spec.pipeline)
        if spec.logical_date is not None:
            given_date(
                spec.logical_date, definition.timetable if definition else None, definition.zone if definition else UTC
            )
        if definition:
            resolve_params(definition.spec.params, spec.params)

    def _check_dataset(self, written: _Resource) -> None:
        spec = self.datasets[written.namespace or "", written.name] = spec_of({"spec": written.spec})
        for name, update in spec.updates.items():
            time_written(update, spec.time_zone, datetime.now(UTC), ("spec", "updates", name))

    def _check_backfill(self, written: _Resource) -> None:
        spec = parse(BackfillSpec, written.spec)
        if definition := self._definition_for(written, spec.pipeline):
            check_rerun(spec, definition.spec.needs)
            date_range(spec, definition.timetable, datetime.now(UTC))
            resolve_params(definition.spec.params, spec.params)
        else:
            parse_date(spec.start, ("spec", "from"))
            parse_date(spec.end, ("spec", "to"))
