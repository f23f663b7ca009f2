"""The dashboard in real Chromium, against the real cluster."""

import json
import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.support import bash, config_map, env, group, kind, manifest, output
from tests.support.browser import click
from tests.support.stack import eventually

pytestmark = pytest.mark.stack
MARKUP = '<img src=x onerror="alert(1)"><script>alert(2)</script>'


def test_find_a_failed_run_read_its_log_clear_it_and_watch_it_turn_green(ns, page, home):
    script = (
        'seq 3000; echo "attempt {{ attempt }}"; test {{ attempt }} = 2 || { echo the DISK is full; exit 1; }; sleep 1'
    )
    ns.run(bash("load", script), kind("after", "empty", ["load"]))
    ns.run(kind("a", "empty"), name="healthy")
    page.reload()
    page.get_by_label("State").select_option("Failed")
    expect(page.locator("tbody th")).to_have_text(["test Failed"])
    click(page, "test, Failed")
    expect(page.get_by_label("Why")).to_contain_text("load failed: exit code 1: the DISK is full")
    click(page, "load")
    expect(page.locator(".log")).to_contain_text("3000\nattempt 1\nthe DISK is full")
    page.get_by_label("Search the log").fill("disk")
    page.keyboard.press("Enter")
    expect(page.locator(".log")).to_have_text(re.compile(r"^\s*3002  the DISK is full\s*$"))
    click(page, "3002")
    expect(page.locator(".log")).to_contain_text(re.compile(r"3001  attempt 1\s+3002  the DISK is full"))
    expect(page.locator("mark")).to_be_in_viewport()
    with page.expect_download() as download:
        click(page, "Download")
    assert download.value.path().read_text().splitlines()[::3001] == ["1", "the DISK is full"]
    click(page, "Clear")
    expect(page.locator("tbody th")).to_have_text(["load", "after"])
    assert "requests" not in ns.get("pipelineruns", "test")["spec"]
    click(page, "Clear", "button")
    expect(page.locator("h1")).to_have_text(re.compile("test.*(Queued|Running)"))
    page.evaluate("window.sameDocument = true")
    expect(page.locator("h1")).to_contain_text("Succeeded")
    expect(page.locator(".graph a.Succeeded")).to_have_count(2)
    assert page.evaluate("window.sameDocument")
    click(page, "Gantt")
    expect(page.locator(".gantt rect:is(.earlier.Failed, .work.Succeeded)")).to_have_count(2)
    page.goto(f"{home}/runs/test/task?task=load&attempt=1")
    expect(page.locator(".log")).to_contain_text("attempt 1")
    click(page, "Events")
    expect(page.locator("main")).to_contain_text("Scheduled")


def test_trigger_with_parameters(ns, page, home):
    params = {
        "region": {"enum": ["eu", "us"], "default": "eu"},
        "count": {"type": "integer", "minimum": 1},
        "dry": {"default": False},
        "tags": {"default": ["a"]},
        "zip": {"default": "x"},
        "text": {"default": "one\ntwo"},
    }
    task = bash("a", 'echo "$P" > $DAGWRIGHT_OUTPUT', env=env(P="{{ params }}"), outputFormat="JSON")
    ns.create(manifest("Pipeline", "p", params=params, tasks=[task]))
    click(page, "Trigger p")
    page.get_by_label("region").select_option("us")
    page.get_by_label("dry").select_option("true")
    for name, text in {"count": "0", "tags": '["b", 2', "zip": "007", "Logical date": "2025-01-05"}.items():
        page.get_by_label(name).fill(text)
    click(page, "Trigger", "button")
    expect(page.locator("label", has_text="count").get_by_role("alert")).to_have_text("0 is less than the minimum of 1")
    expect(page.locator("label", has_text="tags").get_by_role("alert")).to_contain_text("goes wrong at character 8")
    page.get_by_label("tags").fill('["b", 2]')
    page.get_by_label("count").fill("3")
    click(page, "Trigger", "button")
    expect(page.locator("h1")).to_contain_text("Succeeded")
    [run] = ns.runs()
    given = {"region": "us", "count": 3, "dry": True, "tags": ["b", 2], "zip": "007"}
    assert (run["spec"]["params"], run["status"]["logicalDate"]) == (given, "2025-01-05T00:00:00Z")
    assert output(run["status"], "a") == given | {"text": "one\ntwo"}


def test_a_hole_in_the_calendar_is_backfilled_and_the_grid_is_walked_by_keyboard(ns, page, home):
    schedule = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-04", "timeZone": "Europe/Berlin"}
    tasks = [kind("a", "empty"), kind("b", "empty", ["a"])]
    metadata = {"name": "p", "annotations": {"dagwright.dev/paused": "true"}}
    ns.create(manifest("Pipeline", "p", schedule=schedule, tasks=tasks) | {"metadata": metadata})
    ns.create(manifest("PipelineRun", "r", pipeline="p", logicalDate="2025-01-01"))
    ns.finished("r")
    expect(page.locator("tbody")).to_contain_text("Daily (Europe/Berlin)")
    page.goto(f"{home}/pipelines/p/calendar")
    expect(page.locator(".months a.Missing")).to_have_count(3)
    click(page, "Backfill these")
    expect(page.locator("h2")).to_have_text("3 of 3 would run")
    page.get_by_label("Runs at once").fill("2")
    expect(page.get_by_role("button", name="Start this backfill")).to_have_count(0)
    click(page, "Preview", "button")
    click(page, "Start this backfill", "button")
    expect(page.get_by_label("Why")).to_contain_text("3 succeeded")
    page.goto(f"{home}/pipelines/p/calendar")
    expect(page.locator(".months a.Succeeded")).to_have_count(4)
    click(page, "2025-01-01: 1 succeeded")
    expect(page).to_have_url(f"{home}/runs/r")
    page.goto(f"{home}/runs?q=2025-01-01")
    expect(page.locator("tbody tr")).to_have_text([re.compile("2025-01-01 00:00 CET")])
    page.goto(f"{home}/pipelines/p/calendar")
    click(page, "Durations")
    expect(page.locator(".chart a.Succeeded")).to_have_count(4)
    click(page, "Resume p")
    click(page, "Resume p", "button")
    expect(page.get_by_role("link", name="Pause p")).to_be_visible()
    assert "dagwright.dev/paused" not in ns.get("pipelines", "p")["metadata"].get("annotations", {})
    click(page, "Grid")
    page.locator(".grid thead a").last.focus()
    for key, end in (("Home", "first"), ("End", "last")):
        page.keyboard.press(key)
        expect(getattr(page.locator(".grid thead a"), end)).to_be_focused()
    for key in ("ArrowDown", "ArrowDown", "ArrowLeft", "ArrowLeft", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(f"{home}/runs/r/task?task=b")


def test_a_day_with_two_runs_leads_to_both_in_the_zone_of_the_schedule(ns, page, home):
    schedule = {"every": "24h", "startDate": "2025-01-01", "endDate": "2025-01-02", "timeZone": "Asia/Tokyo"}
    ns.create(manifest("Pipeline", "p", schedule=schedule | {"catchup": True}, tasks=[kind("a", "empty")]))
    ns.create(manifest("PipelineRun", "r", pipeline="p", logicalDate="2025-01-01"))
    eventually(lambda: [run["status"].get("phase") for run in ns.list("pipelineruns")] == ["Succeeded"] * 3)
    page.goto(f"{home}/pipelines/p/calendar")
    click(page, "2025-01-01: 1 succeeded")
    expect(page.locator("tbody tr")).to_have_text([re.compile("2025-01-01 00:00 JST")] * 2)


def test_approve_mark_and_cancel_while_a_log_streams(ns, page, home):
    ns.create(manifest("Pool", "few", slots=1))
    ticking = "for n in $(seq 600); do echo tick $n; sleep 0.5; done"
    ns.start(kind("gate", "approval", message="Ship it?"), bash("slow", ticking, pool="few"), kind("other", "approval"))
    ns.task("slow", phase="Running")
    page.goto(f"{home}/runs/test/task?task=slow")
    seen = len(eventually(lambda: page.locator(".log").inner_text()).splitlines())
    expect(page.locator(".log")).to_contain_text(f"tick {seen + 2}\n")
    click(page, "Pools")
    expect(page.locator("tbody")).to_contain_text("1 of 1")
    click(page, "Approvals")
    page.get_by_role("row", name="Ship it?").get_by_role("link", name="Approve").click()
    page.get_by_label("Comment").fill("fine by me")
    click(page, "Approve", "button")
    assert ns.task("gate", phase="Succeeded")["message"].endswith(": fine by me")
    expect(page.get_by_label("Why").get_by_role("link", name="Approve")).to_have_count(1)
    page.goto(f"{home}/runs/test/approve?task=gate")
    expect(page.get_by_role("alert")).to_have_text("test: would be refused: gate is not waiting for approval")
    page.goto(f"{home}/runs/test/mark?task=other")
    with page.expect_navigation():
        page.get_by_role("combobox").select_option("Failed")
    click(page, "Mark", "button")
    ns.task("other", phase="Failed")
    click(page, "Cancel")
    click(page, "Cancel the run", "button")
    expect(page.locator("h1")).to_contain_text("Cancelled")


def test_a_run_that_only_waits_for_approval_shows_in_the_list_of_pipelines(ns, page, home):
    ns.start(kind("gate", "approval", message="Ship it?"))
    page.locator("#pipelines").get_by_role("link", name="Awaiting approval").click()
    expect(page.locator("tbody")).to_contain_text("Ship it?")


def test_what_users_write_stays_text_on_every_page(ns, page, home):
    name = f"a/{MARKUP}"
    ns.create(config_map("more", **{"page.html": MARKUP}))
    ns.run(
        bash(name, 'echo "$X"; echo "$X" > $DAGWRIGHT_OUTPUT', forEach=[MARKUP], env=env(X="{{ item }}")),
        bash("pick", "echo fails > $DAGWRIGHT_OUTPUT", branch=True),
        bash("fails", 'echo "$X"; exit 1', ["pick"], env=env(X=MARKUP)),
        kind("passed over", "empty", ["pick"]),
        description=f"**bold** {MARKUP} [link](javascript:alert(3)) ![image](http://127.0.0.1:1/x)",
        files={"job.py": f"# {MARKUP}"},
        filesFrom=["more"],
    )
    page.goto(f"{home}/runs/test")
    expect(page.locator(".graph")).to_contain_text("Succeeded \N{MULTIPLICATION SIGN}1")
    expect(page.locator(".edge.taken")).to_have_count(1)
    expect(page.locator(".edge.not-taken")).to_have_count(1)
    click(page, name)
    click(page, f"{name}[0]")
    item = page.url.removeprefix(home)
    tabs = [f"{item}&tab={tab}" for tab in ("log", "output", "rendered")]
    views = [f"/pipelines/test{view}" for view in ("", "/graph", "/definition", "/durations")]
    for path in (
        *tabs,
        f"{item}&q=<img",
        f"{item}&line=1",
        *views,
        "/runs/test",
        "/runs/test/gantt",
        "/runs/test/clear",
        "/runs",
    ):
        assert page.goto(home + path).ok, path
        assert "<img src=x" in page.locator("main").text_content(), path
        assert page.locator("main :is(img, script, [href^='javascript'])").count() == 0, path
    page.goto(home + tabs[1])
    assert json.loads(page.locator("pre").inner_text()) == MARKUP
    page.goto(home + views[0])
    expect(page.locator(".description strong")).to_have_text("bold")


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/runs/tset", 404, "did you mean 'test'"),
        ("/runs/test/task?task=b", 400, "has no task named 'b'"),
        ("/runs/test/task?task=a&attempt=x", 400, "attempt must be a whole number"),
        ("/pipelines/test/backfill?from=2025-01-01&to=2025-01-02", 400, "has no schedule"),
        ("/nowhere", 404, "no such page"),
    ],
)
def test_a_bad_address_says_what_is_wrong(ns, page, home, path, status, words):
    ns.run(kind("a", "empty"))
    assert page.goto(home + path).status == status
    expect(page.get_by_role("alert")).to_contain_text(words)


def test_a_group_is_drawn_and_leads_to_the_log_of_one_of_its_items(ns, page, home):
    load = bash("load", 'echo "loading $X"', ["first"], env=env(X="{{ item }}"))
    ns.run(group("each", kind("first", "empty"), load, forEach=["a", "b"]))
    page.goto(f"{home}/pipelines/test/graph")
    expect(page.locator(".graph a:has(title)")).to_have_count(3)
    page.goto(f"{home}/runs/test/task?task=each[1]")
    click(page, "each[1].load")
    expect(page.locator(".log")).to_contain_text("loading b")


def test_intervals_count_as_passed_over_only_until_they_are_filled(ns, page, home):
    first = datetime.now(UTC).year - 4
    schedule = {"cron": "@yearly", "startDate": f"{first}-01-01"}
    ns.create(manifest("Pipeline", "p", schedule=schedule, tasks=[kind("a", "empty")]))
    page.goto(f"{home}/pipelines/p/calendar")
    expect(page.locator(".facts")).to_contain_text("3 with no run")
    ns.cli("backfill", "p", f"--from={first}-01-01", f"--to={first + 1}-01-01")
    expect(page.locator(".facts")).to_contain_text("1 with no run")
    page.get_by_role("link", name="Backfill every hole").click()
    click(page, "Start this backfill", "button")
    expect(page.locator("h1")).to_contain_text("Succeeded")
    page.goto(f"{home}/pipelines/p")
    expect(page.locator(".facts")).not_to_contain_text(re.compile("passed over", re.IGNORECASE))


def test_the_headline_of_several_failed_items_shows_the_log_of_the_one_that_it_names(ns, page, home):
    script = 'sleep "$X"; echo "waited $X"; exit 1'
    status = ns.run(bash("each", script, forEach=[1, 0], env=env(X="{{ item }}")))
    page.goto(f"{home}/runs/test")
    assert "item 0: exit code 1: waited 1" in status["message"]
    expect(page.get_by_label("Why").locator("pre")).to_have_text(["waited 1", "waited 0"])
