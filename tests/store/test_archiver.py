"""The real controller, API server and store, through restarts and outages. The test plays the kubelet."""

import contextlib
import json

import pytest

from dagwright.api.logs import LAST_LINES, LogState
from dagwright.api.names import ARCHIVE_PREFIX
from dagwright.archive.index import ArchiveIndex
from tests.support import container, kind, manifest
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import free_address, own_controller
from tests.support.fronts import Fronts
from tests.support.stack import Index, eventually, setting

pytestmark = pytest.mark.stack


@pytest.fixture
def kubelet(ns):
    """It serves one log for every pod on the node that is named like the namespace."""
    with contextlib.closing(Fronts(ns.api)) as fronts:
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": fronts.port}}
        assert ns.api.post(f"{ns.api.server}/api/v1/nodes", json={"metadata": {"name": ns.name}, "status": status}).ok
        yield fronts


def on_the_node(ns, name, **fields):
    return container(name, "true", image="none", podTemplate={"spec": {"nodeName": ns.name}}, **fields)


def play(ns, state, phase="Running", **fields):
    """Gives the one active pod's container a state, and returns the pod's name."""
    [pod] = eventually(lambda: ns.list("pods", labelSelector="dagwright.dev/active"))
    main = {"name": "main", "state": {state: {"startedAt": pod["metadata"]["creationTimestamp"]} | fields}}
    ns.patch("pods", pod["metadata"]["name"] + "/status", {"status": {"phase": phase, "containerStatuses": [main]}})
    return pod["metadata"]["name"]


def uid_of(ns, run):
    return ns.get("pipelineruns", run)["metadata"]["uid"]


def log_in(viewer, uid, pod):
    return viewer.get("/v1/log", run=uid, pod=pod).text


def test_restarts_and_an_outage_lose_and_double_nothing(store, ns, kubelet, tmp_path):
    viewer, so_far = store.viewer(ns), LAST_LINES[LogState.OPEN].decode()
    with own_controller(ns, tmp_path, *store.controller_options):
        ns.create(manifest("Pipeline", "test", tasks=[on_the_node(ns, "a")], history={"succeeded": 0, "keep": "3d"}))
        run = manifest("PipelineRun", "test", pipeline="test")
        ns.create(run | {"metadata": {"name": "test", "labels": {"dagwright.dev/trigger": "manual"}}})
        kubelet.write_log("same", "same")
        pod, uid = play(ns, "running"), uid_of(ns, "test")
        eventually(lambda: log_in(viewer, uid, pod) == f"same\nsame\n{so_far}")
    kubelet.write_log("same", "unwatched")
    with own_controller(ns, tmp_path, *store.controller_options):
        eventually(lambda: log_in(viewer, uid, pod) == f"same\nsame\nsame\nunwatched\n{so_far}")
        store.kill()
        kubelet.write_log("in the outage")
        kubelet.has_exited = True
        play(ns, "terminated", "Succeeded", exitCode=0)
        status = ns.finished()
        ns.released()
    with own_controller(ns, tmp_path, *store.controller_options):
        # A run that someone deletes in the outage is remembered.
        ns.run(kind("a", "empty"), name="deleted")
        ns.delete("pipelineruns", "deleted")
        assert ns.get("pipelineruns", "test")
        store.start()
        eventually(lambda: not ns.get("pipelineruns", "test") and viewer.get("/v1/run", name="deleted").ok)
    assert log_in(viewer, uid, pod) == "same\nsame\nsame\nunwatched\nin the outage\n"
    stored = viewer.get("/v1/run", name="test").json()
    assert (stored["run"]["status"], stored["keepSeconds"]) == (status, 3 * 86400)
    assert list(stored["configMaps"]) == [status["revision"]]


def test_what_was_there_before_the_store_and_what_ends_again_is_stored(store, ns, kubelet, tmp_path):
    viewer, kubelet.has_exited = store.viewer(ns), True
    kubelet.write_log("old")
    # This store never starts, and so holds nothing back.
    with own_controller(ns, tmp_path, "--store", "never-started"):
        ns.start(on_the_node(ns, "a"))
        pod = play(ns, "terminated", "Failed", exitCode=1)
        ns.finished()
        ns.released()
        ns.create(manifest("Pipeline", "brief", tasks=[kind("a", "empty")], history={"succeeded": 0}))
        ns.cli("trigger", "brief", "--name=brief")
        eventually(lambda: not ns.get("pipelineruns", "brief"))
    ns.patch("pods", pod, {"metadata": {"labels": {"dagwright.dev/archived": "true"}}})

    def stored_phase():
        return (reply := viewer.get("/v1/run", name="test")).ok and reply.json()["run"]["status"]["phase"]

    with own_controller(ns, tmp_path, *store.controller_options):
        eventually(lambda: stored_phase() == "Failed" and log_in(viewer, uid_of(ns, "test"), pod) == "old\n")
        ns.cli("mark", "test", "a", "success")
        eventually(lambda: stored_phase() == "Succeeded")

        # Its list is in a ConfigMap, which goes with the run.
        items = [f"{number}{'x' * 3000}" for number in range(3)]
        status = ns.run(kind("a", "empty", with_={"forEach": items}), name="hook")
        ns.delete("pipelineruns", "hook", propagationPolicy="Foreground")
        kept = eventually(lambda: viewer.get("/v1/run", name="hook") or None).json()["configMaps"]
        [name] = status["tasks"]["a"]["forEach"]["items"]["stored"]
        assert json.loads(kept[name]["output.json"]) == items


def test_an_outage_of_one_destination_does_not_hold_up_the_other(store, ns, kubelet, tmp_path, monkeypatch):
    def archived(**fields):
        index.call("POST", "/_refresh?ignore_unavailable=true")
        return list(ArchiveIndex().find(**fields))

    viewer, index, kubelet.has_exited = store.viewer(ns), Index(), True
    kubelet.write_log("før")
    hidden = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "password"}}}]
    monkeypatch.setenv(f"{ARCHIVE_PREFIX}INDEX", index.name)
    monkeypatch.setenv(f"{ARCHIVE_PREFIX}HOSTS", f"http://{free_address()}")
    with own_controller(ns, tmp_path, *store.controller_options):
        ns.start(on_the_node(ns, "unmasked", env=hidden))
        unmasked, uid = play(ns, "terminated", "Succeeded", exitCode=0), uid_of(ns, "test")
        eventually(lambda: log_in(viewer, uid, unmasked) == "før\n" and viewer.get("/v1/run", name="test").ok)
        ns.released()
    store.kill()
    monkeypatch.setenv(f"{ARCHIVE_PREFIX}HOSTS", setting("STACK_SEARCH_URL"))
    try:
        with own_controller(ns, tmp_path, *store.controller_options):
            ns.start(on_the_node(ns, "masked"), name="second")
            masked = play(ns, "terminated", "Succeeded", exitCode=0)
            eventually(lambda: len(archived(type="attempt", exitCode=0)) == len(archived(type="run")) == 2)
        assert [(each["pod"], each["log"]) for each in archived(type="log")] == [(masked, "før\n")]
    finally:
        store.start()
        index.call("DELETE", "?ignore_unavailable=true")
