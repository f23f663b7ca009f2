"""`http`, and `notify` to a webhook and to a real mail server."""

import json

import pytest

from tests.support import bash, kind, messages, output, secret

JSON, NASTY = {"Content-Type": "application/json"}, "a/../b?c=d&e#f é"


def http(name, **body):
    return kind(name, "http", **body)


def test_users_text_stays_text(run_locally, web):
    status = run_locally(
        http("get", url=web.url + "/items/{{ params.p }}?at={{ ts }}", query={"q": "{{ params.p }}", "n": [1, True]}),
        http("post", url=web.url, body={"p": "{{ params.p }}"}, headers={"X-Who": "{{ params.p }}"}),
        http("put", url=web.url, method="PUT", body="{{ params.p }}"),
        http("header", url=web.url, headers={"X": "{{ params.lines }}"}),
        http("up", url=web.url + "/a/{{ params.dots }}/b"),
        params={"p": {"default": NASTY}, "lines": {"default": "a\r\nEvil: 1"}, "dots": {"default": ".."}},
        args=["--date", "2025-01-05"],
    )
    escaped = "a%2F..%2Fb%3Fc%3Dd%26e%23f%20%C3%A9"
    assert (
        output(status, "get")["path"]
        == f"/items/{escaped}?at=2025-01-05T00%3A00%3A00%2B00%3A00&q={escaped.replace('%20', '+')}&n=1&n=true"
    )
    assert (output(status, "post")["method"], json.loads(output(status, "post")["body"])) == ("POST", {"p": NASTY})
    assert output(status, "put") == {"method": "PUT", "path": "/", "body": NASTY}
    assert "holds a line break" in messages(status)["header"]
    assert "would change the URL's path" in messages(status)["up"]
    assert len(web.requests) == 3


def test_replies(run_locally, web):
    web.replies = {
        "/text": (200, {"Content-Type": "text/plain; charset=latin-1"}, "007 é\n".encode("latin-1")),
        "/empty": (204, JSON, b""),
        "/gone": (404, JSON, b'{"error": "gone"}'),
        "/broken": (500, {}, b"the database\nis down"),
        "/liar": (200, JSON, b"<html>"),
        "/large": (200, {}, b"x" * 3_000_000),
    }
    status = run_locally(
        *(http(path[1:], url=web.url + path) for path in web.replies),
        http("expected", url=f"{web.url}/gone", expect=[404]),
        http("saved", url=f"{web.url}/large", saveTo="in/large.bin"),
        http("escape", url=web.url, saveTo="../outside"),
        http("refused", url="http://127.0.0.1:1/secret-path"),
        bash("size", 'wc -c < {{ workspace }}/in/large.bin > "$DAGWRIGHT_OUTPUT"', after=["saved"]),
        workspace={},
    )
    told = messages(status)
    assert [output(status, name) for name in ("text", "empty", "expected", "size")] == [
        "007 é\n",
        None,
        {"error": "gone"},
        "3000000",
    ]
    assert told["broken"] == f"GET to {web.url[7:]} answered 500 Internal Server Error: the database is down"
    assert told["refused"] == "GET to 127.0.0.1:1 failed: Connection refused"
    assert "application/json reply cannot be read" in told["liar"]
    assert status["tasks"]["large"]["outputInStore"] == "large JSON, 3 MB"
    assert "not a file inside the workspace" in told["escape"]


def test_a_login_goes_only_to_the_connections_server(run_locally, web, new_web):
    other = new_web()
    web.replies["/v1/moved"] = 302, {"Location": other.url}, b""
    status = run_locally(
        http("moved", connection="api", url="moved"),
        http("elsewhere", connection="api", url=other.url),
        http("no-url", connection="bare", url="/x"),
        beside=[
            secret("api", url=f"{web.url}/v1/", token="canary-token\n", apiKey="canary-key"),
            secret("bare", a="b"),
        ],
    )
    assert {"Authorization": "Bearer canary-token", "X-API-Key": "canary-key"}.items() <= web.requests[0][
        "headers"
    ].items()
    assert len(other.requests) == 1
    assert "canary" not in json.dumps([other.requests, status])
    assert "another server" in messages(status)["elsewhere"]
    assert messages(status)["no-url"] == "the Secret bare has no key url"


def test_slack(run_locally, web):
    hook = "/services/T0/B0/canary0123456789abcdefghij"
    web.replies = {hook: (200, {}, b"ok"), hook + "x": (404, {}, b"no_service")}
    status = run_locally(
        *(
            kind(name, "notify", connection=name, title="Hi", message="<!channel> a & b")
            for name in ("good", "revoked")
        ),
        beside=[secret("good", url=web.url + hook), secret("revoked", url=web.url + hook + "x")],
    )
    assert json.loads(web.requests[0]["body"]) == {"text": "*Hi*\n&lt;!channel&gt; a &amp; b"}
    assert messages(status)["good"] is None
    assert messages(status)["revoked"].endswith("404 Not Found: no_service")
    assert "canary" not in json.dumps(status)


@pytest.mark.stack
def test_mail(run_locally, mailbox):
    url = f"mailto://tester:test-password@{mailbox.keys['host']}:1025?from=jobs@example.test"
    secrets = {
        "keys": mailbox.keys,
        "url": {"url": url},
        "password": mailbox.keys | {"password": "wrong-canary"},
        "refused": mailbox.keys | {"port": "1"},
        "no-tls": {key: value for key, value in mailbox.keys.items() if key != "tls"},
        "no-from": {"host": "h"},
    }
    body = {"title": "Größe\r\nBcc: evil@example.test", "message": "<b>é</b> & co\n.\nend", "to": [mailbox.address]}
    status = run_locally(
        *(kind(name, "notify", connection=name, **body) for name in secrets),
        kind("address", "notify", connection="keys", message="m", to=["a@example.test, b@example.test"]),
        beside=[secret(name, **keys) for name, keys in secrets.items()],
    )
    told = messages(status)
    mails = mailbox.messages()
    assert (told["keys"], told["url"], len(mails)) == (None, None, 2)
    for mail in mails:
        assert (mail["Subject"], mail["Bcc"], mail["HTML"]) == ("Größe Bcc: evil@example.test", [], "")
        assert mail["Text"].replace("\r", "").strip() == body["message"]
    causes = {
        "password": "535",
        "refused": "Connection refused",
        "no-tls": "STARTTLS",
        "no-from": "no key from",
        "address": "not an e-mail",
    }
    for name, cause in causes.items():
        assert cause in told[name]
    assert "canary" not in json.dumps(status)


def test_forms_base_queries_lossy_redirects_and_an_echoed_login(run_locally, web):
    login = "Ym9iOmh1bnRlcjIyMjI="
    web.replies = {"/v1/moved": (302, {"Location": "/v1/new"}, b""), "/v1/echo": (401, {}, f"Basic {login}".encode())}
    form = {"content-type": "application/x-www-form-urlencoded"}
    status = run_locally(
        http("form", connection="api", url="/x", query={"q": 1}, headers=form, body={"a": "b&c", "n": [1, 2]}),
        http("moved", connection="api", url="/moved", method="PUT", body={"a": 1}),
        http("echo", connection="api", url="/echo"),
        beside=[secret("api", url=f"{web.url}/v1?tenant=t", username="bob", password="hunter2222")],
    )
    assert output(status, "form") == {"method": "POST", "path": "/v1/x?tenant=t&q=1", "body": "a=b%26c&n=1&n=2"}
    assert "drops the request's body" in messages(status)["moved"]
    assert web.requests[0]["headers"]["Authorization"] == f"Basic {login}"
    assert messages(status)["echo"].endswith("Basic ***")
    assert login not in json.dumps(status)
