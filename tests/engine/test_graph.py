import pytest

from dagwright.engine.definition.lint import warnings_of
from tests.support import bash, env
from tests.support.engine import FAILED, SKIPPED, Simulation, succeeded


def diamond(rule):
    return (
        bash("pick", "echo a > $DAGWRIGHT_OUTPUT", branch=True),
        bash("a", after=["pick"]),
        bash("b", after=["pick"]),
        bash("join", after=["pick", "a", "b"], triggerRule=rule),
    )


def test_a_join_runs_once_after_the_chosen_side():
    run = Simulation(*diamond("none_failed_min_one_success")).finish({"pick": succeeded("a")})
    assert run.created == ["pick", "a", "join"]
    assert (run["b"].reason, run["b"].message) == ("BranchNotTaken", "pick chose a")
    assert not warnings_of(run.definition)


def test_a_join_that_needs_both_sides_is_skipped_and_warned_of():
    run = Simulation(*diamond("all_success")).finish({"pick": succeeded("a")})
    assert run["join"].phase == "Skipped"
    assert "b was skipped" in run["join"].message
    [warning] = warnings_of(run.definition)
    assert "none_failed_min_one_success" in str(warning)
    assert warning.field == "spec.tasks[join].dependsOn"


@pytest.mark.parametrize(
    ("ending", "chosen"),
    [
        (succeeded(["a", "b"]), ["a", "b"]),
        (succeeded("a\nb"), ["a", "b"]),
        (succeeded('["b"]'), ["b"]),
        (succeeded(), []),
        (succeeded("a", branch="b"), ["b"]),
        (succeeded(branch='["a","b"]'), ["a", "b"]),
    ],
)
def test_the_ways_to_choose(ending, chosen):
    run = Simulation(*diamond("none_failed")).finish({"pick": ending})
    assert run["pick"].chosen == chosen
    assert [name for name in run.created if name in "ab"] == chosen


@pytest.mark.parametrize(
    ("choice", "told"), [("jion", "did you mean 'join'"), ("pick", "not a task down"), (7, "not 7")]
)
def test_a_bad_choice_fails_the_branch(choice, told):
    run = Simulation(*diamond("none_failed")).finish({"pick": succeeded(choice)})
    assert run.created == ["pick"]
    assert run["pick"].phase == "Failed"
    assert told in run["pick"].message


@pytest.mark.parametrize(("spec", "phase"), [({}, "Failed"), ({"verdict": "Leaves"}, "Succeeded")])
def test_a_clean_up_hides_a_failure_only_under_airflows_verdict(spec, phase):
    tasks = bash("create"), bash("work", after=["create"]), bash("destroy", after=["work"], triggerRule="all_done")
    run = Simulation(*tasks, **spec).finish({"work": FAILED})
    assert run["destroy"].phase == "Succeeded"
    assert run.status.phase == phase


def test_the_run_names_the_task_that_failed_first_hand():
    run = Simulation(bash("z"), bash("a", after=["z"])).finish({"z": FAILED})
    assert run.status.message == "z failed: exit code 1"
    assert run["a"].message == "z failed"
    assert {c.type: c.status for c in run.status.conditions} == {
        "Ready": "False",
        "Reconciling": "False",
        "Stalled": "True",
        "Finished": "True",
    }


def test_an_allowed_failure_holds_nothing_back_and_still_triggers_a_fallback():
    run = Simulation(
        bash("try", allowFailure=True),
        bash("next", after=["try"]),
        bash("fallback", after=["try"], triggerRule="one_failed"),
    ).finish({"try": FAILED})
    assert run.phases == {"try": "Failed", "next": "Succeeded", "fallback": "Succeeded"}
    assert run.status.phase == "Succeeded"


@pytest.mark.parametrize("decides", ["branch", "shortCircuit"])
def test_a_decision_that_was_allowed_to_fail_lets_nothing_through(decides):
    run = Simulation(bash("gate", allowFailure=True, **{decides: True}), bash("drop", after=["gate"]))
    assert run.finish({"gate": FAILED})["drop"].phase == "Skipped"


@pytest.mark.parametrize(
    ("output", "passes"),
    [
        (None, False),
        (False, False),
        ("", False),
        ("false", False),
        ([], False),
        (0, False),
        ("0", False),
        ("no", True),
        ([0], True),
    ],
)
def test_what_trips_a_short_circuit(output, passes):
    run = Simulation(bash("check", shortCircuit=True), bash("work", after=["check"], triggerRule="always"))
    assert run.finish({"check": succeeded(output)})["work"].phase == ("Succeeded" if passes else "Skipped")


def test_when_skips_with_no_pod():
    run = Simulation(
        bash("count"),
        bash("many", after=["count"], when="outputs.count > params.limit"),
        bash("few", after=["count"], when="{{ outputs.count <= params.limit }}"),
        bash("never", when=False),
        bash("broken", after=["count"], when="outputs.count.size > 1", allowFailure=True),
        params={"limit": {"default": 10}},
    ).finish({"count": succeeded(3)})
    assert run.created == ["count", "few"]
    assert run["many"].message == "outputs.count > params.limit is false"
    assert run["broken"].phase == "Failed"
    assert run["broken"].message.startswith("when: ")


def test_a_condition_and_its_opposite_never_agree():
    tasks = bash("on", when="vars.flag and true"), bash("off", when="not vars.flag")
    assert Simulation(*tasks, varsFrom=["v"], variables={"flag": "False"}).open == ["off"]


def test_the_output_of_a_skipped_task_is_null():
    run = Simulation(bash("a"), bash("b", after=["a"], triggerRule="none_failed", env=env(X="{{ outputs.a }}")))
    assert run.step(a=SKIPPED).rendered("b").env[0].value == "null"


def test_a_task_that_could_start_early_waits_for_the_outputs_it_reads():
    early = bash("early", after=["a", "b"], triggerRule="one_success")
    reader = early | {"name": "reader", "env": env(X="{{ outputs.b }}")}
    run = Simulation(bash("a"), bash("b"), early, reader).step(a=succeeded())
    assert run.open == ["b", "early"]
    assert run["reader"].message == "waiting for b"
    assert run.step(b=succeeded(2)).rendered("reader").env[0].value == "2"


def test_max_active_tasks_and_every_waiting_task_says_why():
    tasks = [bash(f"t{n}") for n in range(4)]
    run = Simulation(*tasks, {"name": "end", "dependsOn": ["t3"], "empty": {}}, maxActiveTasks=2)
    assert run.open == ["t0", "t1"]
    assert [(run[name].reason, run[name].message) for name in ("t2", "end")] == [
        ("WaitingForSlot", "maxActiveTasks is 2"),
        ("WaitingForUpstream", "waiting for t3"),
    ]
    assert run.step(t1=succeeded()).open == ["t0", "t2"]
    assert run.finish().status.progress == "5/5"
    assert "end" not in run.created
