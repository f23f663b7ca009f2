"""Finding out what is wrong with a run, and putting it right."""

import json
import shlex
import sys

import pytest
import yaml

from tests.support import bash, container, env, kind, manifest, output, phases
from tests.support.stack import command, eventually

pytestmark = pytest.mark.stack


def follow_advice(ns, advice):
    """Runs the first command that `why` printed."""
    program, *words = shlex.split(advice.partition("To put it right:\n")[2].splitlines()[0], comments=True)
    command(*([sys.executable, "-m"] if program == "dagwright" else []), program, *words)


def test_a_fixed_task_is_cleared_with_the_latest_definition(ns):
    def tasks(script):
        b = bash("b", script, after=["a"], env=env(FROM_A="{{ outputs.a }}"))
        return [bash("a", "echo $RANDOM$RANDOM > $DAGWRIGHT_OUTPUT"), b, bash("c", after=["b"])]

    ns.start(*tasks("echo the disk is full; exit 1"))
    before = ns.finished()
    ns.patch("pipelines", "test", {"spec": {"tasks": tasks("sleep 600")}})
    ns.cli("trigger", "test", "--name=other")
    other = ns.task("b", "other", phase="Running")
    ns.patch("pipelines", "test", {"spec": {"tasks": tasks("echo $FROM_A | tee $DAGWRIGHT_OUTPUT")}})

    advice = ns.cli("why", "test")
    assert "│ the disk is full" in advice
    assert "dagwright clear test --failed" in advice
    assert "b  Failed, runs again" in ns.cli("clear", "test", "b", "--latest", "--dry-run")
    assert ns.status() == before
    ns.cli("clear", "test", "b", "--latest", "--wait")

    after = ns.status()
    assert after["tasks"]["a"] == before["tasks"]["a"]
    assert output(after, "b") == output(before, "a")
    assert [(each["attempt"], each["reason"]) for each in after["tasks"]["b"]["history"]] == [(1, "Error")]
    assert ns.status("other")["tasks"]["b"] == other
    assert ns.cli("logs", "test", "b") == f"{output(before, 'a')}\n"
    assert ns.cli("logs", "test", "b", "--attempt=1") == "the disk is full\n"
    ns.delete("pods", before["tasks"]["b"]["pod"])
    eventually(lambda: not ns.get("pods", before["tasks"]["b"]["pod"]))
    eventually(lambda: ns.cli("logs", "test", "b", "--attempt=1") == "the disk is full\n")


@pytest.mark.parametrize("kept", [100, 1])
def test_clearing_a_failed_day_frees_the_next(ns, kept):
    days = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-02", "catchup": True}
    first, second = "test-20250101-000000", "test-20250102-000000"
    check = bash("b", "test $TRY != 2025-01-01/1", after=["a"], env=env(TRY="{{ ds }}/{{ attempt }}"))
    tasks = [{"name": "a", "empty": {}, "dependsOnPast": True, "waitForDownstream": True}, check]
    history = {"succeeded": 2, "failed": kept}
    ns.create(manifest("Pipeline", "test", tasks=tasks, schedule=days, maxActiveRuns=1, history=history))
    eventually(lambda: ns.get("pipelineruns", second))
    ns.until(lambda status: "2025-01-01" in status.get("message", ""), second)
    advice = ns.cli("why", second)
    assert f"dagwright clear {first} --failed" in advice
    follow_advice(ns, advice)
    later, earlier = ns.finished(second), ns.status(first)
    assert (earlier["phase"], later["phase"]) == ("Succeeded", "Succeeded")
    assert earlier["finishedAt"] <= later["tasks"]["b"]["startedAt"]


def test_a_task_is_cleared_over_a_range_of_dates(ns):
    days = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-03", "catchup": True}
    ns.create(manifest("Pipeline", "test", tasks=[bash("a", dependsOnPast=True)], schedule=days))
    eventually(lambda: [run["status"]["phase"] for run in ns.runs()] == ["Succeeded"] * 3)
    words = "clear", "test", "a", "--from=2025-01-02", "--to=2025-01-03"
    assert ns.cli(*words, "--dry-run").count("runs again") == 2
    ns.cli(*words, "--wait")
    tasks = [run["status"]["tasks"]["a"] for run in ns.runs()]
    assert [task["attempt"] for task in tasks] == [1, 2, 2]
    assert tasks[1]["finishedAt"] <= tasks[2]["startedAt"]


def test_a_cleared_run_is_not_pruned_and_a_cancelled_one_stays_cancelled(ns):
    work = bash("a", "test $TRY = 1 || sleep 600", env=env(TRY="{{ attempt }}"))
    tasks = [work, bash("tidy", after=["a"], triggerRule="all_done")]
    ns.create(manifest("Pipeline", "test", tasks=tasks, history={"succeeded": 1}))
    ns.cli("trigger", "test", "--name=test", "--wait")
    ns.cli("clear", "test", "--all")
    for name in ("second", "third"):
        ns.cli("trigger", "test", "--name", name, "--wait")
    eventually(lambda: not ns.get("pipelineruns", "second"))
    ns.task("a", phase="Running")
    ns.cli("cancel", "test", "--comment=wrong day")
    status = ns.finished()
    assert (status["phase"], phases(status)) == ("Cancelled", {"a": "Cancelled", "tidy": "Cancelled"})
    assert "wrong day" in status["message"]
    assert "ended already" in ns.cli("cancel", "test", code=1)
    assert (ns.status()["phase"], ns.status()["tasks"]) == ("Cancelled", status["tasks"])


def test_why_names_who_holds_a_pool_and_then_the_approval(ns):
    ns.create(manifest("Pool", "db", slots=1))
    ns.start(bash("hog", "sleep 600", pool="db"), name="holder")
    ns.task("hog", "holder", phase="Running")
    ns.start(bash("a", pool="db"), kind("gate", "approval", after=["a"]))
    ns.task("a", reason="WaitingForPool")
    eventually(lambda: ns.get("pools", "db")["status"].get("holders"))
    advice = ns.cli("why", "test")
    assert "held by holder" in advice
    follow_advice(ns, advice)
    ns.task("gate", reason="WaitingForApproval")
    follow_advice(ns, ns.cli("why", "test"))
    assert ns.finished()["phase"] == "Succeeded"
    ns.cli("mark", "holder", "hog", "succeeded", "--wait")


def test_why_names_an_image_and_a_quota(ns):
    never = {"spec": {"containers": [{"name": "main", "imagePullPolicy": "Never"}]}}
    ns.start(container("a", "true", image="localhost/absent:1", podTemplate=never))
    ns.task("a", reason="ErrImageNeverPull")
    advice = ns.cli("why", "test")
    assert "localhost/absent:1" in advice
    assert "--latest" in advice
    ns.kubectl("create", "quota", "small", "--hard=pods=0")
    eventually(lambda: ns.get("resourcequotas", "small")["status"].get("used"))
    ns.start(bash("a"), name="second")
    ns.until(lambda status: "exceeded quota" in status.get("tasks", {}).get("a", {}).get("message", ""), "second")
    assert "kubectl edit resourcequota/small" in ns.cli("why", "second")


def test_trigger_get_and_follow(ns, monkeypatch):
    tasks = [bash("first", "echo one; sleep 2; echo two; exit $CODE", env=env(CODE="{{ params.code }}"))]
    tasks += [{"name": "second", "dependsOn": ["first"], "empty": {}}]
    ns.create(manifest("Pipeline", "test", tasks=tasks, params={"code": {"type": "integer", "default": 0}}))
    assert "code" in ns.cli("trigger", "test", "--param=code=x", code=1)
    assert json.loads(ns.cli("trigger", "test", "--param=code=3", "--dry-run"))["spec"]["params"] == {"code": 3}
    assert not ns.list("pipelineruns")

    assert "exit code 3" in ns.cli("trigger", "test", "--name=bad", "--param=code=3", "--wait", code=1)
    ns.cli("trigger", "test", "--name=good")
    assert ns.cli("logs", "good", "first", "--follow") == "one\ntwo\n"
    assert "good Succeeded" in ns.cli("get", "good", "--watch").strip().splitlines()[-1]
    assert [line.split()[:3] for line in ns.cli("get", "test").splitlines()[1:]] == [
        ["bad", "test", "Failed"],
        ["good", "test", "Succeeded"],
    ]
    assert yaml.safe_load(ns.cli("get", "runs", "bad", "-o", "yaml"))["status"] == ns.status("bad")
    assert (
        len(json.loads(command("kubectl", "dagwright", "get", "runs", "-o", "json", "-n", ns.name).stdout)["items"])
        == 2
    )
    assert "did you mean 'good'" in ns.cli("why", "god", code=1)

    line = f"dagwright logs -n {ns.name} good s"
    for name, value in {"_DAGWRIGHT_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": "5"}.items():
        monkeypatch.setenv(name, value)
    assert command("dagwright").stdout == "plain,second\n"


def test_a_rejected_gate_fails_the_run(ns):
    ns.start(kind("gate", "approval"))
    ns.task("gate", reason="WaitingForApproval")
    assert "not today" in ns.cli("approve", "test", "gate", "--reject", "--comment=not today", "--wait", code=1)


def test_each_way_of_not_reaching_dagwright_gets_one_line(ns, web, tmp_path, monkeypatch):
    def complaint(*options):
        [line] = ns.cli("get", *options, code=1).splitlines()
        return line

    def point_at(server):
        entries = {"contexts": {"cluster": "x", "user": "x"}, "clusters": {"server": server}, "users": {}}
        config = {key: [{"name": "x", key[:-1]: value}] for key, value in entries.items()}
        (tmp_path / "config").write_text(json.dumps(config | {"current-context": "x"}))

    assert "no context 'prod'" in complaint("--context=prod")
    # What this API server answers for a group that it does not have.
    missing = ns.api.get(f"{ns.api.server}/apis/absent.dagwright.dev/v1alpha1/namespaces/{ns.name}/pipelines")
    web.replies[f"/apis/dagwright.dev/v1alpha1/namespaces/{ns.name}/pipelines"] = (
        missing.status_code,
        {},
        missing.content,
    )
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    assert "KUBECONFIG" in complaint()
    point_at(web.url)
    assert "install the chart" in complaint()
    point_at("http://127.0.0.1:1")
    assert "check that the cluster is up" in complaint()


def test_a_cleared_run_waits_for_its_turn(ns):
    ns.start(kind("gate", "approval"), maxActiveRuns=1)
    ns.task("gate", reason="WaitingForApproval")
    ns.cli("cancel", "test")
    ns.cli("trigger", "test", "--name=second")
    ns.task("gate", "second", reason="WaitingForApproval")
    ns.cli("clear", "test", "--failed")
    assert ns.until(lambda status: status["reason"] != "Reopened")["reason"] == "WaitingForRunSlot"
    ns.cli("approve", "second", "gate")
    ns.task("gate", reason="WaitingForApproval")
    assert json.loads(ns.cli("get", "second", "--watch", "-o", "json"))["status"]["phase"] == "Succeeded"


def test_a_child_that_its_parent_cancelled_can_be_cleared(ns):
    ns.create(manifest("Pipeline", "kid", tasks=[kind("gate", "approval")]))
    ns.start(kind("call", "runPipeline", pipeline="kid"))
    child = ns.task("call", childSeen=True)["child"]
    ns.task("gate", child, reason="WaitingForApproval")
    ns.cli("cancel", "test")
    assert ns.finished(child)["phase"] == ns.finished()["phase"] == "Cancelled"
    ns.cli("clear", child, "--failed")
    ns.task("gate", child, reason="WaitingForApproval")
    ns.cli("approve", child, "gate", "--wait")


def test_a_large_run_can_be_read_while_its_status_is_packed(ns):
    steps = [kind(f"t{n}", "empty", ["first"]) for n in range(300)]
    ns.start(bash("first", "echo the log"), *steps, kind("gate", "approval", ["t299"]))
    ns.task("gate", reason="WaitingForApproval")
    assert list(ns.status()["tasks"]) == ["gate"]
    assert ns.cli("get", "test").count("✓ Succeeded") == 301
    assert (ns.cli("logs", "test", "first"), "approve test gate" in ns.cli("why", "test")) == ("the log\n", True)
    ns.cli("approve", "test", "gate", "--wait")
    assert len(ns.status()["tasks"]) == 302
