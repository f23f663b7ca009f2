"""Errors that recur, on an API server of the tests' own."""

import pytest

from tests.support import kind, manifest, teardown
from tests.support.admission import quota
from tests.support.argo import health
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import own_controller
from tests.support.stack import eventually

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("errors")]
ONE_DAY = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-01", "catchup": True}


@pytest.fixture(autouse=True)
def _controller(ns, tmp_path):
    with own_controller(ns, tmp_path):
        yield


def forbid(ns, resource):
    hard = {f"count/{resource}": "0"}
    ns.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})
    eventually(lambda: ns.get("resourcequotas", "q")["status"].get("used"))


def error_of(ns, plural, name):
    return eventually(lambda: (ns.get(plural, name) or {"status": {}})["status"].get("error"))["message"]


@pytest.mark.soak
def test_a_quota_on_states_is_shown_until_it_is_lifted(ns):
    forbid(ns, "pipelinestates.dagwright.dev")
    ns.create(manifest("Pipeline", "p", schedule=ONE_DAY, tasks=[kind("a", "empty")]))
    run = "p-20250101-000000"
    for plural, name in (("pipelines", "p"), ("pipelineruns", run)):
        assert "exceeded quota: q" in error_of(ns, plural, name)
        assert health(ns.get(plural, name)) == {"status": "Degraded", "message": error_of(ns, plural, name)}
        for shown in (ns.kubectl("get", plural).stdout, ns.cli("get", plural), ns.cli("why", name)):
            assert "exceeded quota: q" in shown
            assert "has not seen it" not in shown
    ns.delete("resourcequotas", "q")
    assert ns.finished(run)["phase"] == "Succeeded"
    eventually(lambda: "error" not in ns.status(run) and "error" not in ns.get("pipelines", "p")["status"])
    assert "ERROR" not in ns.cli("get", "pipelines")
    assert "quota" not in ns.cli("why", "p")


def test_a_run_whose_anchor_is_refused_says_so_and_can_be_cancelled(ns):
    ns.start(kind("a", "approval"), teardown(kind("b", "empty"), "a"))
    ns.task("a", reason="WaitingForApproval")
    forbid(ns, "configmaps")
    ns.create(manifest("PipelineRun", "second", pipeline="test"))
    assert "exceeded quota: q" in error_of(ns, "pipelineruns", "second")
    ns.cli("cancel", "second")
    assert ns.finished("second")["phase"] == "Cancelled"
    ns.kubectl("delete", "dwr/second")


@pytest.mark.parametrize("date", ["0000-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00"])
@pytest.mark.soak
def test_a_state_that_cannot_be_read_is_named(ns, date):
    ns.create(manifest("PipelineState", "p", horizon=date))
    ns.create(manifest("Pipeline", "p", schedule=ONE_DAY, tasks=[kind("a", "empty")]))
    assert error_of(ns, "pipelines", "p").startswith("PipelineState/p.spec.horizon: ")
    planned = ns.cli("backfill", "p", "--from=2025-01-01", "--to=2025-01-01", "--dry-run", code=1)
    assert planned.startswith("Error: PipelineState/p.spec.horizon: ")


@pytest.mark.parametrize("name", ["/", ".", "..", "p/", "p/status", "../pipelineruns"])
@pytest.mark.soak
def test_a_name_that_reads_as_a_path_finds_nothing(ns, name):
    ns.create(manifest("Pipeline", "p", tasks=[kind("a", "empty")]))
    ns.create(manifest("PipelineRun", "run", pipeline=name))
    assert ns.until(lambda status: status.get("reason"), "run")["reason"] == "InvalidSpec"
    assert f"there is no pipeline {name!r}" in ns.cli("pause", name, code=1)


def test_why_tells_of_a_status_that_cannot_be_written(ns):
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["pipelineruns/status"]}
    only_here = {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only_here},
            "validations": [{"expression": "false", "message": "frozen for the audit"}],
        },
        "validatingadmissionpolicybindings": {"policyName": ns.name, "validationActions": ["Deny"]},
    }
    root = f"{ns.api.server}/apis/admissionregistration.k8s.io/v1"
    for plural, spec in specs.items():
        assert ns.api.post(f"{root}/{plural}", json={"metadata": {"name": ns.name}, "spec": spec}).ok
    ns.create(manifest("PipelineRun", "probe", pipeline="none"))
    probe = "patch", "dwr/probe", "--subresource=status", "--type=merge", "-p", '{"status": {"late": true}}'
    eventually(lambda: "frozen" in ns.kubectl(*probe, "--dry-run=server", check=False).stderr)

    ns.start(kind("a", "approval"))
    eventually(lambda: "frozen for the audit" in ns.cli("why", "test"))
    assert "phase" not in ns.status()
    assert ns.api.delete(f"{root}/validatingadmissionpolicybindings/{ns.name}").ok
    ns.task("a", reason="WaitingForApproval")
    eventually(lambda: "frozen" not in ns.cli("why", "test"))


def test_a_schedule_and_a_child_wait_for_a_quota_of_runs(ns):
    ns.create(manifest("Pipeline", "child", tasks=[kind("a", "empty")]))
    quota(ns, "q", **{"count/pipelineruns.dagwright.dev": "1"})
    ns.start(kind("a", "runPipeline", pipeline="child"))
    assert ns.task("a", reason="WaitingForQuota")["waitsFor"] == {"quota": "q"}
    ns.create(manifest("Pipeline", "p", schedule=ONE_DAY, tasks=[kind("a", "empty")]))
    assert "exceeded quota: q" in error_of(ns, "pipelines", "p")
    ns.delete("resourcequotas", "q")
    assert (ns.finished()["phase"], ns.status()["tasks"]["a"]["attempt"]) == ("Succeeded", 1)
    eventually(
        lambda: ns.get("pipelineruns", "p-20250101-000000") and "error" not in ns.get("pipelines", "p")["status"]
    )
