import json
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from tests.support import ROOT, bash, config_map, env, manifest, output, secret
from tests.support.faults import own_controller
from tests.support.stack import controller, controller_down, eventually

pytestmark = pytest.mark.stack

NOTHING = [{"name": "a", "empty": {}}]
THREE_DAYS = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-03", "catchup": True}


def ready(ns, name="test"):
    return (ns.get("pipelines", name)["status"].get("conditions") or [{}])[0]


def ended(ns, count, seconds=90):
    def look():
        runs = ns.runs()
        return len(runs) >= count and all("finishedAt" in run["status"] for run in runs) and runs

    return [run["status"] for run in eventually(look, seconds)]


def outcomes(ns, name="test"):
    spans = (ns.get("pipelinestates", name) or {}).get("spec", {}).get("outcomes", [])
    return [(span["start"][:10], span["end"][:10], span["phase"]) for span in spans]


@pytest.mark.soak
def test_a_week_of_trading_catches_up_in_order(ns):
    ns.kubectl("apply", "-f", "dags/trading.yaml")
    week = ended(ns, 7, seconds=180)
    assert [run["logicalDate"][5:16] for run in week] == [
        f"{day}T00:15" for day in ("09-27", "09-28", "09-29", "09-30", "10-01", "10-02", "10-03")
    ]
    assert all(run["phase"] == "Succeeded" and run["logicalDate"][:10] in output(run, "load") for run in week)
    assert all(a["tasks"]["load"]["finishedAt"] <= b["tasks"]["extract"]["startedAt"] for a, b in pairwise(week))
    assert outcomes(ns, "trading-london") == [("2018-09-27", "2018-10-04", "Succeeded")]
    eventually(lambda: ready(ns, "trading-london")["message"] == "the schedule has ended")


@pytest.mark.parametrize("kept", [100, 0])
def test_a_failed_day_holds_back_the_next_until_it_is_run_again(ns, web, kept):
    ns.create(secret("slack", url=f"{web.url}/echo"))
    ns.kubectl("apply", "-f", "-", stdin=(ROOT / "dags/trading.yaml").read_text() + "  paused: true\n")
    ns.create(config_map("feed", broken="true"))
    check = "test $BROKEN = false || { echo the feed is down; exit 1; }; echo ok > $DAGWRIGHT_OUTPUT"
    transform = {
        "name": "transform",
        "retries": 0,
        "env": env(BROKEN="{{ vars.broken == 'true' and ds < '2018-09-28' }}"),
    }
    spec = {"extends": "trading-london", "varsFrom": ["feed"], "history": {"succeeded": 5, "failed": kept}}
    ns.create(
        manifest(
            "Pipeline",
            "test",
            **spec,
            schedule={"endDate": "2018-09-28"},
            tasks=[transform | {"bash": {"script": check}}],
        )
    )

    day2 = "test-20180928-001500"
    eventually(lambda: ns.get("pipelineruns", day2))
    waiting = ns.until(lambda status: status.get("reason") == "WaitingForPast", day2)
    assert waiting["message"] == "extract: in the run of 2018-09-27T00:15:00Z, transform is Failed; run that date again"
    eventually(lambda: len(ns.runs()) == (2 if kept else 1))
    [alert] = eventually(lambda: web.requests)
    assert json.loads(alert["body"])["text"].startswith(
        "*test: transform failed for 2018-09-27*\nAttempt 1: exit code 1: the feed is down\nhttps://"
    )
    if kept:
        pod = ns.status("test-20180927-001500")["tasks"]["transform"]["pod"]
        ns.released()
        ns.delete("pods", pod)
        assert ns.get("configmaps", f"{pod}-log")["data"]["log"] == "the feed is down\n"

    ns.patch("configmaps", "feed", {"data": {"broken": "false"}})
    ns.create(manifest("PipelineRun", "again", pipeline="test", logicalDate="2018-09-27"))
    again, second = ns.finished("again"), ns.finished(day2)
    assert (again["phase"], second["phase"]) == ("Succeeded", "Succeeded")
    assert again["tasks"]["load"]["finishedAt"] <= second["tasks"]["extract"]["startedAt"]


def test_resuming_makes_one_run_and_shows_what_was_passed_over(ns):
    ns.create(manifest("Pipeline", "test", tasks=NOTHING, schedule={"every": "1s"}))
    eventually(ns.runs)
    ns.kubectl("annotate", "dwp/test", "dagwright.dev/paused=true")
    eventually(lambda: ready(ns)["message"] == "paused")
    time.sleep(1)
    before = len(ns.runs())
    time.sleep(4)
    assert len(ns.runs()) == before
    ns.kubectl("annotate", "dwp/test", "dagwright.dev/paused-")
    event = eventually(lambda: ns.list("events", fieldSelector="reason=PassedOver"))[0]
    eventually(lambda: len(ns.runs()) > before)
    last, resumed = (datetime.fromisoformat(run["status"]["logicalDate"]) for run in ns.runs()[before - 1 : before + 1])
    assert event["message"].startswith(f"{(resumed - last).seconds - 1} intervals got no run")
    assert resumed - last >= timedelta(seconds=4)


def test_a_long_backlog_goes_oldest_first_and_is_never_made_as_objects(ns):
    start = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(days=730)
    schedule = {"cron": "* * * * *", "startDate": start.isoformat(), "catchup": True}
    ns.create(manifest("Pipeline", "test", tasks=[bash("a")], schedule=schedule, maxActiveRuns=2))

    def six_made():
        runs = ns.list("pipelineruns")
        assert sum("finishedAt" not in run["status"] for run in runs) <= 2
        return len(runs) >= 6

    eventually(six_made)
    assert "maxActiveRuns is 2" in eventually(lambda: "due" in (message := ready(ns)["message"]) and message)
    dates = [datetime.fromisoformat(run["status"]["logicalDate"]) for run in ns.runs()]
    assert dates == [start + timedelta(minutes=n) for n in range(len(dates))]


def test_history_is_pruned_and_the_schedule_survives_everything(ns):
    pipeline = manifest("Pipeline", "test", tasks=NOTHING, schedule=THREE_DAYS, history={"succeeded": 1})
    ns.create(manifest("PipelineRun", "from-git", pipeline="test", logicalDate="2025-06-01"))
    ns.create(pipeline)
    eventually(lambda: outcomes(ns)[:1] == [("2025-01-01", "2025-01-04", "Succeeded")] and len(ns.runs()) == 2)
    ns.delete("pipelines", "test")
    ns.delete("pipelineruns", ns.runs()[0]["metadata"]["name"])
    pipeline["spec"]["schedule"] = THREE_DAYS | {"endDate": "2025-01-04"}
    pipeline["spec"]["tasks"] = [bash("a", "echo {{ prev_data_interval_start_success | ds }} > $DAGWRIGHT_OUTPUT")]
    ns.create(pipeline)
    runs = ended(ns, 2)
    assert [run["logicalDate"][:10] for run in runs] == ["2025-01-04", "2025-06-01"]
    assert output(runs[0], "a") == "2025-01-03"


def test_runs_for_the_same_date_and_past_the_limit_queue(ns):
    ns.create(manifest("Pipeline", "test", tasks=[bash("a", "sleep 2")], maxActiveRuns=2))
    for name, date in (
        ("first", "2025-01-01"),
        ("same", "2025-01-01"),
        ("other", "2025-01-02"),
        ("more", "2025-01-03"),
    ):
        ns.create(manifest("PipelineRun", name, pipeline="test", logicalDate=date))
        ns.until(lambda status: "phase" in status, name)
    assert [ns.status(name)["reason"] for name in ("same", "more")] == ["WaitingForSameDate", "WaitingForRunSlot"]
    assert ns.finished("same")["tasks"]["a"]["startedAt"] >= ns.status("first")["tasks"]["a"]["finishedAt"]
    assert ns.finished("more")["phase"] == "Succeeded"


def test_impossible_crons_and_bases_stall_only_their_own_pipeline(ns):
    for name, cron in (("leap", "0 0 29 2 *"), ("never", "0 0 30 2 *"), ("plain", "@daily")):
        ns.create(manifest("Pipeline", name, tasks=NOTHING, schedule={"cron": cron}))
    ns.create(manifest("Pipeline", "heir", extends="base"))
    ns.create(manifest("Pipeline", "loop", extends="loop"))
    told = {"never": "never happens", "heir": "no Pipeline named 'base'", "loop": "in a loop"}
    eventually(lambda: all(cause in ready(ns, name).get("message", "") for name, cause in told.items()))
    assert [run["phase"] for run in ended(ns, 2)] == ["Succeeded"] * 2
    assert "-02-29T00:00:00Z" in eventually(lambda: ns.get("pipelines", "leap")["status"].get("nextRun"))
    assert "-02-29T00:00:00Z" in ns.kubectl("get", "dwp/leap").stdout

    ns.create(manifest("Pipeline", "base", tasks=NOTHING))
    eventually(lambda: ready(ns, "heir")["status"] == "True")
    ns.patch("pipelines", "base", {"spec": {"tasks": [{"name": "b", "empty": {}}]}})
    ns.create(manifest("PipelineRun", "test", pipeline="heir"))
    assert list(ns.finished()["tasks"]) == ["b"]


@pytest.mark.exclusive
def test_each_tick_gets_one_run_through_downtime_and_a_kill(ns, tmp_path):
    ns.create(manifest("Pipeline", "test", tasks=[bash("a")], schedule=THREE_DAYS))
    before = ended(ns, 3)
    tick = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=10)
    hourly = {"every": "1h", "mode": "Tick", "startDate": tick.isoformat()}
    ns.create(manifest("Pipeline", "missed", tasks=NOTHING, schedule=hourly))
    eventually(lambda: ready(ns, "missed"))
    with controller_down():
        ns.delete("pipelineruns", "test-20250103-000000")
        eventually(lambda: datetime.now(UTC) > tick)
        assert len(ns.list("pipelineruns")) == 2
        with own_controller(ns, tmp_path) as (process, proxy):
            proxy.after_write, proxy.kills = lambda method, path: path.endswith("/pipelineruns"), process
            process.wait(60)
        [made] = [run["metadata"]["uid"] for run in ns.list("pipelineruns") if run["spec"]["pipeline"] == "missed"]
        assert ns.get("pipelinestates", "missed") is None
    eventually(lambda: outcomes(ns, "missed") and outcomes(ns, "missed")[0][2] == "Succeeded")
    assert [run["spec"]["pipeline"] for run in ns.runs()] == ["test", "test", "missed"]
    assert ns.runs()[2]["metadata"]["uid"] == made

    ns.create(manifest("Backfill", "b", pipeline="test", rerun="All", **{"from": "2025-01-03", "to": "2025-01-03"}))
    again = ended(ns, 4)[2]
    assert (again["phase"], again["trigger"]) == ("Succeeded", "Backfill")
    assert again["tasks"]["a"]["pod"] != before[2]["tasks"]["a"]["pod"]
    assert "Traceback" not in controller("logs", "deployment/dagwright")
