"""Outputs and a real store: waiting while it is down, and fetching from it once the run has left the cluster."""

import json
from datetime import UTC, datetime

import pytest

from dagwright.api.store import outputs_key
from dagwright.engine.task.parts import Part, text_of
from tests.support import bash, kind, phases
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import own_controller
from tests.support.stack import eventually
from tests.support.stored_runs import send, stored_run

pytestmark = pytest.mark.stack


def test_only_a_task_that_needs_it_waits_and_it_starts_once_the_store_is_back(store, ns, tmp_path):
    store.kill()
    with own_controller(ns, tmp_path, *store.controller_options):
        ns.start(bash("file", outputFormat="File"), kind("other", "empty"))
        ns.task("file", reason="WaitingForStore")
        assert phases(ns.status()) == {"file": "Waiting", "other": "Succeeded"}
        assert "waiting for the store: " in ns.cli("why", "test")
        store.start()
        eventually(lambda: ns.list("pods"))
        assert ns.task("file", phase="Pending")["attempt"] == 1


def test_the_output_of_a_stored_run_is_fetched_whole_or_not_at_all(store, ns, tmp_path):
    value = {"n": 1, "rows": Part("json", "a", "pod", 0, 5, 2), "lost": Part("bytes", "a", "pod", 1, 9, 9)}
    task = {"phase": "Succeeded", "attempt": 1, "output": text_of(value)[0], "outputInStore": "2 parts, 14 bytes"}
    stored = stored_run("old", datetime.now(UTC), tasks={"a": task, "b": {"phase": "Failed"}})
    key = outputs_key(stored.run["metadata"]["uid"], "pod")
    assert store.task(ns, writes=[key]).put("/v1/data", b"[7,8]", key=f"{key}/0").ok
    send(store, ns, [stored])
    with store.proxied():
        ns.cli("output", "old", "a", "rows", "--to", tmp_path / "rows")
        assert json.loads((tmp_path / "rows").read_text()) == [7, 8]
        assert "the output of a has bytes in the store, but" in ns.cli(
            "output", "old", "a", "--to", tmp_path / "all", code=1
        )
        assert "b is Failed, and has no output" in ns.cli("output", "old", "b", code=1)
    assert [each.name for each in tmp_path.iterdir()] == ["rows"]
