"""A backup as Velero restores one: with new UIDs, and no status or owners."""

import json
import time

import pytest

from tests.support import bash, kind, manifest
from tests.support.stack import eventually

pytestmark = pytest.mark.stack
SCHEDULE = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-02", "catchup": True}


def restore(ns, bodies):
    for body in bodies:
        metadata = {key: body["metadata"][key] for key in ("name", "labels", "annotations") if key in body["metadata"]}
        ns.create({key: body[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": metadata})


def pipeline_message(ns):
    return ns.get("pipelines", "daily")["status"].get("conditions", [{}])[0].get("message", "")


def test_a_restored_backup_starts_nothing_again(ns):
    ns.create(manifest("Pipeline", "daily", tasks=[kind("a", "empty")], schedule=SCHEDULE, history={"succeeded": 1}))
    eventually(lambda: pipeline_message(ns) == "the schedule has ended")
    ns.create(manifest("Backfill", "b", pipeline="daily", rerun="All", **{"from": "2025-01-01", "to": "2025-01-01"}))
    eventually(lambda: "finishedAt" in ns.get("backfills", "b")["status"] and len(ns.list("pipelineruns")) == 1)
    ns.start(bash("a", "sleep 600"), name="live")
    ns.run(bash("a"), name="done")
    ns.cli("clear", "done", "--all", "--wait")
    assert {pod["metadata"]["labels"]["velero.io/exclude-from-backup"] for pod in ns.list("pods")} == {"true"}

    backup = json.loads(ns.kubectl("get", "dagwright", "-o", "json").stdout)["items"]
    ns.kubectl("delete", "dagwright", "--all")
    eventually(lambda: not ns.list("pods"))
    # The worst order: a Pipeline with a backlog, and no word yet of how far it had got.
    restore(ns, [body for body in backup if body["kind"] == "Pipeline"])
    eventually(lambda: "waiting for its PipelineState" in pipeline_message(ns))
    eventually(lambda: "has no next run: waiting for its PipelineState" in ns.cli("why", "daily", code=None))
    restore(ns, [body for body in backup if body["kind"] != "Pipeline"])
    eventually(lambda: pipeline_message(ns) == "the schedule has ended")
    time.sleep(2)
    assert [body["status"]["reason"] for body in (*ns.list("pipelineruns"), *ns.list("backfills"))] == ["Restored"] * 4
    assert ns.list("pods") == []

    assert "it was restored" in ns.cli("why", "daily")
    assert "dagwright clear done --all" in ns.cli("why", "done")
    for partly in (("clear", "done", "--failed"), ("mark", "done", "succeeded")):
        with pytest.raises(AssertionError, match="no record of its tasks"):
            ns.cli(*partly)
    ns.cli("clear", "done", "--all", "--wait")
    ns.cli("cancel", "live")
    assert (ns.status("live")["phase"], len(ns.list("pods"))) == ("Cancelled", 1)
