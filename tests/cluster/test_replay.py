"""`run --only --from`. The oracle is what the same task gave in the cluster."""

import json

import pytest
import yaml

from tests.support import bash, config_map, group, manifest, python
from tests.support.stack import eventually

pytestmark = pytest.mark.stack

JOBS = """
def make():
    return {"blob": bytes(range(256)) * 4000, "names": ["a", "{{ b }}", "c"]}

def twice(text):
    return text * 2

def tell(*values, blob=b""):
    return [*values, len(blob), sum(blob)]
"""
SEEN = ["{{ run_id }} {{ ts }} {{ data_interval_end }} {{ attempt }} {{ task }}", "{{ params.n }}", "{{ vars.region }}"]
SECOND = python("second", "jobs:tell", *SEEN, "{{ item_index }}", "{{ outputs.first }}", after=["first"])
SECOND["python"]["kwargs"] = {"blob": "{{ outputs.make.blob }}"}
FIRST = python("first", "jobs:twice", "{{ item }}")
TASKS = [
    python("make", "jobs:make"),
    group("each", FIRST, SECOND, after=["make"], forEach="{{ outputs.make.names }}"),
    python("last", "jobs:tell", "{{ outputs.each }}", after=["each"]),
]
SPEC = {
    "files": {"jobs.py": JOBS},
    "varsFrom": ["settings"],
    "params": {"n": {"type": "integer", "default": 1}},
    "schedule": {"cron": "@daily", "timeZone": "Europe/Berlin"},
    "paused": True,
}


def test_a_task_gives_here_what_it_gave_there_also_once_its_run_is_gone(ns, tmp_path):
    def replayed(path, *options, tasks=TASKS, code=0):
        (file := tmp_path / "p.yaml").write_text(yaml.safe_dump(manifest("Pipeline", "p", tasks=tasks, **SPEC)))
        folder = tmp_path / f"outputs-{len(list(tmp_path.iterdir()))}"
        told = ns.cli("run", file, "--only", path, "--from", "test", "--outputs", folder, *options, code=code)
        return told if code else json.loads(max(folder.iterdir(), key=lambda each: each.stat().st_size).read_text())

    ns.create(config_map("settings", region="north"))
    ns.create(manifest("Pipeline", "p", tasks=TASKS, **SPEC))
    ns.create(manifest("PipelineRun", "test", pipeline="p", logicalDate="2025-03-30", params={"n": 7}))
    assert ns.finished()["phase"] == "Succeeded"
    ns.delete("configmaps", "settings")
    there = {path: json.loads(ns.cli("output", "test", path)) for path in ("each[1].second", "last")}
    assert there["each[1].second"][1:] == [7, "north", 1, "{{ b }}{{ b }}", 1024000, 130560000]
    assert replayed("last") == there["last"]
    assert replayed("each[1].second", "--param=n=8", '--mock=each.first="x"')[1:5] == [8, "north", 1, "x"]

    assert "has 3 items; name one" in replayed("each", code=1)
    edited = [bash("new", "true"), python("last", "jobs:tell", "{{ outputs.new }}", after=["new"])]
    assert "which that run did not have" in replayed("last", tasks=edited, code=1)
    ns.cli("clear", "test", "make", "--wait")
    assert "a clear has since replaced" in replayed("each[1].second", code=1)

    ns.delete("pipelineruns", "test")
    eventually(lambda: "has left the cluster" in ns.cli("get", "test", code=None))
    assert replayed("last") == there["last"]
