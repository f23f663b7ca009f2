import pytest

from tests.support import bash, manifest, phases
from tests.support.local import dagwright
from tests.support.stack import eventually

pytestmark = pytest.mark.stack

DAILY = {"schedule": {"cron": "15 0 * * *", "timeZone": "Europe/Berlin"}, "paused": True}


def backfill(ns, first, last, *options):
    return dagwright("backfill", "test", "-n", ns.name, "--from", first, "--to", last, *options)


def test_rerun_chooses_dates_by_what_is_remembered_of_them(ns):
    task = bash("a", "test {{ ds }} != 2025-01-02 || {{ params.fixed }}")
    params = {"fixed": {"default": False}}
    ns.create(manifest("Pipeline", "test", tasks=[task], params=params, history={"succeeded": 0, "failed": 0}, **DAILY))
    first = backfill(ns, "2025-01-01", "2025-01-03")
    assert (first.returncode, first.stdout.splitlines()[-1]) == (1, "Failed: 2 succeeded, 1 failed")
    eventually(lambda: not ns.runs())

    preview = backfill(ns, "2025-01-01", "2025-01-04", "--dry-run").stdout
    assert [line.split(None, 2) for line in preview.splitlines()[1:-1]] == [
        ["2025-01-01T00:15:00+01:00", "Succeeded", "pass over"],
        ["2025-01-02T00:15:00+01:00", "Failed", "pass over"],
        ["2025-01-03T00:15:00+01:00", "Succeeded", "pass over"],
        ["2025-01-04T00:15:00+01:00", "Missing", "run"],
    ]
    assert len(ns.list("backfills")) == 1
    second = backfill(ns, "2025-01-01", "2025-01-04", "--rerun", "failed", "--param", "fixed=true")
    assert (second.returncode, second.stdout.splitlines()[-1]) == (
        0,
        "Succeeded: 2 succeeded, 2 had succeeded already",
    )
    assert "position" not in ns.get("pipelinestates", "test")["spec"]


def test_a_backfill_keeps_its_own_limit_and_can_be_cancelled(ns):
    tasks = [bash("a", "sleep 600"), bash("b", after=["a"], triggerRule="all_done")]
    ns.create(manifest("Pipeline", "test", tasks=tasks, maxActiveRuns=1, **DAILY))
    ns.create(manifest("Backfill", "b", pipeline="test", maxActiveRuns=2, **{"from": "2024-01-01", "to": "2024-12-31"}))
    eventually(lambda: [phases(run["status"])["a"] for run in ns.runs()] == ["Running"] * 2)
    assert ns.get("backfills", "b")["status"]["progress"] == "0/366"
    assert f"2 active\n{ns.runs()[0]['metadata']['name']} Running" in ns.cli("why", "backfill/b")
    ns.patch("backfills", "b", {"spec": {"cancel": True}})
    ns.kubectl("wait", "dwb/b", "--for=condition=Finished", "--timeout=60s")
    status = ns.get("backfills", "b")["status"]
    assert (status["phase"], status["cancelled"]) == ("Cancelled", 2)
    assert [(run["status"]["phase"], phases(run["status"])["b"]) for run in ns.runs()] == [("Cancelled",) * 2] * 2


def test_a_backfill_keeps_the_order_that_tasks_ask_for(ns):
    ns.create(manifest("Pipeline", "test", tasks=[bash("a", "sleep 1", dependsOnPast=True)], **DAILY))
    assert backfill(ns, "2025-01-01", "2025-01-03").returncode == 0
    times = [run["status"]["tasks"]["a"][moment] for run in ns.runs() for moment in ("startedAt", "finishedAt")]
    assert (len(times), times) == (6, sorted(times))


def test_overlapping_backfills_run_each_date_once(ns):
    for name in "ab":
        ns.create(
            manifest("Backfill", name, pipeline="test", maxActiveRuns=1, **{"from": "2025-01-01", "to": "2025-01-20"})
        )
    ns.create(manifest("Pipeline", "test", tasks=[{"name": "a", "empty": {}}], **DAILY))
    ns.kubectl("wait", "dwb", "--all", "--for=condition=Ready", "--timeout=60s")
    assert len(ns.runs()) == 20


def test_a_bad_backfill_says_why(ns):
    ns.create(manifest("Pipeline", "test", tasks=[bash("a")], schedule={"every": "1m"}, paused=True))
    assert "--to: 2024-01-01 is before from" in backfill(ns, "2025-01-01", "2024-01-01").stderr
    assert "more than 100,000 intervals" in backfill(ns, "2020-01-01", "2025-01-01").stderr
    ns.create(manifest("Backfill", "b", pipeline="test", **{"from": "yesterday", "to": "2025-01-01"}))
    assert "spec.from: 'yesterday' is not a date" in eventually(
        lambda: ns.get("backfills", "b")["status"].get("message")
    )
