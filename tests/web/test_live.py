"""Pages and logs follow the cluster, for as long as the viewer may see them."""

import pytest
from playwright.sync_api import expect

from tests.support import bash, manifest
from tests.support.browser import click, log_in
from tests.support.stack import token_for

pytestmark = pytest.mark.stack
TICKING = "for n in $(seq 900); do printf 'tick\\rtock %s\\n' $n; sleep 0.2; done"


def test_a_log_shows_from_before_its_run_exists_and_across_a_retry(ns, page, home):
    script = 'echo "attempt {{ attempt }}"; sleep 600'
    assert page.goto(f"{home}/runs/test/task?task=a").status == 404
    page.evaluate("window.sameDocument = true")
    ns.create(manifest("PipelineRun", "test", pipeline="test"))
    expect(page.locator("main")).to_contain_text("The run has not started")
    ns.create(manifest("Pipeline", "test", tasks=[bash("a", script, retries=1, retryDelay="1s")]))
    expect(page.locator(".log")).to_have_text("attempt 1")
    ns.evict(ns.task("a", phase="Running")["pod"])
    expect(page.locator(".log")).to_have_text("attempt 2")
    assert page.evaluate("window.sameDocument")


def test_eight_tabs_stream_until_the_role_or_the_login_is_gone(ns, page, shared):
    ns.start(bash("a", TICKING))
    page.goto(address := f"{shared}/ns/{ns.name}/runs/test/task?task=a")
    log_in(page, token_for(ns, "dagwright-view"))
    tabs, sockets = [page.context.new_page() for _ in range(7)], []
    tabs[-1].on("websocket", sockets.append)
    for tab in tabs:
        tab.goto(address)
        expect(tab.locator(".log")).to_contain_text("tick tock 1 tick tock 2")
    assert len(sockets) == 1
    for tab in tabs[1:]:
        tab.close()

    ns.kubectl("delete", "rolebinding", "dagwright-view")
    expect(page.locator("h1")).to_have_text("Not allowed")
    account = f"--serviceaccount={ns.name}:dagwright-view"
    ns.kubectl("create", "rolebinding", "again", "--clusterrole=dagwright-view", account)
    expect(tabs[0].locator(".log")).to_contain_text("tick")
    click(page, "Log out", "button")
    expect(tabs[0].locator("h1")).to_have_text("Log in", timeout=10_000)
