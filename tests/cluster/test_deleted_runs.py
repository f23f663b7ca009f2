"""A deleted run keeps its run slot and its date while its real pods are stopping."""

import pytest

from dagwright.api import names
from tests.support import bash, manifest
from tests.support.stack import controller_down, eventually

pytestmark = pytest.mark.stack
# The first run outlasts SIGTERM, until its grace period ends or the test deletes its pod by force.
SCRIPT = 'if [ "{{ params.slow }}" = yes ]; then trap "" TERM; echo ready; sleep 600; fi'
DATE = "2025-01-01"


def start_old(ns, grace, limit):
    task = bash("a", SCRIPT, podTemplate={"spec": {"terminationGracePeriodSeconds": grace}})
    spec = {"maxActiveRuns": limit, "params": {"slow": {"type": "string", "enum": ["yes", "no"], "default": "no"}}}
    ns.start(task, run={"logicalDate": DATE, "params": {"slow": "yes"}}, **spec)
    pod = ns.task("a", phase="Running")["pod"]
    eventually(lambda: "ready" in ns.log(pod))
    return pod


def starts_after(ns, run, pod):
    """The run is read first, so a pod that runs afterwards has overlapped it."""
    ns.until(lambda status: status["phase"] != "Queued", run)
    found = ns.get("pods", pod)
    return found is None or "running" not in found["status"]["containerStatuses"][0]["state"]


@pytest.mark.parametrize("policy", ["Background", "Foreground", "Orphan"])
def test_the_next_run_starts_only_when_the_pod_has_stopped(ns, policy):
    pod = start_old(ns, grace=8, limit=1)
    ns.create(manifest("PipelineRun", "next", pipeline="test"))
    ns.until(lambda status: status.get("reason") == "WaitingForRunSlot", "next")
    ns.delete("pipelineruns", "test", propagationPolicy=policy)
    ns.until(lambda status: "the pods of the deleted run test are still stopping" in status["message"], "next")
    assert starts_after(ns, "next", pod)
    assert ns.finished("next")["phase"] == "Succeeded"
    eventually(lambda: ns.get("pods", pod) is None)


@pytest.mark.exclusive
def test_the_date_stays_taken_across_a_restart_and_for_a_run_of_the_same_name(ns):
    pod = start_old(ns, grace=600, limit=5)
    ns.delete("pipelineruns", "test")
    eventually(lambda: names.FINALIZER not in ns.get("pods", pod)["metadata"].get("finalizers", ()))
    with controller_down():
        ns.create(manifest("PipelineRun", "test", pipeline="test", logicalDate=DATE))
        ns.create(manifest("PipelineRun", "other", pipeline="test", logicalDate="2025-01-02"))
    assert ns.finished("other")["phase"] == "Succeeded"
    assert (ns.status()["phase"], ns.status()["reason"]) == ("Queued", "WaitingForSameDate")
    ns.delete("pods", pod, gracePeriodSeconds=0)
    assert ns.finished()["phase"] == "Succeeded"
