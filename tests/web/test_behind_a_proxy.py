"""The chart's dashboard behind TLS and a real oauth2-proxy, with an OIDC issuer that the API server trusts."""

import contextlib
import json
import ssl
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
def issuer(authority):
    """Yields the address of an issuer that knows two members of the group `data-team`."""
    from oidc_provider_mock import User, app
    from werkzeug.serving import make_server

    host, tls = setting("STACK_HOST"), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(tls)
    users = [
        User(sub=name, claims={"email": f"{name}@example.com", "groups": ["data-team"]}) for name in ("first", "second")
    ]
    server = make_server(host, 0, app(user_claims=users), threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address, file = f"https://{host}:{server.port}", Path(setting("STACK_AUTHENTICATION"))
    trusted = {
        "issuer": {
            "url": address,
            "audiences": ["dagwright"],
            "certificateAuthority": authority.cert_pem.bytes().decode(),
        },
        "claimMappings": {"username": {"claim": "email", "prefix": ""}, "groups": {"claim": "groups", "prefix": ""}},
    }
    before = file.read_text()
    file.write_text(json.dumps(json.loads(before) | {"jwt": [trusted]}))
    try:
        yield address
    finally:
        file.write_text(before)
        server.shutdown()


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
def front_door(new_namespace, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "own.pem")
    with issuer(authority) as address, chart_dashboard(home := new_namespace()) as upstream:
        options = (
            f"--provider=oidc --oidc-issuer-url={address} --provider-ca-file={tmp_path}/ca.pem --client-id=dagwright "
            f"--client-secret=any --cookie-secret={'s' * 32} --email-domain=* --skip-provider-button "
            f"--https-address=127.0.0.1:{port} --tls-cert-file={own} --tls-key-file={own} --logging-filename={tmp_path}/log "
            f"--upstream={upstream} --pass-authorization-header"
        )
        with running(Path(setting("STACK_TOOLS"), "login/bin/oauth2-proxy"), *options.split()):

            def is_up():
                with contextlib.suppress(requests.ConnectionError):
                    return requests.get(f"https://127.0.0.1:{port}/ping", verify=tmp_path / "ca.pem", timeout=30).ok

            eventually(is_up)
            own_rights = command(
                "kubectl", "auth", "can-i", "--list", f"--as=system:serviceaccount:{home.name}:dagwright-ui"
            )
            assert "dagwright.dev" not in own_rights.stdout
            yield f"https://127.0.0.1:{port}"


def sign_in(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    expect(page.locator("header")).to_contain_text("Dagwright")
    # The API server takes a moment to trust a new issuer.
    eventually(lambda: page.locator("header .user").count() or (page.reload() and False))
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
        expect(first.get_by_role("button", name="first", exact=True)).to_be_visible(timeout=15_000)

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
