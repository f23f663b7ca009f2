from datetime import timedelta

import pytest

from dagwright.api.state import PipelineStateSpec
from dagwright.engine.run.halts import needs_finalizer
from dagwright.engine.schedule.coverage import with_outcome
from dagwright.engine.schedule.run_dates import previous_success
from tests.support import bash, env, group, teardown
from tests.support.engine import FAILED, SKIPPED, Simulation, succeeded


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


def tenants(*more):
    return group("t", bash("make"), bash("work", after=["make"]), *more, forEach=["a", "b"])


def at_work():
    return Simulation(tenants(teardown(bash("remove"), "make"))).end("t[0].make").end("t[1].make")


@pytest.mark.parametrize(
    "stop",
    [
        {"action": "Cancel"},
        {"action": "Mark", "phase": "Succeeded"},
        {"action": "Mark", "phase": "Succeeded", "task": "t"},
        {"action": "Mark", "phase": "Succeeded", "task": "t[0]"},
    ],
)
def test_an_item_that_is_stopped_does_not_hide_its_failed_teardown(stop):
    run = at_work()
    run.ask(**stop)
    assert "the teardown t[0].remove" in run.finish({"t[0].remove": FAILED}).status.message
    assert run["t[0].remove"].teardown
    run.ask(action="Mark", task="t[0].remove", phase="Succeeded")
    assert "teardown t[0].remove" not in run.finish().status.message


def test_a_failed_teardown_of_an_item_is_not_forgotten_by_a_clear():
    assert "the teardown t[0].remove has failed" in at_work().finish({"t[0].remove": FAILED}).ask(action="Clear")


@pytest.mark.parametrize("count", [2, 50])
@pytest.mark.parametrize("old", [[], [teardown(bash("old"), "make")]])
def test_a_teardown_that_is_added_or_renamed_runs_for_items_that_were_set_up(old, count):
    many = {"forEach": list(range(count))}
    failing = {f"t[{n}].{'old' if old else 'work'}": FAILED for n in range(count)}
    run = Simulation(tenants(*old) | many).finish(failing)
    run.apply(tenants(teardown(bash("new"), "make")) | many)
    run.ask(action="Clear", failed=True, latest=True)
    assert {f"t[{n}].new" for n in range(count)} <= set(run.finish().created)
    assert run.status.phase == "Succeeded"


def test_a_failed_teardown_cannot_be_dropped_by_an_edit():
    run = cluster().finish({"destroy": FAILED}).apply(bash("create"))
    assert "no longer has it" in run.ask(action="Clear", failed=True, latest=True)


def test_a_failed_teardown_goes_on_with_its_rest_before_the_set_up_runs_again():
    run = Simulation(bash("s"), bash("w", after=["s"]), teardown(bash("t", forEach=[1, 2]), "s"))
    run.finish({"w": FAILED, "t[1]": FAILED}).ask(action="Clear", failed=True)
    assert run.finish().created[4:] == ["t[1]", "s", "w", "t[0]", "t[1]"]


@pytest.mark.parametrize(
    ("set_up", "part"), [(bash("s", forEach=[1, 2]), "s[1]"), (group("s", bash("a"), bash("b")), "s.b")]
)
def test_clearing_a_part_of_a_set_up_tears_down_first(set_up, part):
    run = Simulation(set_up, bash("w", after=["s"]), teardown(bash("t"), "s"))
    run.end(run.open[0]).end(part).ask(action="Clear", task=part)
    assert run.end("w", FAILED).open == ["t"]


def test_an_item_whose_value_has_changed_is_still_torn_down():
    remove = teardown(bash("remove", env=env(X="{{ item }}")), "make")
    run = Simulation(bash("list"), tenants(remove) | {"dependsOn": ["list"], "forEach": "{{ outputs.list }}"})
    run.finish({"list": succeeded(["a"]), "t[0].remove": FAILED}).ask(action="Clear", task="list")
    run.finish({"list": succeeded(["b"])}).ask(action="Clear", failed=True)
    assert (run.open, run.rendered("t[0].remove").env[0].value) == (["t[0].remove"], "a")


def test_tearing_down_after_skipped_work_is_no_work():
    run = Simulation(group("g", bash("w"), teardown(bash("t"))), bash("z", after=["g"]), teardown(bash("last")))
    assert (run.finish({"g.w": SKIPPED}).created, run["z"].phase) == (["g.w", "g.t", "last"], "Skipped")
    status = run.status.model_copy(update={"stands_until": run.status.logical_date + timedelta(days=1)})
    state = with_outcome(PipelineStateSpec(), status, {"metadata": {}})
    assert (state.outcomes[0].phase, previous_success(state, status.stands_until, None)) == ("Succeeded", None)
