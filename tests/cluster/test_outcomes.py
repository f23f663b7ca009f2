import re
import shlex

import pytest

from tests.support import bash, manifest
from tests.support.stack import command, eventually

pytestmark = pytest.mark.stack

NOTHING = [{"name": "a", "empty": {}}]
THREE_DAYS = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-03", "catchup": True}


def state(ns, name="test"):
    return (ns.get("pipelinestates", name) or {}).get("spec", {})


def outcomes(ns, name="test"):
    return [(span["start"][5:13], span["end"][5:13], span["phase"]) for span in state(ns, name).get("outcomes", [])]


def dates(ns):
    runs = ns.list("pipelineruns")
    return sorted(run["spec"]["logicalDate"][:10] for run in runs)


def message(ns):
    return (ns.get("pipelines", "test").get("status", {}).get("conditions") or [{}])[0].get("message", "")


def backfill(ns, first, last):
    return ns.cli("backfill", "test", "--from", first, "--to", last)


def three_days_have_run(ns, **spec):
    ns.create(manifest("Pipeline", "test", tasks=NOTHING, schedule=THREE_DAYS, **spec))
    eventually(lambda: outcomes(ns) == [("01-01T00", "01-04T00", "Succeeded")] and "has ended" in message(ns))


def test_a_backfill_runs_a_day_of_which_one_hour_has_run(ns):
    one_hour = {"cron": "@hourly", "startDate": "2025-05-04", "endDate": "2025-05-04 00:00", "catchup": True}
    ns.create(manifest("Pipeline", "test", tasks=NOTHING, schedule=one_hour))
    eventually(lambda: outcomes(ns) == [("05-04T00", "05-04T01", "Succeeded")])
    ns.patch(
        "pipelines", "test", {"spec": {"schedule": {"cron": "@daily", "startDate": "2990-01-01", "endDate": None}}}
    )
    assert "Succeeded: 2 succeeded\n" in backfill(ns, "2025-05-04", "2025-05-05")
    assert outcomes(ns) == [("05-04T00", "05-06T00", "Succeeded")]


def test_a_backfill_does_not_push_out_the_latest_runs(ns):
    three_days_have_run(ns, history={"succeeded": 4})
    backfill(ns, "2024-01-01", "2024-01-06")
    eventually(lambda: len(dates(ns)) <= 4)
    assert dates(ns) == ["2024-01-06", "2025-01-01", "2025-01-02", "2025-01-03"]


def test_a_schedule_whose_state_is_deleted_holds_until_it_is_told_to_go_on(ns):
    three_days_have_run(ns, history={"succeeded": 0})
    eventually(lambda: not dates(ns))
    ns.delete("pipelinestates", "test")
    eventually(lambda: "PipelineState was deleted" in message(ns))
    eventually(lambda: ("Warning", "StateDeleted") in [(each["type"], each["reason"]) for each in ns.list("events")])

    # Neither an invalid definition, nor a run that makes a new state, nor another date lifts the hold.
    ns.patch("pipelines", "test", {"spec": {"schedule": {"cron": "0 0 31 2 *"}}})
    eventually(lambda: "never happens" in message(ns))
    longer = {"schedule": {"cron": "@daily", "endDate": "2025-01-05"}, "history": {"succeeded": 30}}
    ns.patch("pipelines", "test", {"spec": longer})
    ns.create(manifest("PipelineRun", "test", pipeline="test", logicalDate="2024-06-01"))
    assert ns.finished()["phase"] == "Succeeded"
    ns.kubectl("annotate", "dwp/test", "dagwright.dev/resume-after=2025-01-02T00:00:00Z")
    eventually(lambda: "is not the last tick" in message(ns))
    assert (dates(ns), "position" in state(ns)) == (["2024-06-01"], False)

    command(*shlex.split(re.search(r"`(kubectl .+)`", message(ns))[1]))
    eventually(lambda: outcomes(ns) == [("01-04T00", "01-06T00", "Succeeded")])
    assert "3 older than is remembered" in backfill(ns, "2025-01-01", "2025-01-03")
    assert dates(ns) == ["2024-06-01", "2025-01-04", "2025-01-05"]


def test_outcomes_stored_without_task_names_get_those_of_the_pipeline(ns):
    span = {"start": "2025-01-01T00:00:00Z", "end": "2025-01-04T00:00:00Z", "phase": "Succeeded", "tasks": {}}
    ns.create(manifest("PipelineState", "test", outcomes=[span]))
    ns.create(manifest("Pipeline", "test", tasks=[*NOTHING, {"name": "b", "empty": {}}]))
    eventually(lambda: "taskNames" in state(ns))
    assert state(ns) == {"outcomes": [span | {"had": "0-1"}], "taskNames": ["a", "b"]}


def test_children_for_one_date_run_side_by_side_and_a_success_does_not_hide_a_failure(ns):
    tasks = [{"name": "gate", "approval": {}}, bash("a", "test {{ params.c }} = ok", after=["gate"])]
    ns.create(manifest("Pipeline", "kid", tasks=tasks, params={"c": {"enum": ["ok", "bad"]}}))
    call = {"pipeline": "kid", "logicalDate": "2025-01-01", "params": {"c": "{{ item }}"}}
    ns.start({"name": "each", "forEach": ["bad", "ok"], "runPipeline": call})

    def running():
        runs = [run for run in ns.runs() if run["spec"]["pipeline"] == "kid" and run["status"]["phase"] == "Running"]
        return len(runs) == 2 and {run["spec"]["params"]["c"]: run["metadata"]["name"] for run in runs}

    children = eventually(running)
    for item, phase in (("bad", "Failed"), ("ok", "Succeeded")):
        ns.task("gate", children[item], reason="WaitingForApproval")
        ns.cli("approve", children[item], "gate")
        assert ns.finished(children[item])["phase"] == phase
    assert outcomes(ns, "kid") == [("01-01T00", "01-01T00", "Failed")]
