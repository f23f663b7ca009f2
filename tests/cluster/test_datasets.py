"""Datasets on the real cluster: coverage, sharing, corrections, and the commands that show them."""

import json
import sys
from collections import Counter
from datetime import datetime

import pytest

from tests.support import ROOT, bash, manifest
from tests.support.argo import health
from tests.support.stack import as_user, command, eventually

pytestmark = pytest.mark.stack


def scheduled(name, cron, first, last, produces=(), task=None, **spec):
    schedule = {"cron": cron, "startDate": first, "endDate": last, "catchup": True}
    task = (task or {"name": "work", "empty": {}}) | {"produces": list(produces)}
    return manifest("Pipeline", name, schedule=schedule, tasks=[task], **spec)


def runs(ns, pipeline, **status):
    found = [run for run in ns.runs() if run["spec"]["pipeline"] == pipeline]
    return [run for run in found if status.items() <= run["status"].items()]


def has(ns, pipeline, count, **status):
    return eventually(lambda: len(found := runs(ns, pipeline, **status)) >= count and found)


def moment(run, field):
    return datetime.fromisoformat(run["status"][field])


def status_of(ns, plural, name, holds):
    return eventually(lambda: (found := ns.get(plural, name)) and holds(found["status"]) and found["status"])


def test_correcting_one_hour_reruns_one_day_and_one_month_in_another_namespace(new_namespace):
    sales, finance = new_namespace(), new_namespace()
    text = (ROOT / "examples/datasets.yaml").read_text().replace("sales", sales.name).replace("finance", finance.name)
    command("kubectl", "apply", "-f", "-", stdin=text)
    has(finance, "monthly-report", 1, phase="Succeeded")
    hours, days = runs(sales, "load-orders"), runs(finance, "daily-report")
    assert [len(hours), len(days)] == [26, 2]
    assert max(moment(run, "finishedAt") for run in hours) <= moment(days[1], "startedAt")
    eventually(lambda: "2025-01-30T22:00:00Z to 2025-02-01T00:00:00Z" in sales.kubectl("get", "datasets").stdout)

    sales.cli("trigger", "load-orders", "--date", "2025-01-31T09:00", "--wait")
    (month,) = has(finance, "monthly-report", 1, trigger="Stale", phase="Succeeded")
    (day,) = runs(finance, "daily-report", trigger="Stale")
    assert day["status"]["logicalDate"] == "2025-01-31T00:00:00Z"
    assert moment(day, "finishedAt") <= moment(month, "startedAt")
    status_of(finance, "pipelines", "monthly-report", lambda status: "stale" not in status)
    assert Counter(run["spec"]["pipeline"] for run in finance.runs()) == {"daily-report": 3, "monthly-report": 2}
    eventually(lambda: finance.get("datasets", "revenue"))
    drawn = [line.split("  ")[0] or line.strip().split("  ")[0] for line in finance.cli("lineage").splitlines()]
    names = f"{sales.name}/load-orders [{sales.name}/orders] daily-report [revenue] monthly-report"
    assert [line.removeprefix("└─ ") for line in drawn] == names.split()


def test_a_dataset_that_is_not_shared_looks_like_one_that_does_not_exist(new_namespace, tmp_path):
    owner, other = new_namespace(), new_namespace()
    owner.create(scheduled("load", "@daily", "2025-01-01", "2025-01-01", ["secret"]))
    status_of(owner, "datasets", "secret", lambda status: status.get("version") == 1)
    viewer, seen = as_user(other, tmp_path, "dagwright-view"), {}
    for name in ("secret", "absent"):
        triggers = [{"datasets": {"any": [f"{owner.name}/{name}"]}}]
        other.create(
            scheduled(name, "@daily", "2025-01-01", "2025-01-01", needs=[f"{owner.name}/{name}"], triggers=triggers)
        )
    owner.cli("dataset", "update", "secret")
    for name in ("secret", "absent"):
        (run,) = has(other, name, 1, reason="WaitingForDataset")
        told = [
            command(sys.executable, "-m", "dagwright", verb, name, "-n", other.name, KUBECONFIG=viewer).stdout
            for verb in ("why", "lineage")
        ]
        state = eventually(lambda name=name: other.get("pipelinestates", name)["spec"].get("triggers"))
        seen[name] = json.dumps([run["status"]["message"], run["status"]["waitsFor"], state, told]).replace(
            name, "NAME"
        )
    assert seen["secret"] == seen["absent"]
    assert "you may not look further" in seen["secret"]
    assert len(other.runs()) == 2
    assert "secret, which does not exist or is not shared" in other.kubectl("get", "dwp").stdout
    owner.patch("datasets", "secret", {"spec": {"sharedWith": [other.name]}})
    has(other, "secret", 1, trigger="Schedule", phase="Succeeded")


def test_why_follows_a_month_to_the_hour_that_failed_and_a_clear_lets_all_go_on(ns):
    fails_once = bash(
        "work", 'test {{ ts_nodash }}{{ attempt }} != 20250131T2300001 || { echo "no such table"; exit 1; }'
    )
    ns.create(scheduled("hourly", "@hourly", "2025-01-31 22:00", "2025-01-31", ["a"], fails_once))
    ns.create(scheduled("daily", "@daily", "2025-01-31", "2025-01-31", ["b"], needs=["a"]))
    ns.create(scheduled("monthly", "@monthly", "2025-01-01", "2025-01-01", needs=["b"]))
    ns.create(scheduled("hasty", "@daily", "2025-01-31", "2025-01-31", needs=[{"dataset": "b", "timeout": "1s"}]))
    (failed,) = has(ns, "hourly", 1, phase="Failed")
    eventually(lambda: "lacks 2025-01-31T23:00" in runs(ns, "daily")[0]["status"]["message"])
    told = ns.cli("why", "monthly")
    assert "daily-20250131-000000" in told
    assert "no such table" in told
    assert f"dagwright clear {failed['metadata']['name']} --failed" in told
    has(ns, "hasty", 1, reason="DatasetTimeout")
    eventually(lambda: ns.get("datasets", "a"))
    assert failed["metadata"]["name"] in ns.cli("why", "dataset/a")
    ns.cli("clear", failed["metadata"]["name"], "--failed")
    has(ns, "monthly", 1, phase="Succeeded")


def test_stale_intervals_are_marked_and_backfilled_down_the_lineage_as_previewed(ns):
    ns.create(scheduled("first", "@daily", "2025-01-06", "2025-01-19", ["a"], history={"succeeded": 0}))
    ns.create(scheduled("second", "@daily", "2025-01-06", "2025-01-19", ["b"], needs=["a"]))
    ns.create(scheduled("third", "0 0 * * MON", "2025-01-06", "2025-01-13", needs=["b", "a"]))
    has(ns, "third", 2, phase="Succeeded")
    ns.cli("dataset", "update", "a", "--from", "2025-01-07", "--to", "2025-01-08")
    stale = status_of(ns, "pipelines", "third", lambda status: "stale" in status)["stale"]
    assert stale == [{"start": "2025-01-06T00:00:00Z", "end": "2025-01-13T00:00:00Z"}]
    assert "second is stale for 2025-01-07" in ns.cli("why", "second-20250107-000000")
    fill = "backfill", "second", "--from", "2025-01-06", "--to", "2025-01-19", "--rerun", "stale", "--downstream"
    preview = ns.cli(*fill, "--dry-run")
    assert ["2 of 14 would run" in preview, "Then third" in preview, "1 of 1 would run" in preview] == [True] * 3
    ns.cli(*fill)
    again = [
        (run["spec"]["pipeline"], run["status"]["logicalDate"][:10])
        for run in ns.runs()
        if run["status"]["trigger"] == "Backfill"
    ]
    assert sorted(again) == [("second", "2025-01-07"), ("second", "2025-01-08"), ("third", "2025-01-06")]
    status_of(ns, "pipelines", "third", lambda status: "stale" not in status)

    ns.cli("backfill", "first", "--from", "2025-01-12", "--to", "2025-01-13", "--rerun", "all", "--downstream")
    assert [len(runs(ns, name, trigger="Backfill")) for name in ("second", "third")] == [4, 3]


def test_a_cycle_is_refused_by_name_until_it_is_broken(ns):
    ns.create(scheduled("one", "@daily", "2025-01-01", "2025-01-01", ["a"], needs=["b"]))
    ns.create(manifest("Pipeline", "two", triggers=[{"datasets": {"any": ["a"]}}], tasks=[bash("w", produces=["b"])]))
    for name, way in (("one", "one -> [a] -> two -> [b] -> one"), ("two", "two -> [b] -> one -> [a] -> two")):
        status_of(ns, "pipelines", name, lambda status, way=way: way in str(status.get("conditions")))
    assert health(ns.get("pipelines", "one"))["status"] == "Degraded"
    ns.patch("pipelines", "one", {"spec": {"needs": None}})
    has(ns, "two", 1, trigger="Dataset", phase="Succeeded")


def test_a_dataset_is_overdue_until_it_is_updated_and_an_id_counts_once(ns):
    ns.create(manifest("Dataset", "feed", freshWithin="1s"))
    status_of(ns, "datasets", "feed", lambda status: status.get("freshness") == "Overdue")
    assert health(ns.get("datasets", "feed")) == {"status": "Degraded", "message": "has had no new data for 1s"}
    metrics = "/api/v1/namespaces/dagwright/services/dagwright:metrics/proxy/metrics"
    assert (
        f'dagwright_dataset_fresh{{dataset="feed",namespace="{ns.name}"}} 0' in ns.api.get(ns.api.server + metrics).text
    )
    ns.patch("datasets", "feed", {"spec": {"freshWithin": "1h", "timeZone": "Asia/Tokyo"}})
    for _ in range(2):
        told = ns.cli("dataset", "update", "feed", "--from", "2025-01-02", "--to", "2025-01-02", "--id", "day-2")
        assert told == "feed: version 1, 2025-01-01T15:00:00Z to 2025-01-02T15:00:00Z\n"
    assert health(ns.get("datasets", "feed"))["status"] == "Healthy"
    assert "cannot be complete" in ns.cli(
        "dataset", "update", "feed", "--from", "2025-01-02", "--to", "2999-01-01", code=1
    )
    assert "did you mean 'feed'" in ns.cli("dataset", "update", "fed", code=1)


def test_a_rerun_that_skips_or_fails_leaves_its_interval_stale_and_why_leads_there(ns):
    def middle(task):
        body = scheduled("middle", "@daily", "2025-01-02", "2025-01-02", ["b"], task, needs=["a"], whenStale="Rerun")
        ns.kubectl("apply", "-f", "-", stdin=json.dumps(body))

    def correct():
        ns.cli("dataset", "update", "a", "--from", "2025-01-01", "--to", "2025-01-01")

    ns.create(manifest("Dataset", "a", updates={"first": {"from": "2025-01-01", "to": "2025-01-02"}}))
    middle({"name": "work", "empty": {}})
    ns.cli("backfill", "middle", "--from", "2025-01-01", "--to", "2025-01-01")
    ns.create(scheduled("last", "@daily", "2025-01-01", "2025-01-02", needs=["b"], whenStale="Rerun"))
    has(ns, "last", 2, phase="Succeeded")

    middle({"name": "work", "empty": {}, "when": "false"})
    correct()
    (skipped,) = has(ns, "middle", 1, trigger="Stale", phase="Succeeded")
    status_of(ns, "datasets", "b", lambda status: "stale" in status)
    assert f"{skipped['metadata']['name']} skipped tasks" in ns.cli("why", "last")

    middle(bash("work", "echo out of order; false"))
    correct()
    has(ns, "middle", 1, trigger="Stale", phase="Failed")
    ns.cli("backfill", "last", "--from", "2025-01-01", "--to", "2025-01-02", "--rerun", "stale", "--no-wait")
    (waiting,) = eventually(lambda: [each for each in ns.list("backfills") if "waits until" in str(each["status"])])
    for asked in ("middle", "last", "dataset/b", f"backfill/{waiting['metadata']['name']}"):
        assert "out of order" in ns.cli("why", asked)

    middle({"name": "work", "empty": {}})
    correct()
    status_of(ns, "pipelines", "last", lambda status: "stale" not in status)
    assert len(runs(ns, "last")) == 3


def test_a_date_that_waits_for_data_is_not_overtaken_where_a_value_is_remembered(ns):
    days = {day: {"from": day, "to": day} for day in ("2025-01-01", "2025-01-03")}
    ns.create(manifest("Dataset", "a", updates=days))
    task = bash("work", "echo {{ ds_nodash }} > $DAGWRIGHT_OUTPUT", remember="mark")
    ns.create(scheduled("load", "@daily", "2025-01-01", "2025-01-03", task=task, needs=["a"]))
    eventually(lambda: any("lacks 2025-01-02" in run["status"].get("message", "") for run in ns.runs()))
    ns.cli("dataset", "update", "a", "--from", "2025-01-02", "--to", "2025-01-02")
    ended = has(ns, "load", 3, phase="Succeeded")
    assert [run["status"]["state"]["mark"].get("value") for run in ended] == [None, '"20250101"', '"20250102"']

    ns.create(manifest("Pipeline", "undated", tasks=[task | {"bash": {"script": "hostname > $DAGWRIGHT_OUTPUT"}}]))
    for name in ("one", "two"):
        ns.cli("trigger", "undated", "--name", name, "--wait")
    remembered = ns.get("pipelinestates", "undated")["spec"]["remembered"]
    ns.cli("clear", "one", "--all", "--wait")
    assert (ns.status("one")["state"], ns.get("pipelinestates", "undated")["spec"]["remembered"]) == (
        {"mark": {}},
        remembered,
    )


def test_a_trigger_says_which_update_it_lacks_and_sharing_alone_starts_nothing(new_namespace):
    owner, ns = new_namespace(), new_namespace()
    owner.create(manifest("Dataset", "old", updates={"first": {}}))
    status_of(owner, "datasets", "old", lambda status: status.get("version"))
    ns.create(manifest("Dataset", "own", updates={"first": {}}))
    triggers = [{"datasets": {"all": ["own", old := f"{owner.name}/old"]}}]
    ns.create(manifest("Pipeline", "both", triggers=triggers, tasks=[{"name": "a", "empty": {}}]))
    status_of(ns, "pipelines", "both", lambda status: "not shared" in str(status.get("awaitedUpdates")))
    ns.cli("dataset", "update", "own")
    owner.patch("datasets", "old", {"spec": {"sharedWith": [ns.name]}})
    status_of(ns, "pipelines", "both", lambda status: status.get("awaitedUpdates") == [old])
    assert f"waits for an update of {old}" in ns.cli("why", "both", code=1)
    owner.cli("dataset", "update", "old")
    has(ns, "both", 1, phase="Succeeded")
