"""Builds overlays with the real Kustomize, and runs what it gives."""

import os
import subprocess

import pytest
import yaml

from tests.support import ROOT, bash, group, kind, manifest, output, secret
from tests.support.local import dagwright

pytestmark = pytest.mark.stack

SHOW = 'echo "$DB_host" > $DAGWRIGHT_OUTPUT'


def built(folder, spec, *layers):
    """Each layer is a kustomization over the one before. The Pipeline is in the first."""
    resources = ["pipeline.yaml"]
    for number, layer in enumerate(layers):
        (here := folder / str(number)).mkdir()
        (here / "pipeline.yaml").write_text(yaml.safe_dump(manifest("Pipeline", "test", **spec)))
        (here / "db.yaml").write_text(yaml.safe_dump(secret("db", host="preview")))
        component = [os.path.relpath(ROOT / "integrations/kustomize", here)]
        own = layer | {"resources": resources + layer.get("resources", []), "components": component}
        (here / "kustomization.yaml").write_text(yaml.safe_dump(own))
        resources = [f"../{number}"]
    result = subprocess.run(["kubectl", "kustomize", here], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    (path := folder / "built.yaml").write_text(result.stdout)
    return path


HAS_DB = {"resources": ["db.yaml"]}
GENERATES_DB = {"secretGenerator": [{"name": "db", "literals": ["host=preview"]}]}
LAYERS = {
    "nothing renamed": [HAS_DB],
    "prefix": [HAS_DB, {"namePrefix": "pr-7-"}],
    "two layers": [HAS_DB | {"namePrefix": "team-", "nameSuffix": "-a"}, {"namePrefix": "pr7", "nameSuffix": "-b"}],
    "the overlay's own": [{"namePrefix": "team-"}, HAS_DB | {"namePrefix": "pr-"}],
    "generated": [GENERATES_DB],
    "generated with a prefix": [GENERATES_DB, {"namePrefix": "pr-", "nameSuffix": "-b"}],
}


@pytest.mark.parametrize("layers", LAYERS.values(), ids=LAYERS)
def test_tasks_read_the_renamed_secret_through_the_same_variables(layers, tmp_path):
    shared = 'echo "$SHARED_host" > $DAGWRIGHT_OUTPUT'
    spec = {
        "kustomize": {"secrets": ["db", "shared"]},
        "defaults": {"connections": ["db"]},
        "templates": {"reader": {"connections": ["db", "shared"]}},
        "callbacks": {"success": {"connections": ["db"], "bash": {"script": "echo called $DB_host"}}},
        "tasks": [
            bash("default", SHOW),
            bash("own", SHOW, connections=["shared", "db"]),
            bash("long", SHOW.replace("DB_", "X_"), connections=[{"name": "db", "prefix": "X_"}]),
            bash("template", SHOW, extends="reader"),
            bash("outside", shared, extends="reader"),
            group("group", bash("inner", SHOW, connections=["db"])),
        ],
    }
    path = built(tmp_path, spec, *layers)
    # A Secret in the cluster that the overlay does not make keeps its name.
    outside = [secret("shared", host="shared"), *[secret("db", host="production")] * (layers != [HAS_DB])]
    (others := tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all(outside))
    result = dagwright("run", path, "--with", others, "--json")
    assert result.returncode == 0, result.stderr
    status = yaml.safe_load(result.stdout)["status"]
    assert {output(status, name) for name in ("default", "own", "long", "template", "group.inner")} == {"preview"}
    assert output(status, "outside") == "shared"
    assert "called preview" in result.stderr


def everywhere():
    by_key = [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db", "key": "host"}}}]
    uses = {"env": by_key, "envFrom": [{"secretRef": {"name": "db"}}]}
    pod = {
        "containers": [{"name": "main"} | uses],
        "initContainers": [{"name": "first", "image": "i"} | uses],
        "imagePullSecrets": [{"name": "db"}],
        "volumes": [
            {"name": "a", "secret": {"secretName": "db"}},
            {"name": "b", "projected": {"sources": [{"secret": {"name": "db"}}]}},
        ],
    }
    callbacks = {"failure": {"notify": {"connection": "db", "message": "m"}}}
    return {"env": by_key, "connections": ["db"], "podTemplate": {"spec": pod}, "callbacks": callbacks}


def test_every_reference_to_a_secret_is_renamed(tmp_path):
    tasks = [kind("own", "sql", with_=everywhere(), connection="db", query="SELECT 1"), bash("extends", extends="t")]
    pod = everywhere()["podTemplate"]
    tasks += [
        kind("job", "resource", manifest={"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": pod}}),
        kind("pod", "resource", manifest={"apiVersion": "v1", "kind": "Pod", **pod}),
    ]
    spec = {"kustomize": {"secrets": ["db"]}, "templates": {"t": everywhere()}, "tasks": tasks}
    path = built(tmp_path, spec, HAS_DB | {"namePrefix": "pr-"})
    for task in ("own", "extends", "job", "pod"):
        for options in ([], ["--pod"]):
            result = dagwright("render", path, task, *options)
            assert "pr-db" in result.stdout, result.stderr
            assert ": db\n" not in result.stdout


def test_a_secret_in_a_template_is_refused_by_name_unless_it_is_listed(tmp_path):
    spec = {"templates": {"t": {"sql": {"connection": "db"}}}, "tasks": [kind("a", "sql", query="SELECT 1")]}
    result = dagwright("lint", built(tmp_path, spec, HAS_DB | {"namePrefix": "pr-"}))
    told = " ".join((result.stdout + result.stderr).split())
    assert result.returncode == 1
    assert "spec.templates.t.sql.connection: Kustomize cannot rename the Secret db in a template" in told


@pytest.mark.parametrize(
    ("task", "told"),
    [
        (bash("a", connections=[{"name": "db", "prefix": "a b"}]), "cannot start a variable's name"),
        (bash("a", connections=[{"secret": "db"}]), "connections[0].secret: unknown field"),
        (bash("a", connections=[3]), "must be a Secret's name, or a map"),
        (bash("a", connections=["My_DB"]), "is not a Kubernetes name"),
    ],
)
def test_lint_says_what_is_wrong_with_a_connection(task, told, pipeline_file):
    result = dagwright("lint", pipeline_file(task))
    assert told in " ".join((result.stdout + result.stderr).split())
