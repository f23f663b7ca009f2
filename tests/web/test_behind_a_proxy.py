"""The chart's dashboard behind TLS and a real oauth2-proxy, with an OIDC issuer that the API server trusts."""

import contextlib
import subprocess
import threading
from pathlib import Path

import pytest
import requests
import trustme
from playwright.sync_api import expect

from tests.support import bash, kind
from tests.support.browser import click
from tests.support.control_plane import free_port
from tests.support.issuer import CLIENT, issuer
from tests.support.stack import command, eventually, setting

pytestmark = pytest.mark.stack


@contextlib.contextmanager
def running(*words):
    with subprocess.Popen([*map(str, words)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def chart_dashboard(ns):
    """Yields the address of the chart's dashboard, installed in this namespace with the image under test."""
    image, tag = setting("STACK_IMAGE").split(":")
    options = (
        f"--set=ui.enabled=true,image.repository={image}",
        f"--set-string=image.tag={tag}",
        "-s",
        "templates/ui.yaml",
    )
    objects = command("helm", "template", "dagwright", "charts/dagwright", "-n", ns.name, *options).stdout
    command("kubectl", "create", "-f", "-", stdin=objects)
    try:
        ns.kubectl("rollout", "status", "deployment/dagwright-ui")
        with running("kubectl", "-n", ns.name, "port-forward", "service/dagwright-ui", ":8080") as tunnel:
            address = tunnel.stdout.readline().split()[2]
            # It prints a line for each connection, and would stop once nobody reads those.
            threading.Thread(target=tunnel.stdout.read, daemon=True).start()
            yield f"http://{address}"
    finally:
        command("kubectl", "delete", "--wait=false", "-f", "-", stdin=objects)


@pytest.fixture
def front_door(api, new_namespace, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own.pem")
    with issuer(authority) as oidc, chart_dashboard(home := new_namespace()) as upstream:
        options = (
            f"--provider=oidc --oidc-issuer-url={oidc.address} --provider-ca-file={tmp_path}/ca.pem "
            f"--client-id={CLIENT} --client-secret=any --cookie-secret={'s' * 32} --email-domain=* "
            f"--https-address=127.0.0.1:{port} --tls-cert-file={own} --tls-key-file={own} --skip-provider-button "
            f"--logging-filename={tmp_path}/log --upstream={upstream} --pass-authorization-header"
        )
        with running(Path(setting("STACK_TOOLS"), "login/bin/oauth2-proxy"), *options.split()):

            def is_up():
                with contextlib.suppress(requests.ConnectionError):
                    return requests.get(f"https://127.0.0.1:{port}/ping", verify=tmp_path / "ca.pem", timeout=30).ok

            eventually(is_up)
            as_member = {"Authorization": f"Bearer {oidc.token_of('first')}"}
            eventually(lambda: requests.get(f"{api.server}/api", headers=as_member, verify=api.verify, timeout=30).ok)
            own_rights = command(
                "kubectl", "auth", "can-i", "--list", f"--as=system:serviceaccount:{home.name}:dagwright-ui"
            )
            assert "dagwright.dev" not in own_rights.stdout
            yield f"https://127.0.0.1:{port}"


def sign_in(page, name):
    click(page, name)
    expect(page.locator("header .user")).to_contain_text(f"{name}@example.com")


def test_two_members_of_a_group_find_their_namespaces_and_are_each_recorded(ns, new_namespace, front_door, chromium):
    watched, closed = new_namespace(), new_namespace()
    ns.kubectl("create", "rolebinding", "team", "--clusterrole=dagwright-edit", "--group=data-team")
    watched.kubectl("create", "rolebinding", "team", "--clusterrole=dagwright-view", "--group=data-team")
    watched.run(kind("a", "empty"))
    ns.start(kind("gate", "approval"), bash("work", "while sleep 0.2; do echo tick; done", ["gate"]))
    with chromium.new_context(ignore_https_errors=True) as one, chromium.new_context(ignore_https_errors=True) as two:
        first, second = one.new_page(), two.new_page()
        first.goto(front_door)
        sign_in(first, "first")
        assert sorted(first.locator("main a.button").all_inner_texts()) == sorted([ns.name, watched.name])
        click(first, watched.name)
        expect(first.locator("footer")).to_contain_text("Here you may only look")
        expect(first.locator("main .button")).to_have_count(0)
        assert first.goto(f"{front_door}/ns/{closed.name}").status == 403
        first.goto(f"{front_door}/ns/{ns.name}/approvals")
        click(first, "Approve")
        click(first, "Approve", "button")
        first.get_by_role("link", name="work", exact=True).first.click()
        expect(first.locator(".log")).to_contain_text("tick\ntick")
        one.request.get(f"{front_door}/oauth2/sign_out", max_redirects=0)
        expect(first.get_by_role("link", name="first", exact=True)).to_be_visible(timeout=15_000)

        second.goto(f"{front_door}/ns/{ns.name}/runs/test/cancel")
        sign_in(second, "second")
        second.get_by_label("Comment").fill("it never ends")
        two.clear_cookies()
        click(second, "Cancel the run", "button")
        sign_in(second, "second")
        expect(second.get_by_role("status")).to_contain_text("Your login had ended")
        click(second, "Cancel the run", "button")
        expect(second.locator("h1")).to_contain_text("Cancelled")
    assert [(each["action"], each["by"], each.get("comment")) for each in ns.status()["timeline"]] == [
        ("Approve", "first@example.com", None),
        ("Cancel", "second@example.com", "it never ends"),
    ]
