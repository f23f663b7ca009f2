"""An action does what was shown, once: over a slow link, with double clicks, lost replies and changes in between."""

import contextlib

import pytest
from playwright.sync_api import Error, expect
from yarl import URL

from tests.support import config_map, kind, manifest
from tests.support.browser import click
from tests.support.slow_link import slow_link
from tests.support.stack import eventually

pytestmark = pytest.mark.stack
PAST = {"cron": "@daily", "startDate": "2025-01-01", "endDate": "2025-01-03"}


def gate(name, after=(), **fields):
    return kind(name, "approval", after, fields, message="Ship {{ item }}?" if fields else "Ship it?")


def asked(ns, run="test"):
    return [each["action"] for each in ns.get("pipelineruns", run)["spec"].get("requests", ())]


def rows(page):
    return [" ".join(each.split()) for each in page.locator("form tbody tr").all_inner_texts()]


@pytest.fixture
def slow(ns, link, page):
    with slow_link(URL(link).port) as proxy:
        page.goto(str(URL(link).with_port(proxy.port).with_path(f"/ns/{ns.name}", keep_query=True)))
        proxy.home = page.url.partition("?")[0]
        yield proxy


def twice(page, slow, button):
    """The second press is a click of its own, as that of a double click is ignored."""
    box = button.bounding_box()
    page.evaluate(
        "(each) => each.addEventListener('click', () => setTimeout(() => each.click(), 150), {once: true})",
        button.element_handle(),
    )
    page.mouse.dblclick(box["x"] + 10, box["y"] + 10)


def with_lost_reply(page, slow, button):
    slow.loses_replies = True
    with page.expect_event("requestfailed"):
        button.click(no_wait_after=True)
    eventually(lambda: page.wait_for_timeout(50) or page.url.startswith("chrome-error"))
    slow.loses_replies = False

    def is_reloaded():
        # Chromium refuses a reload while it is still putting up its error page.
        with contextlib.suppress(Error):
            page.reload(timeout=15_000)
        return page.url.startswith("http")

    eventually(is_reloaded)


@pytest.mark.parametrize("send", [twice, with_lost_reply])
def test_every_action_happens_once(ns, page, slow, send):
    def do(path, button):
        page.goto(slow.home + path)
        send(page, slow, page.get_by_role("button", name=button, exact=True))
        expect(page.locator("#page[data-watches]")).to_be_attached()
        expect(page.get_by_role("alert")).to_have_count(0)

    ns.create(
        manifest(
            "Pipeline",
            "p",
            schedule=PAST | {"startDate": "2100-01-01", "endDate": None},
            tasks=[gate(each) for each in "abcd"],
        )
    )
    do("/pipelines/p/trigger", "Trigger")
    [run] = [each["metadata"]["name"] for each in ns.list("pipelineruns")]
    ns.task("d", run, reason="WaitingForApproval")
    do(f"/runs/{run}/approve?task=a", "Approve")
    do(f"/runs/{run}/reject?task=b", "Reject")
    do(f"/runs/{run}/mark?task=c", "Mark")
    do(f"/runs/{run}/clear?failed=on", "Clear")
    do(f"/runs/{run}/cancel", "Cancel the run")
    status = ns.finished(run)
    assert asked(ns, run) == ["Approve", "Reject", "Mark", "Clear", "Cancel"]
    assert [(each["action"], each["by"]) for each in status["timeline"]] == [
        (each, status["timeline"][0]["by"]) for each in ("Trigger", *asked(ns, run))
    ]
    assert (status["phase"], status["tasks"]["b"]["attempt"]) == ("Cancelled", 2)

    do("/pipelines/p/pause", "Pause p")
    eventually(lambda: ns.get("pipelines", "p")["status"].get("paused"))
    do("/pipelines/p/resume", "Resume p")
    eventually(lambda: not ns.get("pipelines", "p")["status"].get("paused"))
    do("/pipelines/p/backfill?from=2025-01-01&to=2025-01-02", "Start this backfill")
    [backfill] = [each["metadata"]["name"] for each in ns.list("backfills")]
    do(f"/backfills/{backfill}/cancel", f"Cancel {backfill}")
    expect(page.locator("h1")).to_contain_text("Cancelled")
    assert len(ns.list("backfills")) == 1


def test_a_row_keeps_its_identity_when_another_appears_above_it(ns, page, slow):
    def backfill(name):
        ns.create(manifest("Backfill", name, pipeline="m", rerun="All", **{"from": "2025-01-01", "to": "2025-01-01"}))

    future = {"cron": "@daily", "startDate": "2100-01-01"}
    ns.create(manifest("Pipeline", "m", schedule=future, tasks=[gate("a")]))
    page.get_by_role("link", name="Pause m").focus()
    ns.create(manifest("Pipeline", "a", schedule=future, tasks=[gate("a")]))
    expect(page.get_by_role("link", name="Pause a")).to_be_visible()
    page.keyboard.press("Enter")
    click(page, "Pause m", "button")
    eventually(lambda: ns.get("pipelines", "m")["status"].get("paused"))
    assert not ns.get("pipelines", "a")["status"].get("paused")

    backfill("mine")
    page.goto(f"{slow.home}/backfills")
    page.get_by_role("link", name="Cancel mine").hover()
    page.mouse.down()
    page.wait_for_timeout(200)
    backfill("theirs")
    page.wait_for_timeout(700)
    page.mouse.up()
    click(page, "Cancel mine", "button")
    expect(page.locator("h1")).to_contain_text("Cancelled")
    assert "cancel" not in ns.get("backfills", "theirs")["spec"]


def test_a_preview_that_is_no_longer_true_is_not_carried_out(ns, page, home):
    ns.start(gate("a"), gate("b"), gate("c"))
    ns.task("c", reason="WaitingForApproval")
    ns.cli("approve", "test", "a", "--reject")
    page.goto(f"{home}/runs/test/clear")
    page.get_by_label("Comment").fill("the disk is back")
    with page.expect_navigation():
        page.get_by_label("Only what failed").check()
    assert rows(page) == ["a ✗Failed runs again"]
    ns.cli("approve", "test", "b", "--reject")
    click(page, "Clear", "button")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was done, as the run has changed")
    assert rows(page) == ["a ✗Failed runs again", "b ✗Failed runs again"]
    assert ns.status()["tasks"]["a"]["phase"] == "Failed"
    click(page, "Clear", "button")
    click(page, "Timeline")
    expect(page.locator("tbody tr").last).to_contain_text("cleared a, b")
    expect(page.locator("tbody tr").last).to_contain_text("the disk is back")

    page.goto(f"{home}/runs/test/mark?phase=Failed")
    expect(page.locator("h2")).to_have_text("3 tasks would change, and the run ends as Failed")
    click(page, "Mark", "button")
    assert ns.finished()["phase"] == "Failed"
    ns.patch("pipelines", "test", {"spec": {"tasks": [gate("a"), gate("b"), gate("new", ["a"])]}})
    page.goto(f"{home}/runs/test/clear?task=a&latest=on")
    assert rows(page) == ["a ✗Failed runs again", "new +New is added, and runs", "c ✗Failed is removed"]
    ns.create(config_map("settings", z="1", a="é"))
    ns.patch("pipelines", "test", {"spec": {"varsFrom": ["settings"], "filesFrom": ["settings"], "files": {"b": ""}}})
    click(page, "Clear", "button")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was done")
    click(page, "Clear", "button")
    assert ns.task("a", reason="WaitingForApproval")
    assert set(ns.status()["tasks"]) == {"a", "b", "new"}


def test_a_form_is_not_carried_out_once_its_pipeline_or_its_dates_have_changed(ns, page, home):
    ns.create(
        manifest("Pipeline", "p", schedule=PAST, paused=True, params={"n": {"default": 1}}, tasks=[kind("a", "empty")])
    )
    page.goto(f"{home}/pipelines/p/trigger")
    ns.patch("pipelines", "p", {"spec": {"params": {"n": {"default": 2}}}})
    click(page, "Trigger", "button")
    expect(page.get_by_role("alert")).to_contain_text("The Pipeline has changed")
    for typed, words in (("", "is empty"), ("12345678901234567890", "Kubernetes rounds a number")):
        page.get_by_label("A number").fill(typed)
        click(page, "Trigger", "button")
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(page.get_by_label("A number")).to_be_focused()
    page.get_by_label("A number").fill(".5")
    click(page, "Trigger", "button")
    assert [run["spec"]["params"] for run in eventually(ns.runs)] == [{"n": 0.5}]

    page.goto(f"{home}/pipelines/p/backfill?from=2025-01-01&to=2025-01-03")
    ns.cli("trigger", "p", "--date", "2025-01-02", "--wait")
    click(page, "Start this backfill", "button")
    expect(page.locator("h2")).to_have_text("2 of 3 would run")
    assert ns.list("backfills") == []
    page.goto(home)
    expect(page.get_by_role("link", name="Resume p")).to_have_count(0)


def test_an_action_on_an_item_is_for_that_item(ns, page, home):
    ns.start(gate("each", forEach=["eu", "us", "asia"]))
    ns.until(lambda status: status.get("approvals") == 3)
    page.goto(f"{home}/runs/test/task?task=each&item=US")
    click(page, "each[1]")
    click(page, "Approve")
    expect(page.get_by_label("Question")).to_have_text("Ship us?")
    click(page, "Approve", "button")
    assert ns.until(lambda status: status.get("approvals") == 2)["tasks"]["each"]["forEach"]["succeeded"] == "1"
    ns.cli("approve", "test", "each", "--all", "--reject")
    ns.finished()
    page.goto(f"{home}/runs/test/clear?failed=on")
    assert rows(page) == ["each ✗Failed runs 2 of its 3 items again: 0,2"]
    page.goto(f"{home}/runs/test/task?task=each&index=2")
    click(page, "Clear")
    assert rows(page) == ["each ✗Failed runs 1 of its 3 items again: 2", "each[2] ✗Failed runs again"]
    click(page, "Clear", "button")
    assert ns.until(lambda status: status.get("approvals") == 1)["tasks"]["each"]["forEach"]["failed"] == "0"
