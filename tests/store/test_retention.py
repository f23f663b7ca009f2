"""What a real store removes and what it keeps: with time, on a full volume, and when a namespace is deleted."""

import contextlib
import io
import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from dagwright.runner.protocol import TaskError
from tests.support import ROOT, manifest
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import Proxy, kubeconfig_for
from tests.support.stack import command, eventually
from tests.support.store import Caller, delete_namespaces, running_store, send_log, send_runs
from tests.support.stored_runs import stored_run

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("store-retention")]

MIB, DAY = 2**20, 86400
ALL, ONLY_OUTPUT, NOTHING = {"run", "log", "output"}, {"output"}, set()


@pytest.fixture
def new_store(api, request, tmp_path):  # noqa: F811
    with contextlib.ExitStack() as stack:

        def start(*options, on="folder", **settings):
            if on == "s3":
                settings |= {"url": f"s3://data/{tmp_path.name}", **request.getfixturevalue("s3").variables}
            return stack.enter_context(running_store(api, tmp_path, *options, **settings))

        yield start


class History:
    """Makes the runs of one namespace, each with a log and an output, and tells what is left of them."""

    def __init__(self, store, ns):
        self.store, self.ns, self.uids = store, ns, {}
        self.task, self.archiver = store.task(ns, writes=["runs", "code", "environments"]), store.archiver(ns)

    def add(self, name, days_ago=0, *, keep_days=90, exists=False, stored=True, size=10, **status):
        run = stored_run(name, datetime.now(UTC) - timedelta(days=days_ago, seconds=7), uid=self.uids.get(name))
        if exists:
            run.run["metadata"]["uid"] = self.ns.create(manifest("PipelineRun", name, pipeline="p"))["metadata"]["uid"]
            self.set_status(name, (run.run["status"] if stored else {"phase": "Running"}) | status)
        is_new, self.uids[name] = name not in self.uids, run.run["metadata"]["uid"]
        if is_new:
            reply = self.task.put("/v1/data", bytes(size), key=f"runs/{self.uids[name]}/outputs/pod/0")
            assert reply.ok, reply.text
            assert send_log(self.archiver, self.uids[name], b"text\n").ok
        if stored:
            send_runs(self.archiver, run.model_copy(update={"keep_seconds": keep_days * DAY}))

    def set_status(self, name, status):
        run = self.ns.get("pipelineruns", name) | {"status": status}
        reply = self.ns.api.put(self.ns.url("pipelineruns", f"{name}/status"), json=run)
        assert reply.ok, reply.text

    def left(self, viewer=None):
        viewer, found = viewer or self.store.viewer(self.ns), {}
        for name, uid in self.uids.items():
            replies = {
                "run": viewer.get("/v1/run", name=name),
                "log": viewer.get("/v1/log", run=uid, pod="pod"),
                "output": viewer.send("HEAD", "/v1/data", key=f"runs/{uid}/outputs/pod/0"),
            }
            assert {reply.status_code for reply in replies.values()} <= {200, 404}
            found[name] = {what for what, reply in replies.items() if reply.ok}
        return found

    def whole(self):
        return [name for name, left in self.left().items() if left == ALL]


def pinning(code, environment):
    """Returns the part of a run's status that names what it uses."""
    built = {"phase": "Succeeded", "output": json.dumps({"key": environment})}
    return {"code": {"key": code, "commit": "0" * 40}, "preparations": {"environment": built}}


def let_days_pass(folder, days):
    for path in folder.rglob("*"):
        os.utime(path, (then := path.stat().st_mtime - days * DAY, then))


@pytest.mark.parametrize("backend", ["folder", "s3"])
def test_a_run_goes_when_its_time_is_over_except_for_what_a_clear_would_need(new_store, ns, backend):
    history = History(store := new_store(on=backend), ns)
    history.add("young", 89)
    history.add("old", 91)
    history.add("brief", 2, keep_days=1)
    history.add("lasting", 400, keep_days=10**6)
    history.add("cleared", 100)
    history.add("cleared", 1)
    history.add("exists", 100, exists=True)
    history.add("reopened", 100, exists=True)
    history.set_status("reopened", {"phase": "Running"})
    history.add("ended-again", 100, exists=True, finishedAt=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    store.sweep()
    gone = {"old": NOTHING, "brief": NOTHING, "exists": ONLY_OUTPUT}
    assert history.left() == dict.fromkeys(history.uids, ALL) | gone
    assert len(store.viewer(ns).get("/v1/runs", count=100).json()) == 5


@pytest.mark.soak
def test_what_no_run_claims_goes_after_a_while_and_nothing_goes_while_that_cannot_be_told(api, new_store, ns, tmp_path):  # noqa: F811
    front = Proxy(api)
    with contextlib.closing(front):
        history = History(store := new_store(KUBECONFIG=kubeconfig_for(front, tmp_path / "kubeconfig")), ns)
        prepared = [f"{kind}/{use}" for kind in ("code", "environments") for use in ("pinned/0", "read", "unused")]
        assert all(history.task.put("/v1/data", b"x", key=key).ok for key in prepared)
        history.add("running", exists=True, stored=False, **pinning("code/pinned", "environments/pinned"))
        history.add("deleted", stored=False)
        history.add("old", 100, exists=True)
        let_days_pass(folder := store.folder_of(ns), 31)
        history.add("just-deleted", stored=False)
        assert all(history.task.get("/v1/data", key=key).ok for key in prepared if key.endswith("read"))

        before = history.left()
        front.strike("403", lambda request: "pipelineruns" in request.path)
        store.sweep()
        assert (history.left(), store.metric("sweep_failures")) == (before, 1)
        front.mend()
        store.sweep()
        assert history.left() == before | {"deleted": NOTHING, "old": ONLY_OUTPUT}
        assert [key for key in prepared if not (folder / key).exists()] == ["code/unused", "environments/unused"]

        ns.kubectl("delete", "pipelineruns", "--all")
        let_days_pass(folder, 31)
        store.sweep()
        assert [path.name for path in folder.rglob("*")] == ["name"]


@pytest.mark.parametrize("backend", ["folder", "s3"])
def test_an_administrator_deletes_one_run_that_has_left_the_cluster(new_store, ns, backend):
    history = History(store := new_store(on=backend), ns)
    for name in ("leaked", "other", "live"):
        history.add(name, exists=name == "live")
    delete = "delete-history", "--store", f"default/{store.name}"
    assert store.viewer(ns).get("/v1/delete", namespace=ns.name, run=history.uids["other"]).status_code == 403
    with store.proxied():
        assert "still in the cluster" in ns.cli(*delete, "live", code=1)
        assert "is deleted" in ns.cli(*delete, "leaked")
        assert "leaked" not in ns.cli("get", "runs")
    assert history.left() == {"leaked": NOTHING, "other": ALL, "live": ALL}


def test_a_later_namespace_starts_empty_until_an_administrator_hands_the_data_over(new_store, new_namespace):
    stores = [new_store(on=backend) for backend in ("folder", "s3")]
    histories = [History(store, new_namespace()) for store in stores]
    abandoned = History(stores[0], new_namespace())
    for history in histories:
        history.add("first", 10)
        history.add("expiring", 10, keep_days=1)
    abandoned.add("old", 91)
    abandoned.add("unstored", stored=False)
    folder, viewer = stores[0].folder_of(abandoned.ns), stores[0].viewer(abandoned.ns)
    delete_namespaces(*(history.ns for history in (*histories, abandoned)))

    for history in histories:
        store, ns = history.store, history.ns
        assert ns.api.post(f"{ns.api.server}/api/v1/namespaces", json={"metadata": {"name": ns.name}}).ok
        # What is still on its way from the old namespace does not get into the new one.
        assert send_log(history.archiver, "late", b"x").status_code == 410
        History(store, ns).add("second")
        given = Caller(store, ns.get("storepasses", "dagwright")["spec"]["token"])
        assert history.left(given) == {"first": NOTHING, "expiring": NOTHING}

        adopt = "adopt-history", "--store", f"default/{store.name}"
        with store.proxied() as proxy:
            proxy.user = "someone"
            assert "only someone who may read the Secret" in ns.cli(*adopt, code=1)
            proxy.user = None
            assert "now has the history" in ns.cli(*adopt)
            assert "has nothing of an earlier namespace" in ns.cli(*adopt, code=1)
        assert history.left(given) == {"first": ALL, "expiring": ALL}
        store.sweep()
        assert history.left(given) == {"first": ALL, "expiring": NOTHING}
        assert len(given.get("/v1/runs", count=100).json()) == 2

    # A deleted namespace's runs have their time like any others, and then nothing of it is left.
    assert abandoned.left(viewer) == {"old": NOTHING, "unstored": {"log", "output"}}
    let_days_pass(folder, 31)
    stores[0].sweep()
    assert not folder.exists()


def test_a_full_volume_drops_the_oldest_of_the_largest_and_refuses_what_cannot_fit(
    new_store, new_namespace, tmp_path, monkeypatch
):
    store = new_store(disk="size=64m")
    small, large = History(store, new_namespace()), History(store, new_namespace())
    small.add("oldest", 80, size=4 * MIB)
    assert large.task.put("/v1/data", bytes(4 * MIB), key="environments/e").ok
    large.add("exists", 70, exists=True, size=8 * MIB, **pinning("code/c", "environments/e"))
    large.add("running", exists=True, stored=False, size=8 * MIB)
    for days, keep_days in zip(range(60, 0, -10), (90, 900, 90, 70, 900, 90), strict=True):
        large.add(f"day-{days}", days, keep_days=keep_days, size=6 * MIB)
    let_days_pass(Path(f"/proc/{store.process.pid}/root{store.data}"), 85)
    before = small.left(), large.left()
    assert len(large.whole()) == 7

    # Neither of these costs any history.
    with pytest.raises(TaskError, match=r"the store's volume has only 40\.\d MiB left, and this is 45\.0 MiB; delete"):
        small.task.runner(tmp_path, monkeypatch).put("runs/r/outputs/p/0", io.BytesIO(bytes(45 * MIB)))
    with contextlib.closing(small.task.begin("PUT", "runs/r/outputs/p/0", Content_Length=30 * MIB)) as line:
        line.send(bytes(1000))
    eventually(lambda: store.metric('replies_total{code="400"}'))
    assert (small.left(), large.left()) == before
    assert (store.metric("dropped_total"), store.metric('replies_total{code="507"}')) == (0, 1)

    small.add("new", exists=True, size=12 * MIB)
    assert small.whole() == ["oldest", "new"]
    assert large.left() == before[1] | {"exists": ONLY_OUTPUT, "day-60": NOTHING, "day-50": NOTHING}
    assert store.metric("dropped_total") == 3

    # All history gives way to what a run needs, and a run that ends can still be stored.
    small.add("last", exists=True, size=28 * MIB)
    assert large.task.get("/v1/data", key="environments/e").ok
    assert large.left()["running"] == {"log", "output"}
    assert (large.left()["exists"], small.left()["last"]) == (ONLY_OUTPUT, ALL)
    assert small.task.put("/v1/data", bytes(3 * MIB), key="runs/r/outputs/p/0").status_code == 507
    large.ns.delete("pipelineruns", "running")
    eventually(lambda: small.task.put("/v1/data", bytes(3 * MIB), key="runs/r/outputs/p/0").ok)


def test_a_log_without_end_costs_no_other_namespace_its_history(new_store, new_namespace):
    store = new_store("--size", "32Mi")
    quiet, loud = History(store, new_namespace()), History(store, new_namespace())
    quiet.add("old", 80, size=4 * MIB)
    loud.add("old", 1, size=4 * MIB)
    loud.add("running", exists=True, stored=False, size=MIB)
    codes = [send_log(loud.archiver, loud.uids["running"], bytes(MIB), f"p{n}").status_code for n in range(30)]
    assert (codes[:25], codes[-3:]) == ([200] * 25, [507] * 3)
    quiet.add("new")
    assert (quiet.whole(), loud.left()["old"]) == (["old", "new"], NOTHING)
    assert sum(path.stat().st_size for path in store.data.rglob("*") if path.is_file()) < 32 * MIB


@pytest.mark.soak
def test_a_volume_that_runs_out_of_inodes_keeps_the_latest_runs(new_store, ns):
    history = History(new_store(disk="size=64m,nr_inodes=600"), ns)
    for number in range(40):
        history.add(f"r{number}", 100 - number, keep_days=200)
    kept = history.whole()
    assert 15 < len(kept) < 40
    assert kept == list(history.uids)[-len(kept) :]


def test_data_in_format_1_still_opens_and_expires(new_store, tmp_path):
    """The sample is never made again. A later format must read it, or convert it."""
    (data := tmp_path / "data").mkdir()
    command("tar", "-xf", ROOT / "tests/data/store-format-1.tar.gz", "-C", data)
    store = new_store()
    eventually(lambda: "the sweep has ended" in store.log.read_text())
    viewer = Caller(store, store.sign(role="viewer", namespace_uid="sample-uid"))
    stored = viewer.get("/v1/run", name="kept").json()
    assert (stored["run"]["status"]["phase"], stored["configMaps"]) == ("Succeeded", {"map": {"key": "value"}})
    for pipeline in ({}, {"pipeline": "p"}):
        assert viewer.get("/v1/runs", count=9, **pipeline).json() == ["20250105000000_20250105000000_kept-uid"]
    assert viewer.get("/v1/summaries", uids="kept-uid", task="a").json()[1]["a"][0] == "Succeeded"
    assert [log["pod"] for log in viewer.get("/v1/logs", run="kept-uid", instance="tasks/a").json()] == ["pod"]
    assert viewer.get("/v1/log", run="kept-uid", pod="pod").text == "line\n" * 30000 + "end\n"
    assert viewer.get("/v1/data", key="runs/kept-uid/outputs/pod/0").text == "output"
    assert not list(data.rglob("*expired-uid"))
