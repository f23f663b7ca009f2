"""Generates the CustomResourceDefinitions from the models."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from dagwright.api import names
from dagwright.api.backfill import BackfillSpec, BackfillStatus
from dagwright.api.dataset import DatasetSpec, DatasetStateSpec, DatasetStatus
from dagwright.api.fields import Json, Spec, compact_json, format_duration
from dagwright.api.pipeline import PipelineSpec, PipelineStatus
from dagwright.api.pool import PoolSpec, PoolStatus
from dagwright.api.run import PipelineRunSpec, PipelineRunStatus
from dagwright.api.state import PipelineStateSpec
from dagwright.api.store import StorePassSpec

_KEEP_UNKNOWN = "x-kubernetes-preserve-unknown-fields"


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _immutable(field: str) -> Json:
    new, old = f"self.{field}", f"oldSelf.{field}"
    return {
        "rule": f"has({new}) ? has({old}) && {new} == {old} : !has({old})",
        "message": f"spec.{field} cannot change; create another",
    }


@dataclass(frozen=True)
class Definition:
    kind: str
    short_name: str
    spec: type[BaseModel]
    status: type[BaseModel] | None
    columns: tuple[Json, ...]
    spec_extras: Json
    # `kubectl get dagwright` shows the kinds in this category.
    categories: tuple[str, ...] = ("dagwright",)
    needs_a_spec: bool = True
    # Lists can be narrowed to a value of these fields.
    selectable: tuple[str, ...] = ()

    @property
    def plural(self) -> str:
        return self.kind.lower() + ("es" if self.kind.endswith("s") else "s")


_READY = '.status.conditions[?(@.type=="Ready")]'
_ERROR = _column("Error", ".status.error.message")
_AGE = _column("Age", ".metadata.creationTimestamp", "date")

DEFINITIONS = (
    Definition(
        "Pipeline",
        "dwp",
        PipelineSpec,
        PipelineStatus,
        (
            _column("Ready", f"{_READY}.status"),
            _column("Schedule", ".status.schedule"),
            _column("Paused", ".status.paused", "boolean"),
            _column("Next run", ".status.nextRun"),
            _column("Tasks", ".status.taskCount", "integer", wide=True),
            _column("Stale from", ".status.stale[0].start", wide=True),
            _AGE,
            _column("Message", f"{_READY}.message"),
        ),
        {},
    ),
    Definition(
        "PipelineRun",
        "dwr",
        PipelineRunSpec,
        PipelineRunStatus,
        (
            _column("Pipeline", ".spec.pipeline"),
            _column("Phase", ".status.phase"),
            _column("Tasks", ".status.progress"),
            _column("Date", ".status.logicalDate"),
            _column("Reason", ".status.reason"),
            _AGE,
            _column("Finished", ".status.finishedAt", wide=True),
            _column("Approvals", ".status.approvals", "integer", wide=True),
            _column("Late", ".status.late", "boolean", wide=True),
            _column("Late task", ".status.lateTasks[0]", wide=True),
            _column("Stuck", ".status.stuck", wide=True),
            _column("Failing", ".status.failing", wide=True),
            _column("Message", ".status.message", wide=True),
        ),
        {
            "required": ["pipeline"],
            "x-kubernetes-validations": [*map(_immutable, ("pipeline", "logicalDate", "params", "by", "comment"))],
        },
        selectable=(".status.phase",),
    ),
    Definition(
        "Backfill",
        "dwb",
        BackfillSpec,
        BackfillStatus,
        (
            _column("Pipeline", ".spec.pipeline"),
            _column("From", ".spec.from"),
            _column("To", ".spec.to"),
            _column("Phase", ".status.phase"),
            _column("Progress", ".status.progress"),
            _column("By", ".spec.by", wide=True),
            _column("Stalled", '.status.conditions[?(@.type=="Stalled")].status', wide=True),
            _AGE,
            _column("Message", ".status.message"),
        ),
        {
            "required": ["pipeline"],
            "x-kubernetes-validations": [
                *map(_immutable, ("pipeline", "from", "to", "rerun", "params", "by", "comment")),
                {
                    "rule": "!(has(oldSelf.cancel) && oldSelf.cancel) || (has(self.cancel) && self.cancel)",
                    "message": "a cancelled backfill cannot be resumed; create another",
                },
            ],
        },
    ),
    Definition(
        "Pool",
        "dwpool",
        PoolSpec,
        PoolStatus,
        (
            _column("Slots", ".spec.slots", "integer"),
            _column("Used", ".status.used", "integer"),
            _column("Waiting", ".status.waiting", "integer"),
            _column("Rate", ".spec.rate"),
            _column("Started", ".status.started", "integer"),
            _column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
            _AGE,
        ),
        {},
    ),
    Definition(
        "Dataset",
        "dwd",
        DatasetSpec,
        DatasetStatus,
        (
            _column("Coverage", ".status.coverage"),
            _column("Last update", ".status.lastUpdate", "date"),
            _column("Freshness", ".status.freshness"),
            _column("Stale from", ".status.stale[0].start"),
            _column("Version", ".status.version", "integer", wide=True),
            _column("Producers", ".status.producers", wide=True),
            _AGE,
            _column("Message", f"{_READY}.message"),
        ),
        {},
        needs_a_spec=False,
    ),
    # These kinds have no status, because a backup would not restore it.
    Definition(
        "PipelineState", "dws", PipelineStateSpec, None, (_column("Last tick", ".spec.position.lastTick"), _AGE), {}
    ),
    Definition(
        "DatasetState", "dwds", DatasetStateSpec, None, (_column("Updates", ".spec.updates", "integer"), _AGE), {}
    ),
    Definition("StorePass", "dwpass", StorePassSpec, None, (_column("Expires", ".spec.expiresAt"), _AGE), {}, ()),
)


class _StructuralSchema(GenerateJsonSchema):
    """Leaves out what the API server refuses or would write into users' objects: nulls, titles and defaults."""

    def nullable_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> Json:
        model, generated = schema["cls"], super().model_schema(schema)
        generated.pop("additionalProperties", None)
        required = generated.pop("required", [])
        if not issubclass(model, Spec):
            return generated
        for field in model.model_fields.values():
            described = generated["properties"][field.alias]
            if field.alias in required:
                described["description"] += " Required."
            elif isinstance(field.default, timedelta):
                described["description"] += f" Default: `{format_duration(field.default)}`."
            elif isinstance(field.default, str | int):
                described["description"] += f" Default: `{compact_json(field.default).strip(chr(34))}`."
        # The server silently drops a misspelt field unless the client asks it not to. Keeping it lets us report it.
        return generated | {_KEEP_UNKNOWN: True}


def schema_of(model: type[BaseModel]) -> Json:
    schema = model.model_json_schema(schema_generator=_StructuralSchema)
    shared = schema.pop("$defs", {})

    def inline(node: Json) -> Json:
        node = shared.get(node.get("$ref", "").rpartition("/")[2], {}) | node
        node = {key: value for key, value in node.items() if key not in ("$ref", "title")}
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if "exclusiveMinimum" in node:
            # A CRD has a flag of that name, and an editor's schema a number. The controller refuses the bound itself.
            node["minimum"] = node.pop("exclusiveMinimum")
        if "properties" in node:
            node["properties"] = {name: inline(child) for name, child in node["properties"].items()}
        return node | {key: inline(node[key]) for key in ("items", "additionalProperties") if key in node}

    return inline(schema)


def _status_schema(model: type[BaseModel]) -> Json:
    """Returns a status schema that is atomic and leaves the entries of tasks unchecked.

    Checking each task's entry and tracking who wrote it would double the API server's cost for a write.
    """
    schema = schema_of(model)
    if tasks := schema["properties"].get("tasks"):
        schema["properties"]["tasks"] = {"type": "object", "description": tasks["description"], _KEEP_UNKNOWN: True}
    return schema | {"x-kubernetes-map-type": "atomic"}


def custom_resource_definition(definition: Definition) -> Json:
    spec = schema_of(definition.spec) | definition.spec_extras
    parts = {"spec": spec if definition.needs_a_spec else spec | {"default": {}}}
    if definition.status:
        # kstatus takes an object with no status for a healthy one.
        parts["status"] = _status_schema(definition.status) | {"default": {"observedGeneration": -1}}
    root = {"type": "object", "description": spec["description"], "required": ["spec"], "properties": parts}
    selectable = [{"jsonPath": path} for path in definition.selectable]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{definition.plural}.{names.GROUP}",
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": definition.kind,
                "plural": definition.plural,
                "singular": definition.kind.lower(),
                "shortNames": [definition.short_name],
                "categories": [*definition.categories],
            },
            "versions": [
                {
                    "name": names.VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}} if definition.status else {},
                    "additionalPrinterColumns": [*definition.columns, *[_ERROR] * bool(definition.status)],
                    "schema": {"openAPIV3Schema": root},
                }
                | ({"selectableFields": selectable} if selectable else {})
            ],
        },
    }
