import re

import pytest

from tests.support import bash, python
from tests.support.engine import FAILED, Simulation, succeeded


def chain(**fields):
    return Simulation(bash("a"), bash("b", after=["a"], **fields), bash("c", after=["b"]))


def test_clearing_a_failure_reruns_it_and_what_it_doomed():
    run = chain().finish({"b": FAILED})
    assert run.ask(action="Clear", task="b") == "cleared b, c"
    assert (run.finish().status.phase, run.created) == ("Succeeded", ["a", "b", "b", "c"])
    assert [(each.attempt, each.reason) for each in run["b"].history] == [(1, "Error")]


@pytest.mark.parametrize(("downstream", "again"), [(False, ["b"]), (True, ["b", "c"])])
def test_what_succeeded_downstream_reruns_only_if_asked(downstream, again):
    run = chain().finish()
    run.ask(action="Clear", task="b", downstream=downstream)
    assert run.finish().created == ["a", "b", "c", *again]


def test_clearing_gives_the_retries_back():
    run = chain(retries=1, retryDelay="0s").finish({"b": FAILED})
    run.ask(action="Clear", failed=True)
    assert run.finish({"b": FAILED})["b"].attempt == 4


def test_a_running_task_is_stopped_before_it_runs_again():
    run = chain()
    run.ask(action="Clear", task="a")
    assert (run.stops, run.created) == (["a"], ["a"])
    assert run.step(a=FAILED).finish().status.phase == "Succeeded"
    assert run.created == ["a", "a", "b", "c"]


def test_a_cleared_branch_decides_again():
    run = Simulation(bash("pick", branch=True), bash("x", after=["pick"]), bash("y", after=["pick"]))
    run.finish({"pick": succeeded("x")}).ask(action="Clear", task="y")
    assert run.finish().phases["y"] == "Skipped"
    run.ask(action="Clear", task="pick", downstream=True)
    assert run.finish({"pick": succeeded("y")}).phases == {"pick": "Succeeded", "x": "Skipped", "y": "Succeeded"}


@pytest.mark.parametrize(("failed", "again"), [(True, ["each[1]"]), (False, ["each[0]", "each[1]"])])
def test_clearing_failures_keeps_the_items_that_succeeded(failed, again):
    run = Simulation(python("each", "m:f", "{{ item }}", forEach=["x", "y"]))
    run.finish({"each[0]": succeeded(0), "each[1]": FAILED}).ask(action="Clear", task="each", failed=failed)
    assert run.open == again
    assert run.finish({"each[0]": succeeded(0), "each[1]": succeeded(1)})["each"].output == "[0,1]"
    assert run["each"].phase == "Succeeded"


def test_marking_a_failure_as_success_lets_the_rest_run():
    run = chain().finish({"b": FAILED})
    run.ask(action="Mark", task="b", phase="Succeeded", comment="loaded by hand")
    assert (run.finish().status.phase, run.created) == ("Succeeded", ["a", "b", "c"])
    assert "loaded by hand" in run["b"].message
    assert [each.reason for each in run["b"].history] == ["Error"]


def test_a_task_marked_failed_is_not_retried():
    run = Simulation(bash("a", retries=3), bash("b", after=["a"]))
    run.ask(action="Mark", task="a", phase="Failed")
    assert run.step(a=succeeded()).phases == {"a": "Failed", "b": "UpstreamFailed"}


def test_a_cancelled_run_starts_nothing_more_until_it_is_cleared():
    run = Simulation(bash("a", retries=3), bash("tidy", after=["a"], triggerRule="all_done"))
    run.ask(action="Cancel")
    assert (run.step(a=FAILED).step(600).status.phase, run.created) == ("Cancelled", ["a"])
    run.ask(action="Clear", failed=True)
    assert (run.finish().status.phase, run.created) == ("Succeeded", ["a", "a", "tidy"])


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"action": "Cancel"}, "ended already"),
        ({"action": "Clear", "task": "bb"}, "no task named 'bb'"),
        ({"action": "Clear", "failed": True}, "nothing has failed"),
        ({"action": "Mark", "task": "a", "phase": "Failed", "runUid": "other"}, "runUid"),
    ],
)
def test_refusals_name_their_cause(request_, cause):
    assert re.match(f"refused: .*{cause}", chain().finish().ask(**request_))


def test_a_branch_that_is_marked_takes_no_side():
    run = Simulation(bash("pick", branch=True), bash("x", after=["pick"]), bash("y", after=["pick"]))
    run.finish({"pick": FAILED}).ask(action="Mark", task="pick", phase="Succeeded")
    assert run.phases == {"pick": "Succeeded", "x": "Skipped", "y": "Skipped"}
