"""The store gives back the bytes of a log as they were sent, in whatever parts, and finds it by its instance."""

import random

import pytest

from dagwright.api.logs import LAST_LINES, LogPart, LogState, Progress, packed_parts
from tests.support.control_plane import own_api as api  # noqa: F401

pytestmark = pytest.mark.stack


def part(text, offset=0, state=LogState.COMPLETE, pod="pod", instance="tasks/a", attempt=1, **more):
    progress = Progress(size=offset + len(text), state=state)
    about = {"run": "uid", "pod": pod, "instance": instance, "attempt": attempt, "created_at": "", "masked": True}
    return LogPart(**about, offset=offset, progress=progress, text=text, **more)


def test_any_parts_make_one_log_with_any_tail(store, ns, new_namespace):
    dice, whole, archiver, viewer = random.Random(0), b"", store.archiver(ns), store.viewer(ns)
    for _ in range(12):
        body = packed_parts([part(text := dice.randbytes(dice.choice([1, 50_000, 300_000])), len(whole), "Open")])
        whole += text
        # It is sent twice, as after a lost reply.
        assert archiver.put("/v1/logs", body).json() == archiver.put("/v1/logs", body).json() == []
    assert archiver.put("/v1/logs", packed_parts([part(b"from an earlier leader", 1)])).json() == ["pod"]
    assert viewer.get("/v1/log", run="uid", pod="pod").content == whole + b"\n" + LAST_LINES[LogState.OPEN]
    assert [(each["size"], each["complete"]) for each in viewer.get("/v1/logs", run="uid").json()] == [
        (len(whole), False)
    ]

    assert archiver.put("/v1/logs", packed_parts([part(b"end", len(whole), preface="[first]\n")])).json() == []
    whole = b"[first]\n" + whole + b"end"
    for tail in (0, 1, 4, 200_000, len(whole) - 3, len(whole), 10**12):
        assert viewer.get("/v1/log", run="uid", pod="pod", tail=tail).content == whole[max(0, len(whole) - tail) :]
    for query, code in (({"pod": "other"}, 404), ({"pod": "../pod"}, 400), ({"pod": "pod", "tail": "-1"}, 400)):
        assert viewer.get("/v1/log", run="uid", **query).status_code == code
    assert store.viewer(new_namespace()).get("/v1/log", run="uid", pod="pod").status_code == 404
    assert archiver.put("/v1/logs", packed_parts([part(b"cut")])[:-1]).status_code == 400
    assert viewer.put("/v1/logs", packed_parts([])).status_code == 403


def test_the_attempts_of_an_instance_are_found(store, ns):
    instances = ["tasks/a", "tasks/../x y", "items/3/a", "items/300/a", "items/g[3].b[7]", "callbacks/failure/1/a"]
    pods = {(each, attempt): f"pod-{n}-{attempt}" for n, each in enumerate(instances) for attempt in (1, 2, 40)}
    parts = [part(b"x", pod=pod, instance=each, attempt=attempt) for (each, attempt), pod in pods.items()]
    assert store.archiver(ns).put("/v1/logs", packed_parts(parts[::-1])).json() == []
    viewer = store.viewer(ns)
    for instance in instances:
        found = viewer.get("/v1/logs", run="uid", instance=instance).json()
        assert [each["pod"] for each in found] == [pods[instance, attempt] for attempt in (1, 2, 40)]
    assert {each["pod"] for each in viewer.get("/v1/logs", run="uid").json()} == set(pods.values())
    assert (
        viewer.get("/v1/logs", run="uid", instance="items/4/a").json() == viewer.get("/v1/logs", run="no").json() == []
    )
