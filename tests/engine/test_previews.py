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
from tests.support import bash, group, kind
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
