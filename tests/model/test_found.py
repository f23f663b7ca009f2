"""These histories once broke an invariant. The oracle judges each step of them, besides what is asserted here."""

from tests.model.controller import Controller
from tests.model.history import History


def pod(name, *parents, reads=(), **fields):
    env = [{"name": f"IN_{each}", "value": f"{{{{ outputs.{each} | tojson }}}}"} for each in reads]
    return {"name": name, "dependsOn": list(parents), "bash": {"script": "true"}, "env": env, **fields}


def group(name, *tasks, **fields):
    return {"name": name, "group": {"tasks": list(tasks)}, **fields}


def over(*items):
    return {"forEach": {"items": list(items)}}


def run(*tasks, small=()):
    return History(Controller, {"tasks": list(tasks)}, small).settle()


def ended(history, *paths, outcome="Succeeded"):
    for path in paths:
        history.end(path, outcome).settle()
    return history


def asked(history, action, task=None, **fields):
    history.ask(action=action, **fields, **({"task": task} if task else {})).settle()
    return [*history.status["requests"].values()][-1]


def marked(history, task, phase="Succeeded"):
    return asked(history, "Mark", task, phase=phase)


CREATE, WORK, DESTROY = pod("create"), pod("work", "create"), pod("destroy", teardown={"of": ["create"]})


def test_a_task_that_has_ended_leaves_no_time_to_wake_at():
    history = ended(run(pod("file", sensor={"timeout": "1h"}), pod("other")), "file")
    assert history.controller.wake_at is None


def test_an_item_that_was_cancelled_gets_a_new_pod():
    history = run(pod("each", **over(1, 2)))
    asked(history, "Cancel")
    asked(history.finish(), "Clear", "each[1]")
    assert history.oracle.latest["each[1]"].attempt == 2


def test_an_item_starts_as_soon_as_another_task_makes_room():
    calls = {"name": "calls", "runPipeline": {"pipeline": "child"}, **over(1, 2, 3)}
    history = ended(run(pod("pods", **over(1, 2, 3)), calls, small=["live"]), "calls[0]", "calls[1]", "calls[2]")
    assert history.live == ["pods[0]", "pods[1]", "pods[2]"]


def test_a_small_output_is_not_sought_in_config_maps_for_ever():
    each = pod("each", "list1", forEach={"items": "{{ outputs.list1 }}"})
    history = run(pod("list1"), each, small=["gathered", "inline"]).finish()
    marked(history, "each[0]", "Failed")
    marked(history, "list1", "Failed")
    assert history.put_right().status["phase"] == "Succeeded"


def test_a_set_up_waits_until_each_of_its_teardowns_has_been_put_back():
    history = ended(run(CREATE, WORK, DESTROY, group("other", pod("inner"), teardown={"of": ["create"]})), "create")
    asked(history, "Clear", "create")
    assert ended(history, "work", "destroy", "other.inner").live == ["create"]


def test_nothing_starts_beside_a_teardown_that_goes_first():
    history = ended(run(CREATE, WORK, DESTROY), "create")
    asked(history, "Clear", "create")
    assert marked(history, "create").startswith("refused: destroy is tearing down")
    assert ended(history, "work").live == ["destroy"]


def test_clearing_a_first_teardown_that_failed_lets_its_set_up_run():
    history = ended(run(CREATE, WORK, DESTROY), "create")
    asked(history, "Clear", "create")
    ended(ended(history, "work"), "destroy", outcome="Failed")
    asked(history, "Clear", "destroy")
    assert ended(history, "destroy").live == ["create"]


def test_marking_a_teardown_does_not_resume_a_cancelled_run():
    history = run(CREATE, DESTROY)
    asked(history, "Cancel")
    marked(history.finish(), "destroy")
    assert (history.live, history.phases["create"]) == ([], "Cancelled")


def test_what_is_set_up_by_hand_is_torn_down_after_its_use():
    history = ended(ended(run(CREATE, WORK, DESTROY), "create", outcome="Failed"), "destroy")
    marked(history, "create")
    assert ended(history, "work").live == ["destroy"]


def test_a_teardown_that_was_cleared_by_itself_has_still_torn_down():
    history = run(CREATE, WORK, DESTROY).finish().ask(action="Clear", task="destroy")
    asked(history, "Clear", "work")
    assert ended(history, "destroy").live == ["create"]


def test_a_teardown_that_skipped_itself_has_begun():
    history = ended(ended(run(CREATE, WORK, DESTROY), "create", "work"), "destroy", outcome="Skipped")
    asked(history, "Clear", "work")
    assert ended(history, "destroy").live == ["create"]


def test_clearing_a_part_of_a_set_up_tears_down_first():
    history = ended(run(pod("create", **over(1, 2)), WORK, DESTROY), "create[0]", "create[1]")
    asked(history, "Clear", "create[1]")
    assert ended(history, "work").live == ["destroy"]


def test_marking_a_part_of_a_set_up_keeps_the_mark():
    history = ended(run(pod("create", **over(1)), WORK, DESTROY), "create[0]", "destroy", outcome="Failed")
    marked(history, "create[0]")
    assert (history.live, history.phases["create"]) == (["work"], "Succeeded")


def test_a_second_mark_finds_the_group_ended_again():
    history = run(group("stage", pod("a"), pod("b", "a")), pod("destroy", teardown={"of": ["stage"]}))
    ended(ended(history, "stage.a", outcome="Failed"), "destroy").ask(action="Mark", task="stage.a", phase="Failed")
    marked(history, "stage.a")
    assert history.finish().oracle.latest["destroy"].attempt == 2


def test_a_failed_teardown_of_an_item_is_not_forgotten():
    history = ended(run(group("each", CREATE, DESTROY, **over(1))), "each[0].create")
    ended(history, "each[0].destroy", outcome="Failed")
    assert asked(history, "Clear", "each").startswith("refused: the teardown each[0].destroy has failed")
    assert history.put_right().status["phase"] == "Succeeded"


def test_a_teardown_that_fails_while_its_list_is_cleared_ends_the_clear():
    history = run(group("each", CREATE, DESTROY, **over(1)))
    asked(history, "Clear", "each")
    ended(ended(history, "each[0].create"), "each[0].destroy", outcome="Failed")
    assert (history.live, history.phases["each"]) == ([], "Failed")


def test_a_task_that_is_added_after_the_teardown_is_set_up_for():
    history = run(CREATE, DESTROY, pod("other")).finish().apply({"tasks": [CREATE, WORK, DESTROY, pod("other")]})
    asked(history, "Clear", "other", latest=True)
    assert history.live == ["create", "other"]


def test_a_mark_in_an_item_runs_the_task_that_was_added_to_it():
    history = run(group("each", pod("a"), **over(1)), pod("other")).finish()
    history.apply({"tasks": [group("each", pod("a"), pod("b", "a"), **over(1)), pod("other")]})
    asked(history, "Clear", "other", latest=True)
    marked(history, "each[0].a")
    assert history.live == ["each[0].b", "other"]


def test_a_stopped_run_names_the_first_teardown_that_failed():
    history = run(CREATE, DESTROY | {"retries": 1}, pod("second", teardown={"of": ["create"]}))
    ended(history.delete().settle(), "create", "destroy", "second", outcome="Failed")
    marked(history, "destroy", "Failed")
    assert "the teardown destroy is Failed" in history.status["message"]


def test_a_teardown_between_attempts_has_begun_under_a_newer_definition_too():
    history = ended(run(CREATE, WORK, DESTROY | {"retries": 1}), "create", "work")
    asked(ended(history, "destroy", outcome="Failed"), "Clear", "work", latest=True)
    assert ended(history, "destroy").live == ["create"]


def test_a_teardown_that_is_cleared_with_a_part_of_a_running_group_runs():
    history = run(group("stage", pod("a")), pod("tidy", teardown={}))
    marked(history, "tidy")
    asked(history, "Clear", "stage.a")
    assert history.finish().phases["tidy"] == "Succeeded"


def test_an_item_that_a_request_only_looked_into_loses_its_entry_again():
    history = run(group("each", pod("a"), **over(1)), pod("after", "each"))
    ended(ended(history, "each[0].a"), "after", outcome="Failed")
    assert asked(history, "Clear", "each[0].a", failed=True, downstream=True) == "cleared after"
    assert not history.status.get("items")


def test_a_teardown_group_does_not_start_while_what_it_reads_waits_for_another_teardown():
    inner = group("empty", pod("drop", reads=["create"]), teardown={"of": ["fill"]})
    history = run(CREATE, pod("fill", "create"), inner, DESTROY)
    asked(history, "Clear", "create")
    marked(history, "fill")
    assert history.finish().status["phase"] == "Succeeded"


def test_a_teardown_gets_the_output_that_a_group_had_before_a_mark_within_it():
    stage = group("stage", CREATE, pod("check", "create"), pod("work", "check"), DESTROY)
    history = run(stage, pod("remove", reads=["stage"], teardown={"of": ["stage"]}), small=["inline"])
    ended(history, "stage.create", "stage.check")
    ended(ended(history, "stage.work", outcome="Failed"), "stage.destroy")
    given = history.oracle.latest["remove"].given
    marked(ended(history, "remove", outcome="Skipped"), "stage.check", "Failed")
    assert history.live == ["remove"]
    assert history.oracle.latest["remove"].given == given


def test_a_set_up_cannot_be_marked_past_a_teardown_that_would_then_remove_it():
    history = ended(ended(run(CREATE, WORK, DESTROY), "create"), "work", "destroy", outcome="Failed")
    asked(history, "Clear", "create")
    ended(history, "destroy", outcome="Failed")
    assert "destroy has failed to tear down" in marked(history, "create")
    marked(history, "destroy")
    assert history.live == ["create"]


def test_a_mark_that_would_forget_the_failed_teardown_of_an_item_is_refused():
    history = run(group("each", CREATE, WORK, DESTROY, **over(1)), pod("remove", teardown={"of": ["each"]}))
    ended(ended(history, "each[0].create", "each[0].work"), "each[0].destroy", "remove", outcome="Failed")
    assert "the teardown each[0].destroy has failed" in marked(history, "each[0].work", "Failed")
    assert history.live == []


def test_a_teardown_that_was_only_marked_as_failed_owes_nothing_after_a_clear():
    history = run(pod("create", when="1 == 2"), DESTROY)
    marked(history, "destroy", "Failed")
    asked(history, "Clear")
    assert history.status["tasks"]["destroy"]["reason"] == "NothingToTearDown"


def test_an_item_that_gets_the_same_mark_again_is_counted_again():
    history = ended(run(pod("each", **over(1, 2))), "each[0]", outcome="Failed")
    for _ in range(2):
        marked(history, "each[0]", "Failed")
    assert history.status["tasks"]["each"]["forEach"]["failed"] == "0"
