"""Pods that cannot start, fail, linger or are refused."""

import re

import pytest

from dagwright.api.names import label_value
from tests.support import bash, container, phases
from tests.support.stack import eventually

pytestmark = pytest.mark.stack


@pytest.mark.soak
def test_a_pod_that_cannot_start_says_why_and_is_freed_at_its_start_timeout(ns):
    volume = {
        "volumes": [{"name": "v", "secret": {"secretName": "absent"}}],
        "containers": [{"name": "main", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}],
    }
    ns.start(
        bash("secret", connections=["absent"]),
        bash("volume", podTemplate={"spec": volume}),
        container("image", "true", image="localhost/no-such-image:1"),
        bash("node", podTemplate={"spec": {"nodeSelector": {"disk": "none"}}}),
        bash("needs-a-slot", startTimeout="5m"),
        defaults={"startTimeout": "15s"},
        maxActiveTasks=4,
    )
    told = {"secret": '"absent" not found', "volume": '"absent" not found', "image": "no-such", "node": "selector"}
    ns.until(
        lambda s: all(told[name] in s.get("tasks", {}).get(name, {}).get("message", "") for name in told), seconds=15
    )
    status = ns.finished()
    for name, reason in told.items():
        assert (status["tasks"][name]["phase"], status["tasks"][name]["reason"]) == ("Failed", "StartTimeout")
        assert reason in status["tasks"][name]["message"]
    assert phases(status)["needs-a-slot"] == "Succeeded"
    eventually(lambda: len(ns.list("pods")) == 1)


def test_quota_is_waited_for(ns, busybox):
    ns.kubectl("create", "quota", "one", "--hard=pods=1")
    ns.start(*(container(name, "true", image=busybox) for name in "abc"))
    waiting = ns.until(lambda status: status.get("reason") == "WaitingForQuota")
    assert "waiting for quota" in waiting["message"]
    status = ns.finished()
    assert [(task["phase"], task["attempt"]) for task in status["tasks"].values()] == [("Succeeded", 1)] * 3


def test_an_invalid_pod_fails_at_once_with_the_servers_message(ns):
    status = ns.run(
        bash("greedy", resources={"requests": {"cpu": 2}, "limits": {"cpu": 1}}),
        bash("typo", podTemplate={"spec": {"nodeSelecter": {"a": "b"}}}),
        bash("root", podTemplate={"spec": {"securityContext": {"runAsUser": 0}}}),
        defaults={"retries": 3},
    )
    told = {"greedy": "less than or equal to cpu limit", "typo": "nodeSelecter", "root": "violates PodSecurity"}
    for name, task in status["tasks"].items():
        assert (task["phase"], task["reason"], task["attempt"]) == ("Failed", "PodRefused", 1)
        assert told[name] in task["message"]


def test_long_names_give_distinct_pods_whose_logs_can_be_found(ns):
    names, pipeline = ["Load é/" + "x" * 192 + last for last in "12"], "p" * 80
    tasks = [bash(name, f"echo {name[-1]}/{{{{ attempt }}}}; test {{{{ attempt }}}} = 2") for name in names]
    status = ns.run(*tasks, name=pipeline, defaults={"retries": 1, "retryDelay": "0s"})
    assert status["phase"] == "Succeeded"
    assert len(ns.released()) == 4
    for name in names:
        task = status["tasks"][name]
        assert [ns.log(task["history"][0]["pod"]), ns.log(task["pod"])] == [f"{name[-1]}/1\n", f"{name[-1]}/2\n"]
        pods = ns.list("pods", labelSelector=f"dagwright.dev/task={label_value(name)}")
        assert [pod["metadata"]["annotations"]["dagwright.dev/task"] for pod in pods] == [name, name]


def test_how_failures_are_told(ns, busybox):
    init = {"name": "prepare", "image": busybox, "command": ["false"]}
    failing_sidecar = {"name": "side", "image": busybox, "command": ["false"]}
    status = ns.run(
        container("exit", "sh", "-c", "echo first; echo the cause; exit 3", image=busybox),
        container("program", "no-such-program", image=busybox),
        bash("memory", "x=$(head -c 300000000 /dev/zero | tr '\\0' x)", resources={"limits": {"memory": "64Mi"}}),
        bash("init", podTemplate={"spec": {"initContainers": [init]}}),
        bash("sidecar", "sleep 1", podTemplate={"spec": {"containers": [failing_sidecar]}}),
        bash("bare-image", image=busybox),
        bash("clean-up", after=["exit"], triggerRule="all_done"),
    )
    told = {name: (task.get("reason"), task.get("message")) for name, task in status["tasks"].items()}
    assert told["exit"] == ("Error", "exit code 3: the cause")
    assert told["program"][0] == "StartError"
    assert "executable file not found" in told["program"][1]
    assert told["memory"] == (
        "OOMKilled",
        "the task ran out of memory; its limit is 64Mi; raise resources.limits.memory",
    )
    assert told["init"][0] == "InitContainerFailed"
    assert re.fullmatch(r"prepare ended with exit code 1; see kubectl logs \S+ -c prepare", told["init"][1])
    assert "the image needs bash" in told["bare-image"][1]
    assert [phases(status)["sidecar"], phases(status)["clean-up"], status["phase"]] == ["Succeeded"] * 2 + ["Failed"]


def test_timeouts_stop_the_pod_and_keep_its_log(ns, busybox):
    script = "trap 'echo stopping; exit 0' TERM; sleep 600 & wait"
    ns.start(bash("slow", script), bash("never", after=["slow"], triggerRule="all_done"), name="whole", timeout="5s")
    status = ns.run(
        bash("script", script), container("program", "sh", "-c", script, image=busybox), defaults={"timeout": "2s"}
    )
    for task in status["tasks"].values():
        assert (task["phase"], task["reason"]) == ("Failed", "Timeout")
        assert ns.log(task["pod"]) == "stopping\n"
    whole = ns.finished("whole")
    assert (whole["reason"], phases(whole)) == ("RunTimeout", {"slow": "Cancelled", "never": "Cancelled"})


def test_deleting_a_run_removes_its_pods(ns):
    ns.start(bash("slow", "sleep 600"))
    ns.task("slow", phase="Running")
    ns.delete("pipelineruns", "test")
    eventually(lambda: not ns.list("pods"))


def test_a_pod_for_an_attempt_that_is_closed_is_swept_away(ns, busybox):
    status = ns.run(container("a", "true", image=busybox))
    [pod] = ns.released()
    ns.delete("pods", pod["metadata"]["name"])
    eventually(lambda: not ns.list("pods"))
    # As if a controller that has been replaced got its create through only now.
    metadata = {key: pod["metadata"][key] for key in ("name", "labels", "annotations", "ownerReferences")}
    metadata["labels"]["dagwright.dev/active"] = "true"
    pod["spec"]["containers"][0]["command"] = ["sh", "-c", "trap exit TERM; sleep 600 & wait"]
    ns.create({"kind": "Pod", "metadata": metadata | {"finalizers": ["dagwright.dev/outcome"]}, "spec": pod["spec"]})
    eventually(lambda: not ns.list("pods"))
    assert ns.status() == status
