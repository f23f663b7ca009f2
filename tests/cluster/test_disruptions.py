"""Pods that are deleted, evicted or lost. Never success, never a hang, never two attempts at once."""

import time

import pytest

from tests.support import bash, container, output, phases
from tests.support.stack import controller_down, eventually, nodes

pytestmark = pytest.mark.stack

# The first attempt takes a second to exit 0 on SIGTERM; the second succeeds.
SCRIPT = "test {{ attempt }} = 2 && exit 0; trap 'sleep 1; exit 0' TERM; echo up; sleep 600 & wait"
RETRY = {"retries": 1, "retryDelay": "0s"}


def running(ns, name, run="test"):
    pod = ns.task(name, run, phase="Running")["pod"]
    eventually(lambda: ns.log(pod) == "up\n")
    return pod


def assert_one_new_attempt(task, *reasons):
    assert (task["phase"], task["attempt"]) == ("Succeeded", 2)
    [first] = task["history"]
    assert first["reason"] in reasons
    assert first["finishedAt"] <= task["startedAt"]


@pytest.mark.parametrize(
    ("disrupt", "reason"),
    [
        (lambda ns, pod: ns.delete("pods", pod), "PodDeleted"),
        (lambda ns, pod: ns.delete("pods", pod, gracePeriodSeconds=0), "PodDeleted"),
        (lambda ns, pod: ns.evict(pod), "Evicted"),
    ],
    ids=["delete", "force-delete", "evict"],
)
def test_a_running_pod_that_is_taken_away(ns, busybox, disrupt, reason):
    ns.start(
        bash("script", SCRIPT, **RETRY),
        container("program", "sh", "-c", SCRIPT, image=busybox, **RETRY),
        bash("once", SCRIPT),
    )
    for name in ("script", "program", "once"):
        disrupt(ns, running(ns, name))
    tasks = ns.finished()["tasks"]
    assert_one_new_attempt(tasks["script"], reason)
    assert_one_new_attempt(tasks["program"], reason)
    assert (tasks["once"]["phase"], tasks["once"]["attempt"]) == ("Failed", 1)
    eventually(lambda: len(ns.released()) == 2)


@pytest.mark.soak
def test_a_pod_that_the_kubelet_evicts(ns, busybox):
    script = "head -c 9000000 /dev/zero > /tmp/full; " + SCRIPT
    task = container("a", "sh", "-c", script, image=busybox, resources={"limits": {"ephemeral-storage": "1Mi"}})
    ns.start(task)
    task = ns.finished(seconds=180)["tasks"]["a"]
    assert (task["phase"], task["reason"]) == ("Failed", "Evicted")


def test_a_pending_pod_is_replaced_for_free_only_if_it_was_never_bound(ns):
    gate = {"spec": {"schedulingGates": [{"name": "test/hold"}]}}
    ns.start(bash("unbound", podTemplate=gate), bash("bound", connections=["late"], **RETRY))
    ns.delete("pods", ns.task("unbound", reason="SchedulingGated")["pod"])
    ns.delete("pods", ns.task("bound", reason="CreateContainerConfigError")["pod"])
    ns.patch("pods", ns.task("unbound", attempt=2, reason="SchedulingGated")["pod"], {"spec": {"schedulingGates": []}})
    assert ns.task("bound", attempt=2)["spent"] == {"retries": 1}
    ns.kubectl("create", "secret", "generic", "late")
    for task in ns.finished()["tasks"].values():
        assert_one_new_attempt(task, "PodDeleted")


def test_a_pod_that_the_kubelet_rejects_is_replaced_for_free(ns):
    ns.start(bash("a", resources={"requests": {"cpu": 1000}}, podTemplate={"spec": {"nodeName": nodes()[0]}}))
    task = ns.until(lambda status: status.get("tasks", {}).get("a", {}).get("attempt", 0) > 1)["tasks"]["a"]
    assert task["history"][0]["reason"] == "OutOfcpu"
    assert list(task["spent"]) == ["replacements"]


@pytest.mark.soak
def test_a_pod_whose_finalizer_was_torn_off(ns):
    ns.start(bash("a", SCRIPT, disruptionRetries=1))
    pod = running(ns, "a")
    ns.patch("pods", pod, {"metadata": {"finalizers": None}})
    ns.delete("pods", pod, gracePeriodSeconds=0)
    assert ns.task("a", reason="PodVanished")["attempt"] == 1
    assert_one_new_attempt(ns.finished()["tasks"]["a"], "PodLost")


def test_a_silent_node_is_waited_for_until_it_is_gone(ns, api):
    nodes, name = f"{api.server}/api/v1/nodes", ns.name
    silent = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    assert api.post(nodes, json={"metadata": {"name": name}, "spec": {"unschedulable": True}, "status": silent}).ok
    try:
        ns.start(bash("a", podTemplate={"spec": {"nodeName": name}}, disruptionRetries=1))
        pod = eventually(lambda: ns.list("pods"))[0]["metadata"]["name"]
        # No kubelet is there, so the test reports what the real one had, and then what the control plane does.
        state = {
            "name": "main",
            "image": "i",
            "imageID": "i",
            "ready": True,
            "restartCount": 0,
            "state": {"running": {}},
        }
        ns.patch("pods", f"{pod}/status", {"status": {"phase": "Running", "containerStatuses": [state]}})
        ns.task("a", phase="Running")
        ns.delete("pods", pod)
        ns.patch("pods", f"{pod}/status", {"status": {"phase": "Failed"}})
        assert "out-of-service" in ns.task("a", reason="NodeUnreachable")["message"]
        time.sleep(4)
        assert ns.status()["tasks"]["a"]["attempt"] == 1
    finally:
        api.delete(f"{nodes}/{name}")
    assert ns.task("a", attempt=2)["history"][0]["reason"] == "NodeLost"


@pytest.mark.exclusive
def test_what_happens_while_the_controller_is_down(ns, busybox):
    finish_on_cue = "echo up; until test -e /tmp/go; do sleep 0.1; done; echo done > $DAGWRIGHT_OUTPUT"
    ns.start(
        bash("script", SCRIPT, **RETRY),
        container("program", "sh", "-c", SCRIPT, image=busybox, **RETRY),
        bash("finished", finish_on_cue),
        bash("next", after=["finished"]),
    )
    pods = {name: running(ns, name) for name in ("script", "program", "finished")}
    with controller_down():
        ns.kubectl("exec", pods["finished"], "--", "touch", "/tmp/go", check=False)
        eventually(lambda: ns.get("pods", pods["finished"])["status"]["phase"] == "Succeeded")
        for pod in pods.values():
            ns.delete("pods", pod)
        eventually(lambda: ns.get("pods", pods["program"])["status"]["phase"] == "Succeeded")
    status = ns.finished()
    assert_one_new_attempt(status["tasks"]["script"], "PodDeleted")
    assert_one_new_attempt(status["tasks"]["program"], "PodDeleted")
    assert (status["tasks"]["finished"]["attempt"], output(status, "finished")) == (1, "done")
    assert phases(status)["next"] == "Succeeded"
