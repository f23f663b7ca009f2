import pytest

from dagwright.api.fields import compact_json
from dagwright.api.problems import Invalid
from dagwright.engine.definition.compile import define
from tests.support import bash, env, group, kind, python, teardown
from tests.support.engine import FAILED, SKIPPED, Simulation, succeeded


def customers(items, **fields):
    extract, load = (
        python("extract", "m:f", "{{ item }}"),
        python("load", "m:f", "{{ outputs.extract }}", after=["extract"]),
    )
    return group("customer", extract, load, forEach=items, **fields)


def test_a_group_gives_the_map_of_its_outputs_and_reads_the_nearest_task():
    inner = bash("a"), bash("b", after=["a"], env=env(X="{{ outputs.a }} {{ outputs.far }} {{ task }}"))
    run = Simulation(
        bash("a"),
        bash("far"),
        group("g", *inner, after=["a", "far"]),
        python("z", "m:f", "{{ outputs.g }}", after=["g"]),
    )
    run.end("a", succeeded("outer")).end("far", succeeded("far")).end("g.a", succeeded("inner"))
    assert run.rendered("g.b").env[0].value == "inner far g.b"
    assert run.end("g.b", SKIPPED).rendered("z").python.args == [{"a": "inner", "b": None}]


def test_a_group_that_does_not_run_takes_its_tasks_along_and_runs_them_when_cleared():
    run = Simulation(bash("a"), group("g", bash("x"), group("h", bash("y")), after=["a"])).end("a", FAILED)
    assert (set(run.phases.values()), run.output("g")) == ({"Failed", "UpstreamFailed"}, None)
    run.ask(action="Clear", task="a")
    assert (run.finish().created, run.status.phase) == (["a", "a", "g.x", "g.h.y"], "Succeeded")


def test_earlier_items_go_first_and_each_skips_alone():
    run = Simulation(customers([1, 2, 3], when="item != 2"), maxActiveTasks=1)
    run.finish({"customer[2].extract": succeeded("rows")})
    assert run.created == [f"customer[{n}].{task}" for n in (0, 2) for task in ("extract", "load")]
    assert run.output("customer") == [{"extract": None, "load": None}, None, {"extract": "rows", "load": None}]


def test_max_active_counts_items_and_a_timeout_is_for_each():
    run = Simulation(customers({"items": [1, 2, 3], "maxActive": 2}, timeout="1m")).step(30)
    assert run.end("customer[1].extract").end("customer[1].load").open == ["customer[0].extract", "customer[2].extract"]
    assert run.step(31).stops == ["customer[0].extract"]
    assert run.finish()["customer"].message == "1 of 3 items failed; item 0: ran for longer than its timeout of 1m"


def test_items_nest():
    inner = python("part", "m:f", "{{ item }}", forEach="{{ item.parts }}")
    run = Simulation(group("g", inner, forEach=[{"parts": ["a", "b"]}, {"parts": []}]))
    assert run.rendered("g[0].part[1]").python.args == ["b"]
    run.finish({"g[0].part[0]": succeeded("A"), "g[0].part[1]": succeeded("B")}).ask(
        action="Clear", task="g[0].part[1]"
    )
    assert run.open == ["g[0].part[1]"]
    assert run.finish({"g[0].part[1]": succeeded("again")}).output("g") == [{"part": ["A", "again"]}, None]


def test_failed_items_go_on_from_where_they_failed_however_many_they_are():
    run = Simulation(customers(list(range(60))))
    run.finish(
        {
            f"customer[{n}].{task}": FAILED if task == "load" else succeeded(n)
            for n in range(60)
            for task in ("extract", "load")
        }
    )
    run.created.clear()
    run.ask(action="Clear", failed=True)
    assert run.rendered("customer[9].load").python.args == [9]
    assert (sorted(run.finish().created), run.status.phase) == (
        sorted(f"customer[{n}].load" for n in range(60)),
        "Succeeded",
    )


def test_a_failure_can_be_cleared_while_other_items_run():
    run = Simulation(customers([1, 2])).end("customer[1].extract").end("customer[1].load", FAILED)
    run.ask(action="Clear", failed=True)
    assert run.open == ["customer[0].extract", "customer[1].load"]


def test_a_callback_in_an_item_knows_its_item():
    tell = {"failure": {"notify": {"connection": "c", "message": "{{ task }} {{ item }} {{ outputs.a }}"}}}
    run = Simulation(group("g", bash("a"), bash("b", after=["a"], callbacks=tell), forEach=["x"]))
    assert (
        run.end("g[0].a", succeeded(1)).end("g[0].b", FAILED).rendered("g[0].b on failure").notify.message
        == "g[0].b x 1"
    )


@pytest.mark.soak
def test_three_tasks_over_ten_thousand_items_keep_the_status_small():
    members = bash("extract"), bash("check", after=["extract"]), bash("load", after=["check"])
    run, largest = Simulation(group("customer", *members, forEach=list(range(10_000))), maxActiveTasks=64), 0
    while run.open:
        run.step(**{title: succeeded(title[9:]) for title in run.open})
        largest = max(largest, len(compact_json(run.written)))
    assert largest < 100_000
    assert run.output("customer")[1234] == {task: f"1234].{task}" for task in ("extract", "check", "load")}


def reader(keys):
    return python("z", "m:f", f"{{{{ outputs.{keys} }}}}", after=["g"])


@pytest.mark.parametrize(
    ("keys", "value"),
    [("g | select | map(attribute='a') | list", [{"x": 1}]), ("g[1].a.x", 1), ("g[1].keys() | list", ["a"])],
)
def test_the_outputs_of_a_group_s_tasks_can_be_picked_out(keys, value):
    run = Simulation(group("g", bash("a"), forEach=[0, 1], when="item"), reader(keys))
    assert run.end("g[1].a", succeeded({"x": 1})).rendered("z").python.args == [value]


@pytest.mark.parametrize(
    ("tasks", "told"),
    [
        ([group("g", bash("a"), retries=1)], "tasks[g].retries: has no meaning on a group"),
        ([group("g", bash("a.b"))], "tasks[g].group.tasks[a.b].name: cannot hold"),
        ([group("g", bash("a")), bash("g.a")], "would read as a path into the group g"),
        ([bash("x"), group("g", bash("a", after=["x"]))], "make g depend on it"),
        ([bash("x"), group("g", bash("a", env=env(X="{{ outputs.x }}")))], "add it to that group's dependsOn"),
        ([group("g", bash("a")), bash("z", after=["g.a"])], "name the group"),
        ([group("g", bash("a", dependsOnPast=True), forEach=[1])], "set it on that group"),
        ([group("g", bash("a", env=env(X="{{ item }}")))], "with forEach"),
        ([group("g", kind("a", "bash", scrpt="x"))], "tasks[g].group.tasks[a].bash.scrpt: unknown field"),
        ([group("g", bash("load")), reader("g.laod | default(0)")], "no task named 'laod'; did you mean 'load'"),
        ([group("g", bash("load")), reader("load")], "read it from outputs.g"),
        ([group("g", bash("a"), forEach=[1]), reader("g.a")], "| select | map(attribute='a') | list"),
        ([group("g", group("h", bash("a")), forEach=[1]), reader("g[0].h['b'].x")], "g.h has no task named 'b'"),
        ([bash("a") | {"teardown": True}], "must be {} for the whole run"),
        ([{"name": "g", "extends": "loop"}], "nested at most 4 deep"),
        ([bash("a"), teardown(bash("t"), "b")], "teardown.of[0]: there is no task named 'b'"),
        ([bash("a"), teardown(bash("t", triggerRule="all_done"), "a")], "no meaning on a teardown"),
        ([bash("a", after=["t"]), teardown(bash("t"), "a")], "form a cycle"),
    ],
)
def test_what_is_refused(tasks, told):
    with pytest.raises(Invalid) as failure:
        define({"tasks": tasks, "templates": {"loop": {"group": {"tasks": [{"name": "g", "extends": "loop"}]}}}})
    assert told in str(failure.value)


def test_an_item_that_is_cleared_waits_while_max_active_others_are_under_way():
    run = Simulation(group("g", bash("a"), forEach={"items": [0, 1, 2], "maxActive": 1})).end("g[0].a")
    run.ask(action="Clear", task="g[0].a")
    assert (run.open, run.end("g[1].a").open, run.end("g[0].a").open) == (["g[1].a"], ["g[0].a"], ["g[2].a"])


@pytest.mark.parametrize(("ending", "phase"), [(SKIPPED, "Skipped"), (FAILED, "Failed"), (succeeded(), "Failed")])
def test_only_a_skipped_task_s_null_is_an_empty_list(ending, phase):
    run = Simulation(bash("s"), bash("each", after=["s"], triggerRule="all_done", forEach="{{ outputs.s }}"))
    assert run.end("s", ending)["each"].phase == phase
