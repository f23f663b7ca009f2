"""Nodes that are drained or lose power in mid-task, with tasks that write to a ledger outside the cluster."""

import itertools
import json
import time
from collections import Counter

import pytest

from tests.support import bash, container, env, output
from tests.support.stack import CONTROLLERS, command, controller, eventually, nodes, setting

pytestmark = pytest.mark.stack

# An attempt tells the ledger that it is at work until the reply is "go". It also signs a file in the workspace.
WORK = """
note() { wget -q -O - "$LEDGER/$1"; }
trap 'sleep 1; note stopping; exit 0' TERM
echo "$TASK" >> "$DAGWRIGHT_WORKSPACE/$TASK"
note began
until [ "$(note working)" = go ]; do sleep 0.3; done
note ended
"""
READ = bash("read", 'cd "$DAGWRIGHT_WORKSPACE"; echo $(cat a b) > "$DAGWRIGHT_OUTPUT"', after=["a", "b"])


class Ledger:
    def __init__(self, web):
        self._web = web

    def task(self, name, **pod):
        variables = env(LEDGER=f"{self._web.url}/{name}/{{{{ attempt }}}}", TASK=name)
        fields = {"env": variables, "disruptionRetries": 1, "retryDelay": "0s", "podTemplate": {"spec": pod}}
        return container(name, "sh", "-c", WORK, image=setting("STACK_BUSYBOX"), **fields)

    def lines(self, task):
        """Returns the task's attempts and events, in the order in which they came."""
        lines = (request["path"].split("/")[1:] for request in self._web.requests)
        return [(int(attempt), event) for name, attempt, event in lines if name == task]

    def wait_for(self, task, attempt):
        eventually(lambda: (attempt, "began") in self.lines(task), 180)

    def let_end(self, task, *attempts):
        self._web.replies |= {f"/{task}/{attempt}/working": (200, {}, b"go") for attempt in attempts}

    def check(self, status, task, *interruptions):
        """Asserts that an attempt ran for each interruption and then one to its end, each once and after the last."""
        entry, lines = status["tasks"][task], self.lines(task)
        # A pod is replaced if the scheduler holds it to the workspace's old node. It must leave no line.
        earlier = [each for each in entry.get("history", ()) if each["reason"] != "Unschedulable"]
        assert (entry["phase"], tuple(each["reason"] for each in earlier)) == ("Succeeded", interruptions)
        attempts = [*(each["attempt"] for each in earlier), last := entry["attempt"]]
        assert [attempt for attempt, _ in itertools.groupby(attempt for attempt, _ in lines)] == attempts, lines
        marks = Counter(line for line in lines if line[1] in ("began", "ended"))
        assert marks == Counter([*((attempt, "began") for attempt in attempts), (last, "ended")])


@pytest.fixture
def ledger(web):
    return Ledger(web)


@pytest.fixture
def _cluster_restored():
    """Afterwards both nodes take pods and one controller leads, however the test ended."""
    yield
    try:
        command("kubectl", "uncordon", *nodes())
        for node in nodes():
            # This fails where there is no such taint.
            command("kubectl", "taint", "node", node, "node.kubernetes.io/out-of-service-", check=False)
            command("hack/stack", "start-node", node)
        eventually(lambda: not any(each["spec"].get("taints") for each in items("nodes", *nodes())), 120)
        controller("rollout", "status", "deployment/dagwright", "deployment/dagwright-store")
    finally:
        controller("scale", "deployment/dagwright", "--replicas=1")
    eventually(lambda: len(pods := replicas()) == 1 and leader() in pods, 180)


def disruptive(test):
    return pytest.mark.exclusive(pytest.mark.usefixtures("_cluster_restored")(test))


def items(*what):
    return json.loads(controller("get", *what, "--output=json"))["items"]


def replicas():
    """Returns the node of each of the controller's pods."""
    pods = items("pods", CONTROLLERS)
    return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}


def leader():
    return controller("get", "lease/dagwright", "--output=jsonpath={.spec.holderIdentity}").rpartition("-")[0]


def leaders_node_and_the_other():
    node = eventually(lambda: replicas().get(leader()))
    [other] = set(nodes()) - {node}
    return node, other


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def start_on(node, ns, ledger, *tasks, **spec):
    """Starts a run whose first attempts are on this node, though nothing ties later ones to it."""
    [other] = set(nodes()) - {node}
    command("kubectl", "cordon", other)
    ns.start(*tasks, READ, **spec)
    for task in tasks:
        ledger.wait_for(task["name"], 1)
        ledger.let_end(task["name"], *range(2, 13))
    command("kubectl", "uncordon", other)


def node_of(ns, status, task):
    return ns.get("pods", status["tasks"][task]["pod"])["spec"]["nodeName"]


@disruptive
def test_a_drain_moves_tasks_that_share_a_workspace_and_the_controller(ns, ledger):
    drained, other = leaders_node_and_the_other()
    start_on(drained, ns, ledger, ledger.task("a"), ledger.task("b"), workspace={"size": "1Mi"})
    command("kubectl", "drain", drained, "--ignore-daemonsets", "--delete-emptydir-data", "--force", "--timeout=3m")
    status = ns.finished()
    for task in "ab":
        ledger.check(status, task, "Evicted")
        assert (1, "stopping") in ledger.lines(task)
    assert ([node_of(ns, status, task) for task in "ab"], output(status, "read")) == ([other] * 2, "a a b b")


@disruptive
@pytest.mark.soak
def test_a_node_that_loses_power_with_the_only_controller_is_waited_for_until_it_is_out_of_service(ns, ledger):
    killed, other = leaders_node_and_the_other()
    # Kubernetes evicts this pod as soon as the node is silent, and would leave the other for five minutes.
    at_once = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "tolerationSeconds": 0}
    tasks = ledger.task("a", tolerations=[at_once]), ledger.task("b")
    start_on(killed, ns, ledger, *tasks, workspace={"size": "1Mi"})
    command("hack/stack", "kill-node", killed)

    # Only a controller that has moved to the other node can say this.
    status = ns.until(lambda status: status["tasks"]["a"].get("reason") == "NodeUnreachable", seconds=180)
    assert killed in status["tasks"]["a"]["message"]
    time.sleep(4)
    assert [ns.status()["tasks"][task]["attempt"] for task in "ab"] == [1, 1]

    command("kubectl", "taint", "node", killed, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
    status = ns.finished()
    assert ([node_of(ns, status, task) for task in "ab"], output(status, "read")) == ([other] * 2, "a a b b")
    # The node comes back with the first attempts' containers on its disk, and must not run them again.
    command("hack/stack", "start-node", killed)
    eventually(lambda: all(pod["spec"]["nodeName"] == other for pod in ns.list("pods")))
    for task in "ab":
        ledger.check(status, task, "NodeLost")


@disruptive
def test_a_standby_carries_on_when_the_leaders_node_loses_power_and_retries_a_task_when_it_is_back(ns, ledger):
    controller("scale", "deployment/dagwright", "--replicas=2")
    controller("rollout", "status", "deployment/dagwright")
    assert sorted(replicas().values()) == nodes()
    killed, other = leaders_node_and_the_other()
    [standby] = replicas().keys() - {leader()}
    tasks = ledger.task("a", **on(killed)), ledger.task("b", **on(other))
    ns.start(*tasks, READ, workspace={"size": "1Mi", "accessMode": "ReadWriteMany"})
    for task in "ab":
        ledger.wait_for(task, 1)
    command("hack/stack", "kill-node", killed)

    ledger.let_end("b", 1)
    ns.task("b", phase="Succeeded")
    assert (leader(), ns.status()["tasks"]["a"]["attempt"]) == (standby, 1)

    ledger.let_end("a", 2)
    command("hack/stack", "start-node", killed)
    status = ns.finished()
    ledger.check(status, "a", "PodLost")
    ledger.check(status, "b")
    assert output(status, "read") == "a a b"


def test_a_task_reaches_a_service_on_the_other_node_by_its_name(ns, busybox):
    here, there = nodes()
    serve = "echo hello > /tmp/index.html; exec httpd -f -p 8080 -h /tmp"
    pod = {"metadata": {"labels": {"app": "greeter"}}, "spec": on(there) | {"terminationGracePeriodSeconds": 1}}
    spec = {"selector": {"app": "greeter"}, "ports": [{"port": 80, "targetPort": 8080}]}
    ns.create({"kind": "Service", "metadata": {"name": "greeter"}, "spec": spec})
    # A Service takes a moment to lead to a new pod.
    call = f'until timeout 5 wget -q -O "$DAGWRIGHT_OUTPUT" http://greeter.{ns.name}.svc; do sleep 0.3; done'
    ns.start(
        container("serve", "sh", "-c", serve, image=busybox, podTemplate=pod),
        container("call", "sh", "-c", call, image=busybox, podTemplate={"spec": on(here)}),
    )
    ns.task("call", phase="Succeeded")
    assert output(ns.status(), "call") == "hello"
