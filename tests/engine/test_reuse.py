import pytest

from dagwright.api.problems import Invalid
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.extends import flatten
from dagwright.engine.definition.revision import read_revision, revision_data
from dagwright.pods.manifest import PodSetting, launch_for
from tests.support import bash, env
from tests.support.engine import Simulation


def resolved(name, **specs):
    return define(flatten(name, specs[name], specs.get, specs.keys))


def test_a_pipeline_is_merged_over_its_bases():
    definition = resolved(
        "heir",
        team={"defaults": {"retries": 2, "env": env(A="1")}, "schedule": {"timeZone": "Asia/Tokyo"}, "paused": True},
        base={"extends": "team", "schedule": {"cron": "@daily"}, "tasks": [bash("a"), bash("b", after=["a"])]},
        heir={
            "extends": "base",
            "schedule": {"every": "1h"},
            "tasks": [{"name": "b", "empty": {}}, {"name": "a", "env": env(B="2")}, bash("c")],
        },
    )
    assert [(name, *task.kinds, task.retries) for name, task in definition.tasks.items()] == [
        ("a", "bash", 2),
        ("b", "empty", 2),
        ("c", "bash", 2),
    ]
    assert [variable.name for variable in definition.tasks["a"].env] == ["A", "B"]
    assert definition.tasks["b"].depends_on == ["a"]
    assert (definition.timetable.summary, str(definition.zone), definition.spec.paused) == (
        "every 1h Asia/Tokyo",
        "Asia/Tokyo",
        False,
    )


def test_a_task_is_merged_over_its_templates_and_each_may_be_a_part():
    templates = {
        "patient": {"retries": 5, "python": {"kwargs": {"a": 1, "b": 1}}},
        "load": {"extends": "patient", "python": {"callable": "jobs:load"}},
    }
    task = {"name": "t", "extends": "load", "python": {"kwargs": {"b": 2}}}
    merged = define({"defaults": {"retries": 1}, "templates": templates, "tasks": [task]}).tasks["t"]
    assert (merged.retries, merged.python.callable, merged.python.kwargs) == (5, "jobs:load", {"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ({"extends": "bsae"}, "spec.extends: there is no Pipeline named 'bsae'; did you mean 'base'?"),
        ({"extends": "loop"}, "goes round in a loop: p -> loop -> p"),
        ({"extends": "base", "tasks": [bash("a"), bash("a")]}, "already named 'a'"),
        (
            {"tasks": [{"name": "t", "extends": "laod"}], "templates": {"load": {}}},
            "tasks[t].extends: spec.templates has no entry 'laod'; did",
        ),
        ({"tasks": [{"name": "t", "extends": "x"}], "templates": {"x": {"extends": "x"}}}, "in a loop: x -> x"),
        ({"templates": {"x": {"retrys": 1}}}, "spec.templates.x.retrys: unknown field"),
        (
            {"tasks": [{"name": "t", "extends": "x"}], "templates": {"x": {"bash": {"script": "{{ no }}"}}}},
            "spec.templates.x.bash.script: unknown name",
        ),
        ({"extends": "base", "schedule": {"cron": "@daily"}, "params": {"x": {}}}, "needs a default"),
        ({"schedule": "@daily"}, "write {cron: '@daily'}"),
    ],
)
def test_what_cannot_be_merged(spec, told):
    with pytest.raises(Invalid) as failure:
        resolved("p", p=spec, base={"tasks": [bash("a")]}, loop={"extends": "p"})
    assert told in str(failure.value)


@pytest.mark.parametrize("tables", [[{"name": "test"}], []])
@pytest.mark.parametrize("key", ["tables", "env", "tasks", "volumes", "envFrom"])
def test_users_lists_are_replaced_whatever_they_are_called(key, tables):
    templates = {"t": {"python": {"callable": "m:f", "kwargs": {key: [{"name": "prod"}]}}}}
    task = {"name": "a", "extends": "t", "python": {"kwargs": {key: tables}}}
    assert define({"templates": templates, "tasks": [task]}).tasks["a"].python.kwargs == {key: tables}


def pod_of(task, cluster=None, **spec):
    run = Simulation(task, **spec)
    return launch_for(run.facts.view, run.instance("a"), PodSetting("ours", cluster or {})).pod["spec"]


def template(**main):
    return {"spec": {"containers": [{"name": "main", **main}]}}


def test_the_nearer_setting_wins_over_any_farther_pod_template():
    far = template(image="far", env=env(A="far", B="far"), resources={"limits": {"memory": "1Mi", "cpu": "1"}})
    task = bash("a", image="near", env=env(A="near"), resources={"limits": {"memory": "2Mi"}})
    for layers in ({"cluster": far}, {"defaults": {"podTemplate": far}}):
        [main] = pod_of(task, **layers)["containers"]
        assert (main["image"], main["resources"]) == ("near", {"limits": {"memory": "2Mi", "cpu": "1"}})
        assert [each for each in main["env"] if each["name"] in "AB"] == env(A="near", B="far")


def test_a_field_or_an_item_can_be_taken_out():
    defaults = {"podTemplate": {"spec": {"volumes": [{"name": "v", "emptyDir": {}}], "nodeSelector": {"a": "b"}}}}
    own = {
        "securityContext": {"runAsUser": "$unset"},
        "nodeSelector": "$unset",
        "volumes": [{"name": "v", "$unset": True}],
    }
    spec = pod_of(bash("a", podTemplate={"spec": own}), defaults=defaults)
    assert ("runAsUser" in spec["securityContext"], "nodeSelector" in spec, spec["volumes"]) == (False, False, [])


def test_a_pinned_definition_is_not_judged_again():
    """Each of these stands for something that an earlier release let through."""
    task = bash("a", "echo {{ params.p }}", env=env(**{"not a name": "x"}), resources={"limits": {"memory": "1m"}})
    spec = {"tasks": [task, bash("b", after=["a"], env=env(X="{{ outputs.a }} {{ vars.x }}"))], "params": {"p": {}}}
    with pytest.raises(Invalid):
        define(spec)
    assert list(read_revision(revision_data(spec, {}, {})).definition.nodes["b"].reads) == ["a"]
