"""Workspaces against quotas, races and crashes. The API server is the test's own, and no pod runs."""

import json

import pytest

from tests.support import bash, kind, manifest
from tests.support.admission import quota
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import own_controller
from tests.support.stack import eventually

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("claims")]
NOTHING, GATE = kind("a", "empty"), kind("gate", "approval")


def owners(ns):
    return {claim["metadata"]["labels"]["dagwright.dev/run"] for claim in ns.list("persistentvolumeclaims")}


def request(ns, run, **fields):
    uid = ns.get("pipelineruns", run)["metadata"]["uid"]
    ns.patch("pipelineruns", run, {"spec": {"requests": [{"id": fields["action"].lower(), "runUid": uid} | fields]}})


@pytest.mark.parametrize(
    "hard",
    [
        {"persistentvolumeclaims": "4"},
        {"requests.storage": "4100M"},
        {"fast.storageclass.storage.k8s.io/requests.storage": "4G"},
    ],
)
@pytest.mark.soak
def test_only_as_many_workspaces_as_needed_give_way(ns, tmp_path, hard):
    volume = {"size": "1000M", "storageClassName": "fast"}
    quota(ns, "few", **hard)
    with own_controller(ns, tmp_path):
        ns.run(NOTHING, name="kept", workspace=volume | {"keep": "1d"})
        for name in ("open", "cancelled"):
            ns.start(GATE, name=name, workspace=volume)
            ns.task("gate", name, reason="WaitingForApproval")
        request(ns, "cancelled", action="Cancel")
        ns.finished("cancelled")
        ns.run(NOTHING, name="succeeded", workspace=volume)

        for name, left in (("first", "cancelled"), ("second", "first")):
            ns.start(GATE, name=name, workspace=volume)
            ns.task("gate", name, reason="WaitingForApproval")
            assert owners(ns) == {"kept", "open", left, name}
        ns.start(NOTHING, name="third", workspace=volume)
        assert (
            "exceeded quota" in ns.until(lambda status: status.get("reason") == "WorkspaceRefused", "third")["message"]
        )


def test_a_claim_is_deleted_only_after_its_run_says_so_and_also_after_a_crash(ns, tmp_path):
    with own_controller(ns, tmp_path) as (process, proxy):
        proxy.kills = process
        proxy.after_write = lambda _, path: path.endswith("runs/test/status") and "workspaceFreedAt" in ns.status()
        ns.start(NOTHING, workspace={"keep": "0s"})
        process.wait(90)
    assert owners(ns) == {"test"}
    with own_controller(ns, tmp_path):
        eventually(lambda: not owners(ns))


def test_a_clear_that_the_controller_has_not_seen_keeps_the_claim(ns, tmp_path):
    quota(ns, "one", persistentvolumeclaims="1")
    with own_controller(ns, tmp_path) as (_, proxy):
        ns.start(GATE, workspace={})
        ns.task("gate", reason="WaitingForApproval")
        request(ns, "test", action="Approve", task="gate")
        claim = ns.finished()["workspace"]

        def clear_once_the_next_run_is_pinned(method, path):
            if (method, path.rpartition("/")[2]) == ("POST", "configmaps"):
                proxy.watch_delay = 2
                request(ns, "test", action="Clear")

        proxy.after_write = clear_once_the_next_run_is_pinned
        ns.start(NOTHING, name="next", workspace={})
        ns.until(lambda status: status.get("reason") == "WorkspaceRefused", "next")
        proxy.watch_delay = 0
        assert ns.until(lambda status: status["phase"] == "Running")["workspace"] == claim
        assert owners(ns) == {"test"}


@pytest.mark.soak
def test_a_claim_that_someone_has_deleted_counts_as_freed(ns, tmp_path):
    with own_controller(ns, tmp_path):
        ns.delete("persistentvolumeclaims", ns.run(NOTHING, workspace={"keep": "1d"})["workspace"])
    with own_controller(ns, tmp_path):
        ns.until(lambda status: "workspaceFreedAt" in status)


def test_on_autopilot_a_pod_with_affinity_asks_for_no_extended_run_time(ns, tmp_path):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    crd = manifest(
        "CustomResourceDefinition",
        "allowlistedworkloads.auto.gke.io",
        group="auto.gke.io",
        scope="Cluster",
        names={"kind": "AllowlistedWorkload", "plural": "allowlistedworkloads"},
        versions=[version],
    )
    ns.kubectl("create", "-f", "-", stdin=json.dumps(crd | {"apiVersion": "apiextensions.k8s.io/v1"}))
    eventually(lambda: not ns.kubectl("get", "--raw", "/apis/auto.gke.io/v1", check=False).returncode)
    with own_controller(ns, tmp_path):
        ns.start(bash("shared"), kind("alone", "http", url="http://localhost"), workspace={})
        eventually(lambda: len(ns.list("pods")) == 2)
    marks = {(each := pod["metadata"]["annotations"])["dagwright.dev/task"]: each for pod in ns.list("pods")}
    assert [name for name in marks if "cluster-autoscaler.kubernetes.io/safe-to-evict" in marks[name]] == ["alone"]


def cancelled_at_its_gate(ns, name, **spec):
    ns.create(manifest("PipelineRun", name, pipeline="p", **spec))
    ns.until(lambda status: status.get("phase") == "Running", name)
    request(ns, name, action="Cancel")
    return ns.finished(name)


@pytest.mark.soak
def test_cleared_runs_do_not_wait_for_each_others_claim_and_turn(ns, tmp_path):
    quota(ns, "one", persistentvolumeclaims="1")
    ns.create(manifest("Pipeline", "p", tasks=[GATE], workspace={}, maxActiveRuns=1))
    with own_controller(ns, tmp_path):
        cancelled_at_its_gate(ns, "later", logicalDate="2025-01-02")
    ns.create(manifest("PipelineRun", "earlier", pipeline="p", logicalDate="2025-01-01"))
    request(ns, "later", action="Clear")
    with own_controller(ns, tmp_path):
        ns.task("gate", "later", reason="WaitingForApproval")
        request(ns, "later", action="Approve", task="gate")
        ns.task("gate", "earlier", reason="WaitingForApproval")


def test_why_leads_to_the_quota_that_holds_the_first_run_in_line(ns, tmp_path):
    quota(ns, "none", persistentvolumeclaims="0")
    ns.create(manifest("Pipeline", "p", tasks=[NOTHING], workspace={}, maxActiveRuns=1))
    with own_controller(ns, tmp_path):
        for name, day, reason in (("first", 1, "WorkspaceRefused"), ("second", 2, "WaitingForRunSlot")):
            ns.create(manifest("PipelineRun", name, pipeline="p", logicalDate=f"2025-01-0{day}"))
            ns.until(lambda status, reason=reason: status.get("reason") == reason, name)
        assert "kubectl edit resourcequota/none" in ns.cli("why", "second")


@pytest.mark.parametrize("cause", ["deleted", "resized"])
def test_a_clear_of_everything_gets_a_new_claim(ns, tmp_path, cause):
    ns.create(manifest("Pipeline", "p", tasks=[bash("a", "true")], workspace={}))
    with own_controller(ns, tmp_path):
        old = cancelled_at_its_gate(ns, "test")["workspace"]
        if cause == "deleted":
            ns.delete("persistentvolumeclaims", old)
        else:
            ns.patch("pipelines", "p", {"spec": {"workspace": {"size": "5Gi"}}})
        ns.cli("clear", "test", "--all", "--latest")
        new = ns.until(lambda status: status["phase"] == "Running")["workspace"]
        size = ns.get("persistentvolumeclaims", new)["spec"]["resources"]["requests"]["storage"]
        assert (new != old, size) == (True, "1Gi" if cause == "deleted" else "5Gi")
        eventually(lambda: ns.get("persistentvolumeclaims", old) is None)
