"""Who can see and do what through the dashboard."""

import os
import subprocess

import pytest
import requests
from playwright.sync_api import expect

from hack.browser import dashboard
from tests.support import bash, kind, manifest, output
from tests.support.stack import chart_values, command, token_for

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


def test_a_viewer_is_refused_a_change_and_sees_no_other_namespace(ns, new_namespace, page):
    (other := new_namespace()).run(kind("a", "empty"), name="confidential")
    ns.run(bash("a", "echo for viewers; exit 1"))
    # Its kubeconfig is an administrator's, none of whose rights may show.
    with dashboard("--shared") as port:
        base = f"http://127.0.0.1:{port}"
        assert requests.get(f"{base}/ns/{ns.name}", timeout=30).status_code == 401
        page.goto(f"{base}/ns/{ns.name}/runs/test/task?task=a")
        page.get_by_label("Kubernetes token").fill("not-a-token")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("does not accept that token")
        page.get_by_label("Kubernetes token").fill(f" {token_for(ns, 'dagwright-view')} ")
        page.keyboard.press("Enter")
        expect(page.locator(".log")).to_have_text("for viewers")
        page.get_by_role("link", name="Clear").click()
        page.get_by_role("button", name="Clear").click()
        expect(page.get_by_role("alert")).to_contain_text('cannot patch resource "pipelineruns"')
        assert "requests" not in ns.get("pipelineruns", "test")["spec"]
        for path in ("", "/runs", "/approvals"):
            page.goto(base + path)
            assert (page.url, "confidential" in page.content()) == (f"{base}/ns/{ns.name}{path}", False)
        for path in ("", "/runs/confidential", "/pipelines/confidential/definition"):
            assert page.goto(f"{base}/ns/{other.name}{path}").status == 403
        page.get_by_role("button", name="Log out").click()
        assert page.goto(f"{base}/ns/{ns.name}").status == 401

        as_proxy = {"X-Forwarded-Access-Token": token_for(ns, "dagwright-trigger")}
        assert requests.post(f"{base}/ns/{ns.name}/pipelines/test/trigger", headers=as_proxy, timeout=30).ok
        assert len(ns.list("pipelineruns")) == 2


@pytest.mark.exclusive
def test_the_chart_deploys_it_and_run_url_leads_there(ns, tmp_path):
    forward = ["kubectl", "-n", "dagwright", "port-forward", "service/dagwright-ui", ":8080"]
    with (
        chart_values(tmp_path, ui={"enabled": True}),
        subprocess.Popen(forward, stdout=subprocess.PIPE, text=True) as tunnel,
    ):
        try:
            address = tunnel.stdout.readline().split()[2]
            url = output(ns.run(bash("a", "echo '{{ run_url }}' > $DAGWRIGHT_OUTPUT")), "a")
            viewer = {"Authorization": f"Bearer {token_for(ns, 'dagwright-view')}"}
            there = url.replace("localhost:8080", address)
            assert requests.get(there, timeout=30).status_code == 401
            assert 'class="graph"' in requests.get(there, headers=viewer, timeout=30).text
        finally:
            tunnel.terminate()
        own = "--as=system:serviceaccount:dagwright:dagwright-ui"
        assert "dagwright.dev" not in command("kubectl", "auth", "can-i", "--list", own).stdout
