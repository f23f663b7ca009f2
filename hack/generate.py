"""Write the CRDs, the reference, the Python classes, files for editors and Kustomize, and the README's plot."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from dagwright.api import limits, names
from dagwright.api.crds import DEFINITIONS, custom_resource_definition, schema_of
from dagwright.api.fields import Json
from dagwright.api.task import Task
from dagwright.authoring.writing import to_yaml
from dagwright.engine.definition.renames import POD_SPECS, SECRET_REFERENCES, pod_references
from hack.generate_plot import speed_plot
from hack.generate_python import python_api

ROOT = Path(__file__).parent.parent
CRD_FOLDERS = (ROOT / "crds", ROOT / "charts/dagwright/files")
NOTICE = "Made from the models by `make generate`. Do not edit."


def type_name(schema: Json) -> str:
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if schema.get("x-kubernetes-int-or-string"):
        return "duration"
    if schema.get("type") == "array":
        return f"list of {type_name(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map of {type_name(schema['additionalProperties'])}"
    return "time" if schema.get("format") == "date-time" else str(schema.get("type", "any"))


def rows(schema: Json, prefix: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        path = f"{prefix}{name}"
        yield f"| `{path}` | {type_name(field)} | {field['description']} |"
        if name in ("defaults", "templates"):  # Their fields are listed under tasks.
            continue
        if "items" in field:
            yield from rows(field["items"], f"{path}[].")
        elif "additionalProperties" in field:
            yield from rows(field["additionalProperties"], f"{path}.*.")
        else:
            yield from rows(field, f"{path}.")


def reference() -> str:
    lines = [
        f"<!-- {NOTICE} -->",
        "# Field reference",
        "",
        "`kubectl explain` shows the same text. A duration is written like `30s`, `5m`, `1h30m` or `2d`.",
    ]
    for definition in DEFINITIONS:
        for part, model in (("spec", definition.spec), ("status", definition.status)):
            if model is None:
                continue
            lines += ["", f"## {definition.kind} {part}", "", "| Field | Type | Meaning |", "|---|---|---|"]
            lines += rows(schema_of(model), "")
    return "\n".join(lines) + "\n"


def _strict(node: Json) -> Json:
    """Converts a CRD's schema to JSON Schema. A CRD lets unknown fields through, but an editor should mark them."""
    strict = {key: value for key, value in node.items() if not key.startswith("x-kubernetes") and key != "nullable"}
    if node.get("x-kubernetes-int-or-string"):
        strict["type"] = ["string", "integer"]
    strict |= {key: _strict(node[key]) for key in ("items", "additionalProperties") if key in node}
    if "properties" in node:
        fields = {name: _strict(child) for name, child in node["properties"].items()}
        if "tasks" in fields:  # A pipeline and a group hold the same tasks, which a CRD's schema cannot say.
            fields["tasks"]["items"] = {"$ref": "#/definitions/task"}
        strict |= {"properties": fields, "additionalProperties": False}
    return strict


def editor_schema() -> str:
    """Writes the JSON Schema for editors. It accepts other kinds, because a file may hold a ConfigMap too."""
    kinds = [
        {
            "if": {"properties": {"apiVersion": {"const": names.API_VERSION}, "kind": {"const": each.kind}}},
            "then": {
                "required": ["spec"] * each.needs_a_spec,
                "properties": {"spec": _strict(schema_of(each.spec) | each.spec_extras)},
            },
        }
        for each in DEFINITIONS
    ]
    schema: Json = {"$schema": "http://json-schema.org/draft-07/schema#", "$comment": NOTICE}
    schema |= {"definitions": {"task": _strict(schema_of(Task))}}
    return json.dumps(schema | {"required": ["apiVersion", "kind", "metadata"], "allOf": kinds}, indent=1) + "\n"


def kustomize_references() -> str:
    """Tells Kustomize which fields name images and other objects. It has no wildcard, so each path is listed."""
    events = list(schema_of(DEFINITIONS[0].spec)["properties"]["callbacks"]["properties"])
    owners = [*("tasks" + "/group/tasks" * depth for depth in range(limits.NESTED_GROUPS + 1)), "defaults"]
    callbacks = ["callbacks", *(f"{owner}/callbacks" for owner in owners)]
    bodies = [*owners, *(f"{path}/{event}" for path in callbacks for event in events), "triggers/poll"]

    def at(*paths: str, kind: str = "Pipeline") -> list[Json]:
        return [{"group": names.GROUP, "kind": kind, "path": f"spec/{path}"} for path in paths]

    def in_tasks(*paths: str) -> list[Json]:
        return at(*(f"{body}/{path}" for body in bodies for path in paths))

    referrers = {
        ("", "ConfigMap"): at("filesFrom", "varsFrom") + in_tasks(*pod_references("configMap", "name")),
        ("", "Secret"): at("kustomize/secrets", "code/git/connection") + in_tasks(*SECRET_REFERENCES),
        ("", "ServiceAccount"): in_tasks(*(f"{spec}/serviceAccountName" for spec in POD_SPECS)),
        (names.GROUP, "Pool"): in_tasks("pool"),
        (names.GROUP, "Pipeline"): at("extends")
        + in_tasks("runPipeline/pipeline", "waitFor/pipeline")
        + at("pipeline", kind="PipelineRun")
        + at("pipeline", kind="Backfill"),
    }
    references = [{"group": group, "kind": kind, "fieldSpecs": specs} for (group, kind), specs in referrers.items()]
    # Kustomize so writes into each Pipeline what it adds to names.
    affixes = {affix: [at(f"kustomize/{affix}")[0] | {"create": True}] for affix in ("namePrefix", "nameSuffix")}
    config = affixes | {"images": in_tasks("image"), "nameReference": references}
    return f"# {NOTICE}\n{yaml.safe_dump(config, default_flow_style=None, sort_keys=False, width=200)}"


def generated_files() -> dict[Path, str]:
    files = {
        ROOT / "docs/reference.md": reference(),
        ROOT / "docs/images/speed.svg": speed_plot((ROOT / "docs/performance.md").read_text()),
        ROOT / "integrations/editor/schema.json": editor_schema(),
        ROOT / "integrations/kustomize/references.yaml": kustomize_references(),
        ROOT / "controller/dagwright/authoring/python/kinds.py": python_api(NOTICE),
    }
    for definition in DEFINITIONS:
        text = f"# {NOTICE}\n{to_yaml(custom_resource_definition(definition))}"
        files |= {folder / f"{definition.plural}.yaml": text for folder in CRD_FOLDERS}
    return files


def main() -> None:
    files = generated_files()
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    stale += [path for folder in CRD_FOLDERS for path in folder.glob("*") if path not in files]
    if stale and "--check" in sys.argv:
        sys.exit(f"Out of date, run `make generate`: {', '.join(str(path.relative_to(ROOT)) for path in stale)}")
    for path in stale:
        if path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(files[path])
        else:
            path.unlink()


if __name__ == "__main__":
    main()
