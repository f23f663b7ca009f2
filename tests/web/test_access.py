"""Who can see and do what through the dashboard."""

import os
import subprocess

import pytest
import requests
from playwright.sync_api import expect

from tests.support import bash, kind, manifest
from tests.support.browser import click, log_in
from tests.support.stack import rendered_chart, token_for

pytestmark = pytest.mark.stack


def test_on_loopback_only_the_link_allows_a_change_and_no_other_site_or_name_gets_in(ns, link):
    ns.create(manifest("Pipeline", "p", tasks=[kind("a", "empty")]))
    trigger = f"{link.partition('/?')[0]}/ns/{ns.name}/pipelines/p/trigger"
    with requests.Session() as browser:
        assert browser.post(trigger).status_code == browser.post(trigger, params={"token": "x"}).status_code == 403
        assert browser.get(link).ok
        cookie = {"Cookie": "=".join(browser.cookies.items()[0])}
        for headers in (
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
            {"Host": "rebound.example"},
        ):
            assert browser.post(trigger, headers=headers | cookie).status_code == 403, headers
        assert browser.get(link, headers={"Host": "rebound.example"}).status_code == 403
        socket = {"Upgrade": "websocket", "Connection": "upgrade", "Sec-WebSocket-Version": "13"}
        socket |= {"Sec-WebSocket-Key": "A" * 22 + "=="}
        for origin, status in (("http://127.0.0.1:1", 403), (link.partition("/?")[0], 101)):
            assert browser.get(link, headers=socket | {"Origin": origin}, stream=True).status_code == status
        assert browser.get(trigger, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
        assert browser.get(trigger, headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}).ok
        assert ns.list("pipelineruns") == []
        assert browser.post(trigger).ok
    assert len(ns.list("pipelineruns")) == 1


def test_another_user_of_the_machine_reads_nothing_without_the_token(ns, link):
    def code(url, **options):
        asked = ["curl", "-so", os.devnull, "-w", "%{http_code}", url]
        return subprocess.run(asked, capture_output=True, text=True, check=True, **options).stdout

    bare = link.partition("?")[0]
    assert code(bare) == "200"
    # Only root can be someone else.
    stranger = {"user": "nobody"} if os.geteuid() == 0 else None
    assert not stranger or (code(bare, **stranger), code(link, **stranger)) == ("403", "200")


def test_a_viewer_is_offered_no_change_and_sees_no_other_namespace(ns, new_namespace, page, shared):
    (other := new_namespace()).run(kind("a", "empty"), name="confidential")
    ns.run(bash("a", "echo for viewers; exit 1"))
    assert requests.get(f"{shared}/ns/{ns.name}", timeout=30).status_code == 401
    page.goto(f"{shared}/ns/{ns.name}/runs/test/task?task=a")
    page.get_by_label("Kubernetes token").fill("not-a-token")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not accept that token")
    log_in(page, f" {token_for(ns, 'dagwright-view')} ")
    expect(page.locator(".log")).to_have_text("for viewers")
    expect(page.locator("header")).to_contain_text(f"Logged in as {ns.name}:dagwright-view")
    expect(page.get_by_role("link", name="Clear")).to_have_count(0)
    assert page.request.post(f"{shared}/ns/{ns.name}/runs/test/clear").status == 403
    page.goto(f"{shared}/ns/{ns.name}/runs/test/clear")
    expect(page.get_by_role("alert")).to_contain_text("that takes the role dagwright-edit")
    assert "requests" not in ns.get("pipelineruns", "test")["spec"]
    for path in ("", "/runs", "/approvals", "/cost"):
        page.goto(shared + path)
        assert (page.url, "confidential" in page.content()) == (f"{shared}/ns/{ns.name}{path}", False)
    for path in ("", "/cost", "/runs/confidential", "/pipelines/confidential/definition"):
        assert page.goto(f"{shared}/ns/{other.name}{path}").status == 403
    assert other.name not in page.request.get(f"{shared}/ns").text()
    click(page, "Log out", "button")
    assert page.goto(f"{shared}/ns/{ns.name}").status == 401

    as_proxy = {"X-Forwarded-Access-Token": token_for(ns, "dagwright-trigger")}
    assert requests.post(f"{shared}/ns/{ns.name}/pipelines/test/trigger", headers=as_proxy, timeout=30).ok
    assert len(ns.list("pipelineruns")) == 2


def test_a_form_that_is_sent_after_the_login_has_ended_comes_back_as_it_was(ns, page, shared):
    ns.create(manifest("Pipeline", "p", params={"region": {"default": "eu"}}, tasks=[kind("a", "empty")]))
    page.goto(f"{shared}/ns/{ns.name}/pipelines/p/trigger")
    log_in(page, token := token_for(ns, "dagwright-trigger"))
    page.get_by_label("region").fill("us & more")
    page.get_by_label("Comment").fill("for the audit")
    page.context.add_cookies([{"name": "dagwright", "value": "ran-out", "url": shared}])
    click(page, "Trigger", "button")
    expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    log_in(page, token)
    assert ns.list("pipelineruns") == []
    click(page, "Trigger", "button")
    expect(page.locator(".facts")).to_contain_text("for the audit")
    assert ns.list("pipelineruns")[0]["spec"]["params"] == {"region": "us & more"}


def test_the_chart_makes_run_url_lead_to_the_page_of_a_run():
    chart = rendered_chart("--set=ui.enabled=true,ui.url=https://pipelines.example/")
    [controller] = chart["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert "--run-url=https://pipelines.example/ns/{namespace}/runs/{name}" in controller["args"]
