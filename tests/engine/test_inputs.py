"""A result belongs to what it was made from."""

from dataclasses import replace

import pytest

from dagwright.engine.task.observations import NotCreated
from tests.support import bash, env, kind, python
from tests.support.engine import FAILED, START, Simulation, succeeded


def reader(**fields):
    return bash("b", after=["a"], env=env(X="{{ outputs.a }}"), **fields)


def test_a_retry_waits_for_the_new_output_of_a_cleared_task():
    run = Simulation(bash("a"), reader(retries=1)).end("a", succeeded("old")).end("b", FAILED)
    run.ask(action="Clear", task="a")
    assert run.step(60).open == ["a"]
    assert run.end("a", succeeded("new")).rendered("b").env[0].value == "new"
    assert (run["b"].inputs, run["b"].history[0].inputs) == ({"a": 2}, {"a": 1})


def test_so_does_a_task_that_waits_for_a_slot():
    run = Simulation(bash("a"), bash("hog", after=["a"]), reader(), maxActiveTasks=1).end("a", succeeded("old"))
    run.ask(action="Clear", task="a")
    assert (run.end("hog").open, run["b"].reason) == (["a"], "WaitingForUpstream")


def test_an_attempt_whose_pod_is_not_made_yet_is_withdrawn():
    run = Simulation(bash("a"), reader()).end("a", succeeded("old"))
    run.step(b=NotCreated("WaitingForQuota", "quota", START.replace(year=2026))).ask(action="Clear", task="a")
    assert run.open == ["a"]
    assert run.end("a", succeeded("new")).rendered("b").env[0].value == "new"
    assert (run["b"].history[0].reason, run["b"].spent) == ("InputChanged", None)


def test_an_approval_asks_again_about_the_new_output():
    run = Simulation(bash("a"), kind("ok", "approval", after=["a"], message="Pay {{ outputs.a }}?")).end(
        "a", succeeded(1)
    )
    run.ask(action="Clear", task="a")
    assert run.ask(action="Approve", task="ok").startswith("refused")
    assert run.end("a", succeeded(1000))["ok"].message == "Pay 1000?"


def fan(**fields):
    return python("each", "m:f", "{{ item }}", after=["a"], forEach={"items": "{{ outputs.a }}", **fields})


def test_a_list_is_pinned_when_its_for_each_starts():
    run = Simulation(bash("a"), fan(maxActive=1)).end("a", succeeded(["x", "y", "z"]))
    run.ask(action="Clear", task="a")
    run.end("a", succeeded(["only"])).end("each[0]").end("each[1]")
    assert run.rendered("each[2]").python.args == ["z"]
    assert run.finish().status.phase == "Succeeded"


@pytest.mark.parametrize(
    ("second", "again"),
    [(["x", "y"], [0, 1]), (["a", "y"], [1]), (["a"], []), (["a", "y", "z"], [1, 2]), (["y", "a"], [0, 1])],
)
def test_an_item_keeps_its_result_only_for_the_same_value(second, again):
    run = Simulation(bash("a"), fan()).finish(
        {"a": succeeded(["a", "bad"]), "each[0]": succeeded("a"), "each[1]": FAILED}
    )
    run.ask(action="Clear", task="a")
    run.finish({"a": succeeded(second)}).ask(action="Clear", failed=True)
    assert run.open == [f"each[{n}]" for n in again]
    assert run.finish({f"each[{n}]": succeeded(second[n]) for n in again}).output("each") == second


def test_one_and_true_are_not_the_same_item():
    run = Simulation(python("each", "m:f", "{{ item }}", forEach=[1, 0])).finish({"each[1]": FAILED})
    run.apply(python("each", "m:f", "{{ item }}", forEach=[True, 0])).ask(action="Clear", failed=True, latest=True)
    assert run.open == ["each[0]", "each[1]"]


def test_an_output_that_was_refused_once_is_stored_by_the_retry():
    run = Simulation(bash("a", retries=1))
    [name] = Simulation(bash("a")).end("a", succeeded("x" * 5000)).decision.store
    run.facts = replace(run.facts, refused={name: "exceeded quota"})
    assert "exceeded quota" in run.end("a", succeeded("x" * 5000))["a"].message
    run.facts = replace(run.facts, refused={})
    assert run.step(10).end("a", succeeded("x" * 5000))["a"].output_config_map == name


def test_the_run_blames_the_first_cause():
    run = Simulation(bash("cleanup", after=["load"], triggerRule="all_done"), bash("other"), bash("load"))
    run.step(1).end("load", FAILED).step(5).finish({"cleanup": FAILED, "other": FAILED})
    assert (run.status.cause, run.status.message) == ("load", "load failed: exit code 1 (also failed: other, cleanup)")
