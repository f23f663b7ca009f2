"""A task that needs the store waits while that is down, under a real controller."""

import pytest

from tests.support import bash, kind, phases
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import own_controller
from tests.support.stack import eventually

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
