import pytest

from dagwright.api.problems import Invalid
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.extends import flatten
from tests.support import bash, env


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
