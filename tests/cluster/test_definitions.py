"""What a run makes of its definition: merged settings, alerts, and what it stores."""

import json

import pytest

from tests.support import bash, kind, manifest
from tests.support.stack import eventually

pytestmark = pytest.mark.stack


def test_a_run_that_fails_before_it_starts_and_a_marked_task_both_alert(ns, web):
    def alert(path):
        return {"failure": {"http": {"url": f"{web.url}/{path}", "body": "{{ params.size }} {{ error }}"}}}

    slow = kind("slow", "waitFor", with_={"callbacks": alert("task")}, delay="1h")
    ns.start(slow, params={"size": {"type": "integer", "default": 1}}, callbacks=alert("{{ run_id }}"))
    ns.create(manifest("PipelineRun", "bad", pipeline="test", params={"size": "big"}))
    ns.task("slow", reason="WaitingForTime")
    ns.cli("mark", "test", "slow", "failed")
    eventually(lambda: len(web.requests) == 3)
    assert {request["path"]: request["body"][:20] for request in web.requests} == {
        "/bad": "1 spec.params.size: ",
        "/task": "1 marked as Failed b",
        "/test": "1 slow failed: marke",
    }


def test_a_pinned_definition_that_is_deleted_is_written_again(ns):
    ns.start(kind("ok", "approval"))
    ns.task("ok", reason="WaitingForApproval")
    before = ns.get("configmaps", name := ns.status()["revision"])
    ns.delete("configmaps", name)
    after = eventually(lambda: ns.get("configmaps", name), 20)
    assert (after["data"], after["metadata"]["uid"] != before["metadata"]["uid"]) == (before["data"], True)


def test_an_output_that_a_quota_refused_is_stored_once_it_is_raised(ns):
    ns.start(
        kind("go", "approval"),
        bash("a", 'printf "%05000d" 1 > "$DAGWRIGHT_OUTPUT"', after=["go"], retries=20, retryDelay="1s"),
    )
    ns.task("go", reason="WaitingForApproval")
    ns.kubectl("create", "quota", "maps", "--hard=count/configmaps=1")
    eventually(lambda: ns.get("resourcequotas", "maps").get("status", {}).get("used"))
    ns.cli("approve", "test", "go")
    ns.until(lambda status: "could not be stored" in str(status["tasks"]["a"]))
    ns.delete("resourcequotas", "maps")
    assert "outputConfigMap" in ns.finished()["tasks"]["a"]


def test_a_tasks_own_settings_win_over_the_defaults(ns):
    ns.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"k": "from the map"}})
    main = {"name": "main", "env": [{"name": "A", "value": "prod"}], "resources": {"limits": {"memory": "200Mi"}}}
    defaults = {
        "env": [{"name": "B", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "k"}}}],
        "podTemplate": {"spec": {"volumes": [{"name": "v", "emptyDir": {}}], "containers": [main]}},
    }
    own = {
        "env": [
            {"name": "A", "value": "staging"},
            {"name": "B", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}},
        ],
        "resources": {"limits": {"memory": "400Mi"}},
        "podTemplate": {
            "spec": {
                "volumes": [{"name": "v", "configMap": {"name": "c"}}],
                "securityContext": {"runAsGroup": "$unset"},
            }
        },
    }
    written = manifest(
        "Pipeline", "test", defaults=defaults, tasks=[bash("a", 'echo "$A $B" > "$DAGWRIGHT_OUTPUT"', **own)]
    )
    ns.kubectl("apply", "-f", "-", stdin=json.dumps(written))
    ns.create(manifest("PipelineRun", "test", pipeline="test"))
    task = ns.finished()["tasks"]["a"]
    spec = ns.get("pods", task["pod"])["spec"]
    assert (task["output"], spec["containers"][0]["resources"]["limits"]) == (
        '"staging from the map"',
        {"memory": "400Mi"},
    )
    assert "runAsGroup" not in spec["securityContext"]
