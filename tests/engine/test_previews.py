"""A preview lists what a request then does, and a request is held to its preview."""

import asyncio
import json
import random
from collections import Counter

import pytest

from dagwright.api import limits, names
from dagwright.engine.task.outputs import OUTPUT_KEY
from dagwright.remote.preview import preview
from dagwright.remote.session import Refusal, Session
from tests.support import bash, group, kind, teardown
from tests.support.engine import FAILED, Simulation


def previewed(run, tasks, **request):
    """Previews the request as the dashboard does, from the run as it is written."""
    maps = {name: {OUTPUT_KEY: text} for name, text in run.facts.stored.items()}
    maps[run.status.revision] = {names.REVISION_KEY: json.dumps({"spec": {"tasks": tasks, "files": {}}, "vars": {}})}
    body = run.facts.body | {"status": run.written}
    return asyncio.run(preview(Session(None, "ns", "", maps), body, {"id": "p", "runUid": "uid"} | request))


def random_graph(chance):
    tasks, paths = [], []
    for name in "abcde":
        after = [each["name"] for each in tasks if chance.random() < 0.4]
        shape = chance.choice(["task", "task", "items", "group"])
        if shape == "group":
            tasks.append(group(name, bash("x"), bash("y", after=["x"]), after=after))
        else:
            tasks.append(bash(name, after=after, **({"forEach": [1, 2, 3]} if shape == "items" else {})))
        paths += [name, *{"items": [f"{name}[1]"], "group": [f"{name}.x", f"{name}.y"]}.get(shape, ())]
    return tasks, paths


@pytest.mark.parametrize("seed", range(60))
def test_the_pods_that_follow_a_clear_are_those_that_its_preview_counts(seed):
    chance = random.Random(seed)
    tasks, paths = random_graph(chance)
    run = Simulation(*tasks).finish({each: FAILED for each in paths if chance.random() < 0.25})
    request = {"action": "Clear", "task": chance.choice([None, *paths]), "failed": chance.random() < 0.4}
    request |= {"downstream": chance.random() < 0.5}
    try:
        shown = previewed(run, tasks, **request)
    except Refusal:
        assert run.ask(**request).startswith("refused")
        return
    run.created.clear()
    assert run.ask(**request, previewed=shown.digest).startswith("cleared")
    started = Counter(each.partition("[")[0] for each in run.finish().created)
    listed = {str(each.path): each.then for each in shown.effects}
    assert started.keys() <= listed.keys()
    for name, then in listed.items():
        if then.startswith("runs") and " of its " in then:
            assert started[name] in (0, int(then.split()[1])), then
    # What is listed and gets no pod is a container, or is still held back by a failure that was not cleared.
    for name in listed.keys() - started.keys():
        assert "[" in name or run[name].members or run[name].phase == "UpstreamFailed", name


def test_a_request_outlasts_progress_and_not_an_ending():
    tasks = [bash("a", retries=1, retryDelay="0s"), bash("b"), bash("c")]
    run = Simulation(*tasks)
    mark, cancel = {"action": "Mark", "task": "a", "phase": "Failed"}, {"action": "Cancel"}
    marking, cancelling = previewed(run, tasks, **mark), previewed(run, tasks, **cancel)
    assert [(str(each.path), each.then) for each in marking.effects] == [("a", "is stopped, and becomes Failed")]
    assert [each.then for each in cancelling.effects] == ["becomes Cancelled"] * 3
    run.end("a", FAILED).end("b")
    assert previewed(run, tasks, **mark).digest == marking.digest
    run.end("a")
    assert run.ask(**mark, previewed=marking.digest) == "refused: the run has changed since the preview"
    assert (run.phases["a"], run.ask(**cancel, previewed=cancelling.digest)) == ("Succeeded", "cancelled the run")


def test_an_approval_is_for_the_question_that_was_shown():
    run = Simulation(*(tasks := [kind("gate", "approval")]))
    shown = previewed(run, tasks, action="Approve", task="gate")
    run.ask(action="Clear", task="gate")
    assert run.ask(action="Approve", task="gate", previewed=shown.digest).startswith("refused")


def test_a_full_timeline_keeps_the_trigger_and_the_approvals():
    run = Simulation(kind("gate", "approval"), bash("a"), run={"by": "first"})
    run.ask(action="Approve", task="gate", by="second")
    run.end("a")
    for _ in range(limits.TIMELINE):
        run.ask(action="Mark", task="a", phase="Succeeded")
        run.ask(action="Approve", task="gate")
    assert [each.by for each in run.status.timeline[:2]] == ["first", "second"]
    assert Counter(each.action for each in run.status.timeline) == {"Trigger": 1, "Approve": 2, "Mark": 97}


@pytest.mark.parametrize("action", [{"action": "Clear"}, {"action": "Mark", "phase": "Succeeded"}])
def test_a_request_for_one_item_outlasts_the_ends_of_others(action):
    run = Simulation(*(tasks := [kind("each", "approval", with_={"forEach": [1, 2, 3, 4]})]))
    run.ask(action="Reject", task="each[0]")
    shown = previewed(run, tasks, task="each[0]", **action)
    assert ("runs 1 of its 4 items again: 0" in [each.then for each in shown.effects]) == (action["action"] == "Clear")
    run.ask(action="Reject", task="each[1]")
    run.ask(action="Approve", task="each[2]")
    assert not run.ask(task="each[0]", previewed=shown.digest, **action).startswith("refused")


def test_failing_a_task_lists_what_then_cannot_run_and_nothing_that_only_waits():
    other = kind("other", "runPipeline", pipeline="q")
    run = Simulation(*(tasks := [bash("a"), bash("b", after=["a"]), other, bash("c", after=["other"])]))
    shown = previewed(run, tasks, action="Mark", task="a", phase="Failed")
    assert [(str(each.path), each.then) for each in shown.effects] == [
        ("a", "is stopped, and becomes Failed"),
        ("b", "becomes UpstreamFailed"),
    ]
    assert "is cancelled" in previewed(run, tasks, action="Clear", task="other").effects[0].then


@pytest.mark.parametrize("task", ["each[25]", "each[0]", "each[29]"])
def test_a_mark_lists_an_item_that_has_no_entry_and_is_held_to_how_it_had_ended(task):
    run = Simulation(*(tasks := [bash("each", forEach=list(range(30)))]))
    run.finish({f"each[{n}]": FAILED for n in range(29)})
    was, other = ("Succeeded", "Failed") if task == "each[29]" else ("Failed", "Succeeded")
    shown = previewed(run, tasks, action="Mark", task=task, phase=was)
    assert [each[1:3] for each in shown.effects if str(each.path) == task] == [(was, f"becomes {was}")]
    run.ask(action="Mark", task=task, phase=other)
    assert run.ask(action="Mark", task=task, phase=was, previewed=shown.digest).startswith("refused")


def test_a_cancel_lists_the_teardown_and_one_that_fails_needs_a_person():
    run = Simulation(*(tasks := [bash("up"), bash("work", after=["up"]), teardown(bash("down"), "up"), bash("bad")]))
    run.end("up").end("bad", FAILED)
    assert run.status.failing == "bad: exit code 1"
    shown = previewed(run, tasks, action="Cancel")
    assert [(str(each.path), each.then) for each in shown.effects] == [("work", "becomes Cancelled"), ("down", "runs")]
    run.ask(action="Cancel")
    status = run.end("work", FAILED).end("down", FAILED).status
    assert (status.phase, status.failing, status.stuck) == (
        "Cancelled",
        None,
        "the teardown down is Failed: exit code 1",
    )
