"""The released controller makes live, failed and pruned runs, and this one carries on with them."""

import pytest

from tests.support import bash, env, kind, manifest, output, phases
from tests.support.faults import own_controller
from tests.support.release import released_source
from tests.support.stack import controller_down, eventually, setting

pytestmark = [pytest.mark.stack, pytest.mark.exclusive]
DAYS = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-03", "catchup": True}


def each(web, items, **fields):
    url = f"{web.url}/{{{{ run_id }}}}/{{{{ item }}}}"
    script = """python3 -c '
import os, time, urllib.request
while urllib.request.urlopen(os.environ["URL"]).read() == b"not yet":
    time.sleep(0.3)'; echo "$ITEM" > "$DAGWRIGHT_OUTPUT" """
    return bash("each", script, forEach=items, env=env(URL=url, ITEM="{{ item }}"), **fields)


def make_runs(ns, web):
    # The stack's image has this release's runner. In an image of the user's, each controller brings its own.
    defaults = {"image": setting("STACK_PYTHON")}
    alert = {"bash": {"script": f"python3 -c 'import urllib.request as r; r.urlopen(\"{web.url}/alert\")'"}}
    web.replies |= {"/live/b": (200, {}, b"not yet"), "/failed/y": (500, {}, b"")}
    # The release keeps the run that ended last.
    in_order = {"maxActiveRuns": 1, "history": {"succeeded": 1}}
    ns.create(manifest("Pipeline", "daily", schedule=DAYS, **in_order, tasks=[kind("load", "empty")]))
    ns.create(manifest("Pipeline", "child", tasks=[kind("ok", "approval")]))
    ns.start(
        bash("list", """echo '["a","b","c"]' > "$DAGWRIGHT_OUTPUT" """, outputFormat="JSON"),
        each(web, {"items": "{{ outputs.list }}", "maxActive": 1}, after=["list"]),
        bash("large", 'printf "%05000d" 1 > "$DAGWRIGHT_OUTPUT"'),
        kind("call", "runPipeline", pipeline="child"),
        bash(
            "last",
            'echo "${#BIG} $ALL" > "$DAGWRIGHT_OUTPUT"',
            after=["each", "large", "call"],
            env=env(BIG="{{ outputs.large }}", ALL="{{ outputs.each }}"),
        ),
        name="live",
        defaults=defaults,
    )
    ns.start(each(web, ["x", "y", "z"]), name="failed", defaults=defaults, callbacks={"failure": alert})
    ns.until(lambda status: status.get("callbacks", {}).get("failure/0/", {}).get("phase") == "Succeeded", "failed")
    ns.until(lambda status: status.get("items", {}).get("1/each", {}).get("phase") == "Running", "live")
    ns.task("large", "live", phase="Succeeded")
    eventually(
        lambda: (
            [run["metadata"]["name"] for run in ns.runs() if run["spec"]["pipeline"] == "daily"]
            == ["daily-20250103-000000"]
        )
    )


def test_this_controller_carries_on_with_what_the_release_has_stored(ns, web, tmp_path, monkeypatch):
    with controller_down(), monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", released_source(tmp_path))
        with own_controller(ns, tmp_path):
            make_runs(ns, web)
        before = {run["metadata"]["name"]: run["status"] for run in ns.list("pipelineruns")}
        assert "items" not in before["live"]["tasks"]["each"]["forEach"], "the release did not pin lists"
    web.replies.clear()

    # The live run keeps its pod, its child and its outputs.
    ns.cli("approve", before["live"]["tasks"]["call"]["child"], "ok")
    status = ns.finished("live")
    assert (set(phases(status).values()), output(status, "last")) == ({"Succeeded"}, '5000 ["a", "b", "c"]')
    assert len(ns.list("pods", labelSelector="dagwright.dev/run=live")) == 6

    # The failed run opens as it was, and only its failed item runs again.
    assert ns.status("failed") == before["failed"]
    assert "HTTP Error 500" in ns.cli("why", "failed")
    web.requests.clear()
    ns.cli("clear", "failed", "--failed", "--wait")
    assert ([request["path"] for request in web.requests], output(ns.status("failed"), "each")) == (
        ["/failed/y"],
        ["x", "y", "z"],
    )

    # The pruned dates are remembered with their tasks, and the schedule goes on from where it was.
    assert "0 of 3 would run" in ns.cli("backfill", "daily", "--from=2025-01-01", "--to=2025-01-03", "--dry-run")
    eventually(lambda: ns.get("pipelinestates", "daily")["spec"].get("taskNames") == ["load"])
    later = {"schedule": {"endDate": "2025-01-04"}, "tasks": [kind("load", "empty"), kind("new", "empty")]}
    ns.patch("pipelines", "daily", {"spec": later})
    eventually(lambda: ns.get("pipelineruns", "daily-20250104-000000"))
    waits = (kind(task, "waitFor", pipeline="daily", task=task) for task in ("load", "new"))
    ns.start(*waits, name="report", run={"logicalDate": "2025-01-01"})
    ns.task("load", "report", phase="Succeeded")
    assert "did not have it" in ns.task("new", "report", reason="WaitingForPipeline")["message"]
