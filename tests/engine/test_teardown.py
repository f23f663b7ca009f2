from datetime import timedelta

import pytest

from dagwright.engine.run.halts import needs_finalizer
from tests.support import bash, env, group, teardown
from tests.support.engine import FAILED, Simulation, succeeded


def cluster(**spec):
    destroy = teardown(bash("destroy", env=env(X="{{ outputs.create }}")), "create")
    return Simulation(bash("create"), bash("a", after=["create"]), bash("b", after=["a"]), destroy, **spec)


@pytest.mark.parametrize("failing", ["create", "a", "b"])
def test_a_teardown_runs_last_whatever_fails_and_hides_no_failure(failing):
    run = cluster(verdict="Leaves").finish({failing: FAILED})
    assert (run.created[-1], run.status.phase) == ("destroy", "Failed")


def test_it_is_skipped_if_nothing_was_set_up():
    run = Simulation(
        bash("first"), bash("create", after=["first"]), teardown(bash("destroy"), "create"), teardown(bash("all"))
    )
    assert run.finish({"first": FAILED}).created == ["first", "all"]


def test_what_was_set_up_last_is_torn_down_first():
    tasks = teardown(bash("last")), teardown(bash("outer"), "vm"), teardown(bash("inner"), "db")
    run = Simulation(*tasks, bash("vm"), bash("db", after=["vm"]), bash("work", after=["db"]))
    assert run.finish().created == ["vm", "db", "work", "inner", "outer", "last"]


@pytest.mark.parametrize(
    ("stop", "phase"),
    [
        (lambda run: run.ask(action="Cancel"), "Cancelled"),
        (lambda run: run.ask(action="Mark", phase="Succeeded"), "Succeeded"),
        (lambda run: run.step(3600), "Failed"),
        (Simulation.delete, "Cancelled"),
    ],
)
def test_it_runs_once_the_other_tasks_have_stopped(stop, phase):
    stop(run := cluster(timeout="1h").end("create", succeeded("id")))
    assert run.open == run.stops == ["a"]
    assert run.end("a", FAILED).step(5).rendered("destroy").env[0].value == "id"
    assert (run.stops, run.status.phase, run.end("destroy").status.phase) == ([], "Running", phase)


def test_a_deleted_run_is_held_for_half_an_hour_at_most():
    run = cluster().delete().end("create", FAILED)
    assert run.decision.wake_at == run.now + timedelta(minutes=30)
    for minutes, is_held in ((29, True), (30, False)):
        assert (
            needs_finalizer(run.facts.body, run.status, run.definition, run.now + timedelta(minutes=minutes)) == is_held
        )


def test_clearing_a_task_between_runs_both_again():
    run = cluster().finish({"b": FAILED})
    run.ask(action="Clear", failed=True)
    assert (run.finish().created[4:], run.status.phase) == (["create", "b", "destroy"], "Succeeded")


def test_a_cleared_set_up_runs_again_once_it_has_been_torn_down():
    run = cluster().finish({"create": succeeded("old"), "b": FAILED, "destroy": FAILED})
    run.ask(action="Clear", failed=True)
    assert (run.finish().created[4:], run.status.phase) == (["destroy", "create", "b", "destroy"], "Succeeded")


def test_a_set_up_does_not_run_again_while_its_teardown_keeps_failing():
    run = cluster().finish({"create": succeeded("old"), "b": FAILED, "destroy": FAILED})
    run.ask(action="Clear", failed=True)
    assert (run.open, run.rendered("destroy").env[0].value) == (["destroy"], "old")
    assert "may still be there" in run.end("destroy", FAILED)["create"].message
    run.ask(action="Mark", task="destroy", phase="Succeeded")
    assert (run.finish().created[5:], run.status.phase) == (["create", "b", "destroy"], "Succeeded")


def test_each_item_tears_down_its_own():
    run = Simulation(
        group("g", bash("up"), bash("work", after=["up"]), teardown(bash("down"), "up"), forEach=[1, 2, 3]),
        maxActiveTasks=2,
    )
    run.end("g[0].up").ask(action="Cancel")
    assert sorted(title for title in run.finish().created if "down" in title) == ["g[0].down", "g[1].down"]
