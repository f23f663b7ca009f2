"""What has finished gives way to a full quota, and no quota or policy keeps a pod from being stopped."""

import contextlib
import time

import pytest

from tests.support import bash, config_map, container, manifest, phases, secret
from tests.support.admission import job_task, plain_pod, policy, quota
from tests.support.stack import eventually

pytestmark = pytest.mark.stack


def names(ns, plural):
    return {each["metadata"]["name"] for each in ns.list(plural) if "deletionTimestamp" not in each["metadata"]}


@pytest.mark.soak
def test_the_oldest_success_gives_way_and_leaves_its_log(ns, busybox):
    def say(name, code=0, **fields):
        return container(name, "sh", "-c", f"echo I am {name}; exit {code}", image=busybox, **fields)

    quota(ns, "few", **{"count/pods": "4"})
    eventually(lambda: ns.get("serviceaccounts", "default"))
    ns.create(plain_pod("not-ours"))
    old = ns.run(say("bad", 1), say("item", forEach=[1]), name="old")
    ns.released()
    younger = ns.run(say("younger"), name="younger")
    ns.released()
    last = ns.run(say("last"), name="last")
    kept = old["tasks"]["bad"]["pod"], younger["tasks"]["younger"]["pod"], last["tasks"]["last"]["pod"]
    assert names(ns, "pods") == {"not-ours", *kept}
    assert "I am item" in ns.cli("logs", "old", "item[0]")

    status = ns.run(*map(say, "abcde"))
    assert [(task["phase"], task["attempt"]) for task in status["tasks"].values()] == [("Succeeded", 1)] * 5
    assert "not-ours" in names(ns, "pods")


def test_only_pods_in_the_quotas_scope_give_way(ns, busybox):
    sized = container("sized", "true", image=busybox, resources={"requests": {"cpu": "10m"}})
    quota(ns, "few", ["BestEffort"], **{"count/pods": "1"})
    status = ns.run(sized, container("a", "true", image=busybox, after=["sized"]), bash("b", after=["a"]))
    assert names(ns, "pods") == {status["tasks"][name]["pod"] for name in ("sized", "b")}


def test_room_is_kept_for_the_pod_of_a_job(ns, busybox):
    job = job_task(ns, "job", "true") | {"dependsOn": ["first"]}
    quota(ns, "few", **{"count/pods": "2"})
    assert ns.run(container("first", "true", image=busybox), job)["phase"] == "Succeeded"


def test_the_tails_of_logs_give_way_to_a_definition_and_an_output(ns):
    old = ns.run(bash("bad", "echo why; false", retries=2, retryDelay="0s"), name="old")
    ns.released()
    ns.create(config_map("users-log"))
    before = names(ns, "configmaps")
    quota(ns, "few", configmaps=str(len(before)))
    status = ns.run(bash("large", 'printf "%05000d" 7 > "$DAGWRIGHT_OUTPUT"'))
    assert status["phase"] == "Succeeded"
    assert before - names(ns, "configmaps") == {f"{each['pod']}-log" for each in old["tasks"]["bad"]["history"]}


@pytest.mark.parametrize("obstacle", ["quota", "policy"])
def test_pods_are_stopped_though_their_deadline_cannot_be_set(ns, busybox, obstacle):
    wait = "trap exit TERM; sleep 600 & wait"
    sidecar = {"spec": {"containers": [{"name": "side", "image": busybox, "command": ["sh", "-c", wait]}]}}
    tasks = [
        container("slow", "sh", "-c", f"echo so far; {wait}", image=busybox, timeout="2s"),
        bash("lingering", "echo done", podTemplate=sidecar),
        bash("endless", wait),
    ]
    with contextlib.ExitStack() as stack:
        if obstacle == "quota":
            quota(ns, "none", ["Terminating"], pods="0")
        else:
            stack.enter_context(policy(ns, "request.operation == 'CREATE'"))
        ns.start(*tasks)
        ns.task("slow", phase="Failed", reason="Timeout")
        ns.task("lingering", phase="Succeeded")
        ns.task("endless", phase="Running")
        ns.patch("pipelineruns", "test", manifest("PipelineRun", "test", requests=[{"id": "1", "action": "Cancel"}]))
        assert phases(ns.finished()) == {"slow": "Failed", "lingering": "Succeeded", "endless": "Cancelled"}
        eventually(lambda: all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in ns.list("pods")))
    assert "so far" in ns.cli("logs", "test", "slow")
    assert "done" in ns.cli("logs", "test", "lingering")
    # Each change wakes the run, which would else back off for up to half a minute.
    eventually(lambda: ns.kubectl("annotate", "--overwrite", "dwr/test", f"at={time.time()}") and not ns.list("pods"))


def checked_task(ns, busybox, amounts, **fields):
    ns.create(secret("db", password="correct-horse-battery"))
    script, resources = "echo rows=42 > $DAGWRIGHT_OUTPUT", {"requests": amounts, "limits": amounts}
    return container("a", "sh", "-c", script, image=busybox, connections=["db"], resources=resources, **fields)


@pytest.mark.parametrize(("bound", "memory"), [("max", "100Mi"), ("min", "300Mi")])
def test_the_check_of_an_output_fits_wherever_its_task_does(ns, busybox, bound, memory):
    amounts = {"cpu": "400m", "memory": memory}
    ns.create(
        {"kind": "LimitRange", "metadata": {"name": "r"}, "spec": {"limits": [{"type": "Container", bound: amounts}]}}
    )
    assert ns.run(checked_task(ns, busybox, amounts))["tasks"]["a"]["output"] == '"rows=42"'
