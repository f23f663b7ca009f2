"""`top` over the store's own sums in a real folder. A stand-in for the API server has the live runs."""

import asyncio
import gzip
import json
import random
from datetime import UTC, datetime, timedelta

import click
import pytest

from dagwright.cli.top import Options, top
from dagwright.kube.client import RUNS, ApiError
from dagwright.remote.session import Refusal, Session
from dagwright.store import cost, runs
from dagwright.store.objects import Objects
from tests.support.stored_runs import stored_run

DAY = timedelta(days=1)


class Cluster:
    def __init__(self, folder):
        self.folder, self.objects, self.lines = folder, Objects.at(f"file://{folder}"), cost.Lines()
        self.live, self.failure, self.may_read = [], None, True

    async def list(self, resource, namespace, labelSelector="", **_):
        for run in self.live if resource == RUNS else ():
            if labelSelector.partition("=")[2] in ("", run["spec"]["pipeline"]):
                yield run | {"metadata": run["metadata"] | {"namespace": "ns"}}

    async def get(self, resource, *_):
        if not self.may_read:
            raise ApiError(403, "forbidden")
        return {"spec": {"proxy": "", "token": ""}} if resource.plural == "storepasses" else None

    async def download(self, path, query, *_):
        if self.failure:
            raise self.failure
        asked = int(query["since"]), query["pipeline"], query["except"].split()
        async for line in cost.sums_since(self.objects, *asked, self.lines):
            yield line

    def keep(self, stored):
        asyncio.run(runs.keep(self.objects, stored))

    def top(self, pipeline=None, since="30d", output="json", suggest=False, everywhere=False):
        asyncio.run(top(Session(self, "ns", ""), Options(pipeline, since, "time", None, suggest, output, everywhere)))


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


def run(uid, days_ago, seconds=10, tasks=("a",), **fields):
    usage = {"seconds": seconds, "cpuSeconds": 1, "peakMemory": 10**8, "cpuRequest": 0.5}
    entries = {name: {"phase": "Succeeded", "attempt": 1, "usage": usage} for name in tasks}
    return stored_run(uid, datetime.now(UTC) - days_ago * DAY, uid=uid, tasks=entries, **fields)


def seconds_in(capsys):
    return {(row["pipeline"], row["task"]): row["seconds"] for row in json.loads(capsys.readouterr().out)["tasks"]}


@pytest.mark.parametrize("seed", range(3))
def test_each_run_counts_once_in_its_latest_form_wherever_it_is(cluster, capsys, seed):
    dice, truth, live = random.Random(seed), {}, {}
    for _ in range(40):
        uid = f"u{dice.randrange(15)}"
        # A run that is cleared ends again later.
        days, _, _, ends = truth.get(uid, (40.5, 0, "", -1))
        days, pipeline = max(0.5, days - dice.choice([1, 5, 20])) - (ends + 1) / 10**4, "pq"[len(uid) % 2]
        truth[uid] = days, (seconds := dice.randint(1, 99)), pipeline, ends + 1
        stored, (is_stored, is_live) = (
            run(uid, days, seconds, pipeline=pipeline, reopened=ends + 1),
            dice.choice([(True, True), (True, False), (False, True)]),
        )
        if is_stored:
            cluster.keep(stored)
        live[uid] = is_live and stored.run
        cluster.live = [*filter(None, live.values())]
        cluster.top(asked := dice.choice([None, pipeline]) if days < 30 else None)
        recent = [each for each in truth.values() if each[0] < 30 and asked in (None, each[2])]
        wanted = {(name, "a"): sum(each[1] for each in recent if each[2] == name) for _, _, name, _ in recent}
        assert seconds_in(capsys) == wanted


def test_a_large_run_and_one_that_an_earlier_release_stored_are_summed_from_the_run_itself(cluster, capsys):
    cluster.keep(run("large", 1, tasks=[f"t{number}" for number in range(3000)]))
    old = stored_run("old", datetime.now(UTC) - DAY, uid="old")
    old.run["status"]["tasks"]["a"]["pod"] = "pod"
    for stored in (old.model_copy(update={"config_maps": {"big": {"text": "é" * 10**6}}}), run("damaged", 1)):
        cluster.keep(stored)
    head, rest = gzip.decompress((file := cluster.folder / "runs/old/run").read_bytes()).split(b"\n", 1)
    head = {key: value for key, value in json.loads(head).items() if key != "tallies"}
    file.write_bytes(gzip.compress(json.dumps(head).encode() + b"\n" + rest))
    (cluster.folder / "runs/damaged/run").write_bytes(b"nothing")
    cluster.top()
    assert seconds_in(capsys) == {("p", f"t{number}"): 10 for number in range(3000)} | {("p", "a"): 7}


def test_a_day_is_read_once_while_its_runs_stay_the_same(cluster, capsys):
    cluster.keep(run("first", 3))
    cluster.top()
    first = seconds_in(capsys)
    (cluster.folder / "runs/first/run").unlink()
    cluster.top()
    assert seconds_in(capsys) == first == {("p", "a"): 10}


@pytest.mark.parametrize(
    ("failure", "cause"),
    [(ApiError(503, "down"), "the store cannot be read: down"), (ApiError(404, ""), "the store is of an earlier")],
)
def test_with_the_store_away_it_shows_the_live_runs_and_fails(cluster, capsys, failure, cause):
    cluster.live, cluster.failure = [run("live", 1).run], failure
    with pytest.raises(click.exceptions.Exit):
        cluster.top(output=None)
    printed = capsys.readouterr()
    assert printed.out.splitlines()[1].split()[:5] == ["p", "a", "1", "10", "s"]
    assert f"Warning: runs that have left the cluster are missing, as {cause}" in printed.err


def test_it_says_when_the_figures_cover_less_than_was_asked(cluster, capsys):
    cluster.keep(stored := run("r", 1).model_copy(update={"keep_seconds": 7 * 86400}))
    cluster.top(output=None, suggest=True)
    printed = capsys.readouterr()
    assert printed.out == "# p: a\nresources:\n  requests: {cpu: 120m, memory: 128Mi}\n"
    assert "history.keep is shorter than that time for p (7d)" in printed.err
    cluster.live, cluster.may_read = [stored.run], False
    cluster.top(everywhere=True)
    [warning] = json.loads(capsys.readouterr().out)["warnings"]
    assert warning.startswith("in ns, runs that have left the cluster are missing, as the store is not for you")


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"since": "30"}, "--since: 30 has no unit"),
        ({"since": "0s"}, "--since: must be longer than zero"),
        ({"pipeline": "nothing"}, "there is no pipeline 'nothing'"),
        ({"pipeline": "a/b"}, "cannot be the name of a Pipeline"),
    ],
)
def test_a_mistake_is_refused_by_name(cluster, given, complaint):
    with pytest.raises(Refusal, match=complaint):
        cluster.top(**given)
