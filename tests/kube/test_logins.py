"""The client logs in as kubectl does. A real API server says who each of them is."""

import asyncio
import base64
import contextlib
import json
import os
import pty
import select
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
import trustme
import yaml

from dagwright.kube import kubeconfig as loading
from dagwright.kube.client import ApiError, Client
from dagwright.kube.kubeconfig import NoCluster
from dagwright.web.pages.login import user_of
from hack.browser import dashboard
from tests.support.control_plane import control_plane
from tests.support.fronts import PLUGIN_V1, Fronts, kubeconfig, plugin
from tests.support.scripted import reply
from tests.support.stack import command

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("logins")]

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
ANN, BOB = {"token": "token-of-ann"}, {"token": "token-of-bob"}
CERTIFICATE = {"client-certificate": "admin.crt", "client-key": "admin.key"}
GIVES_ANN = "status = {'token': 'token-of-ann'}"
NO_AUTHORITY = {"certificate-authority": None}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    (folder / "tokens.csv").write_text('token-of-ann,ann,1,"system:masters"\ntoken-of-bob,bob,2\n')
    with control_plane(folder, "--token-auth-file=tokens.csv") as api:
        yield api


@pytest.fixture(scope="module")
def fronts(api):
    with contextlib.closing(Fronts(api)) as fronts:
        yield fronts


@pytest.fixture
def home(api, fronts, tmp_path, monkeypatch):
    """A folder with the server's keys in it, which is not the current one."""
    for name in [name for name in os.environ if name.upper().endswith("_PROXY") or name.startswith("KUBERNETES_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("ca.crt", "admin.crt", "admin.key", "server.key"):
        (tmp_path / name).write_bytes(Path(api.verify).with_name(name).read_bytes())
    (tmp_path / "token").write_text("token-of-bob\n")
    fronts.tunnels.clear()

    def write(user, cluster=None, name="config", **context):
        cluster = {"server": api.server, "certificate-authority": "ca.crt"} | (cluster or {})
        monkeypatch.setenv("KUBECONFIG", path := kubeconfig(tmp_path / name, cluster, user, **context))
        return path

    return SimpleNamespace(write=write, data=lambda name: base64.encodebytes((tmp_path / name).read_bytes()).decode())


def with_client(work, context=None):
    async def connected():
        async with Client(context) as client:
            return await work(client)

    return asyncio.run(connected())


def alike(context=None):
    """Returns who kubectl and the client both are, or the client's error if both fail."""
    options = [f"--context={context}"] if context else []
    theirs = command("kubectl", "auth", "whoami", "--output=json", *options, stdin="", check=False)
    try:
        ours = with_client(lambda client: client.call("POST", WHO_AM_I, {}), context)["status"]["userInfo"]
    except (ApiError, NoCluster) as error:
        ours = str(error)
    assert isinstance(ours, str) == bool(theirs.returncode), (ours, theirs.stderr)
    if isinstance(ours, str):
        assert "token-of" not in ours
        return SimpleNamespace(username=None, error=ours)
    assert ours == json.loads(theirs.stdout)["status"]["userInfo"]
    return SimpleNamespace(**ours)


@pytest.mark.parametrize(
    ("name", "user", "cluster"),
    [
        ("ann", ANN, {}),
        ("ann", ANN | {"tokenFile": "absent", "unknown": 1, "as": None, "exec": None}, {"proxy-url": ""}),
        ("bob", {"tokenFile": "token"}, {}),
        ("bob", ANN | {"tokenFile": "token"}, {}),
        ("admin", CERTIFICATE, {"disable-compression": True}),
        ("admin", CERTIFICATE | BOB, {}),
        ("admin", CERTIFICATE | plugin("sys.exit(1)"), {}),
        ("bob", BOB | plugin(GIVES_ANN), {}),
        ("ann", plugin(GIVES_ANN), {}),
        ("ann", plugin(GIVES_ANN, PLUGIN_V1 + "beta1", interactiveMode=None), {}),
        ("ann", plugin(GIVES_ANN + "; status['expirationTimestamp'] = '2001-01-01T00:00:00Z'"), {}),
        ("bob", plugin("status = {'token': os.environ['T']}", env=[{"name": "T", "value": "token-of-bob"}]), {}),
        ("ann", {"auth-provider": {"name": "oidc", "config": {"client-id": "a", "idp-issuer-url": "b"}}} | ANN, {}),
        ("eve", ANN | {"as": "eve"}, {}),
        ("eve", plugin(GIVES_ANN) | {"as": "eve", "as-uid": "7", "as-groups": ["readers", "a, b"]}, {}),
        ("évé", CERTIFICATE | {"as": "évé", "as-user-extra": {"example.com/a%20b": ["x", "y"], "scope": ["z"]}}, {}),
        ("ann", ANN, NO_AUTHORITY | {"insecure-skip-tls-verify": True}),
    ],
)
def test_both_are_the_same_user(home, name, user, cluster):
    home.write(user, cluster)
    assert alike().username == name


@pytest.mark.parametrize(
    ("words", "user", "cluster"),
    [
        ("Unauthorized", {"token": "wrong"}, {}),
        ("cannot impersonate", BOB | {"as": "ann"}, {}),
        ("needs `as`", ANN | {"as-groups": ["readers"]}, {}),
        ("as-groups must be a valid list", ANN | {"as": "eve", "as-groups": "readers"}, {}),
        ("token must not hold a line break", {"token": "token-of-ann\nmore"}, {}),
        ("both token and username", ANN | {"username": "ann"}, {}),
        ("absent cannot be read", {"tokenFile": "absent"}, {}),
        ("no client-key", {"client-certificate": "admin.crt"}, {}),
        ("and a pair", CERTIFICATE | {"client-key": "server.key"}, {}),
        ("client-key-data must be base64", {"client-certificate": "admin.crt", "client-key-data": "token-of-?"}, {}),
        ("auth-provider 'azure' is not supported", {"auth-provider": {"name": "azure"}}, {}),
        ("not installed\nbrew install it", plugin("", command="no-such-plugin", installHint="brew install it"), {}),
        ("cannot be run: Permission denied", plugin("", command="./token"), {}),
        ("exit code 3", plugin("sys.exit(3)"), {}),
        ("neither a token nor", plugin("status = {}"), {}),
        ("status is missing", plugin("status = None"), {}),
        ("only one of", plugin("status = {'clientKeyData': 'token-of-ann'}"), {}),
        ("must be a mapping", plugin("print('token-of-ann'); sys.exit()"), {}),
        ("neither YAML nor JSON", plugin("print('{token-of-ann'); sys.exit()"), {}),
        ("expirationTimestamp must", plugin(GIVES_ANN + "; status['expirationTimestamp'] = 'soon'"), {}),
        ("answered with", plugin(GIVES_ANN + "; info['apiVersion'] += 'beta1'"), {}),
        ("exec.apiVersion must be", plugin(GIVES_ANN, PLUGIN_V1 + "alpha1"), {}),
        ("needs an interactiveMode", plugin(GIVES_ANN, interactiveMode=None), {}),
        ("not trusted", ANN, NO_AUTHORITY),
        ("not trusted: Hostname mismatch", ANN, {"tls-server-name": "other.test"}),
        ("not a PEM certificate", ANN, {"certificate-authority": "token"}),
        ("and insecure-skip-tls-verify", ANN, {"insecure-skip-tls-verify": True}),
        ("the proxy 127.0.0.1:1 cannot be reached", ANN, {"proxy-url": "http://me:token-of-proxy@127.0.0.1:1"}),
        ("proxy-url must be an https:// or http:// URL", ANN, {"proxy-url": "ftp://127.0.0.1:1"}),
    ],
)
def test_both_fail_and_the_error_names_the_cause(home, words, user, cluster):
    home.write(user, cluster)
    assert words in alike().error


def test_files_are_merged_and_paths_start_at_their_own_file(home, api, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/login").write_text(
        f"#!/bin/sh\necho 'apiVersion: {PLUGIN_V1}\nkind: ExecCredential\nstatus: {ANN}'"
    )
    (tmp_path / "sub/login").chmod(0o755)
    users = {"x": {"tokenFile": "../token"}, "u": plugin("", command="./login", args=None)}
    first = {
        "users": [{"name": name, "user": user} for name, user in users.items()],
        "contexts": [{"name": name, "context": {"cluster": "x", "user": name, "namespace": "ours"}} for name in "uz"],
        "clusters": None,
    }
    embedded = {f"{key}-data": home.data(name) for key, name in CERTIFICATE.items()}
    second = home.write(embedded, NO_AUTHORITY | {"certificate-authority-data": home.data("ca.crt")})
    assert alike().username == "admin"
    (tmp_path / "empty").touch()
    paths = tmp_path / "absent", "", tmp_path / "empty", tmp_path / "sub/first", second
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    for current, name, namespace in (("", "bob", "default"), ("u", "ann", "ours")):
        (tmp_path / "sub/first").write_text(yaml.safe_dump(first | {"current-context": current}), "utf-8-sig")
        assert (alike().username, loading.load_config(None).namespace) == (name, namespace)
    assert alike("x").username == "bob"
    assert "no context 'w'; pass --context one of u, x, z" in alike("w").error
    (tmp_path / "sub/first").write_text(yaml.safe_dump(first | {"users": first["users"] * 2}))
    assert "two users named 'x'" in alike().error
    (tmp_path / "sub/first").write_text("users: [{name: x, user: {token: token-of-ann, as: 2030-01-01}}]")
    assert alike().username == "2030-01-01"
    (tmp_path / "sub/first").write_text("users:\n- token: token-of-ann: [")
    assert "first is neither YAML nor JSON; see line 2" in alike().error

    (tmp_path / ".kube").mkdir()
    os.rename(second, tmp_path / ".kube/config")
    monkeypatch.setenv("KUBECONFIG", "")
    assert alike().username == "admin"


def test_a_path_prefix_and_proxies(home, api, fronts, monkeypatch):
    fronts.trouble = lambda request: paths.append(request.path)
    paths = []
    home.write(ANN, {"server": f"{fronts.url}/prefix/"})
    monkeypatch.setenv("HTTPS_PROXY", fronts.proxy)
    assert (alike().username, set(paths), fronts.tunnels) == ("ann", {f"/prefix{WHO_AM_I}"}, [])

    # Loopback is never proxied unless the kubeconfig says so. Only the proxy has to know this name.
    named = {"server": api.server.replace("127.0.0.1", "api.localhost"), "tls-server-name": "127.0.0.1"}
    home.write(CERTIFICATE, named)
    assert (alike().username, len(fronts.tunnels)) == ("admin", 2)
    monkeypatch.setenv("NO_PROXY", "*")
    home.write(ANN, {"proxy-url": f"http://me:p%40ss%E2%82%AC@{fronts.proxy}"})
    assert (alike().username, len(fronts.tunnels)) == ("ann", 4)
    assert all(f"Basic {base64.b64encode('me:p@ss€'.encode()).decode()}" in head for head in fronts.tunnels[2:])


def test_a_plugin_is_told_the_same_and_may_give_a_certificate(home, tmp_path):
    keys = {"clientCertificateData": "admin.crt", "clientKeyData": "admin.key"}
    status = {key: (tmp_path / name).read_text() for key, name in keys.items()}
    code = f"print(json.dumps(info), file=open({str(tmp_path / 'told')!r}, 'a')); status = {status}"
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "us"}}
    for provides, cluster in ((True, {"extensions": [extension], "tls-server-name": "127.0.0.1"}), (False, {})):
        home.write(plugin(code, provideClusterInfo=provides), cluster)
        assert alike().username == "admin"
        theirs, ours = map(json.loads, (tmp_path / "told").read_text().splitlines())
        assert (ours, "cluster" in ours["spec"]) == (theirs, provides)
        (tmp_path / "told").unlink()


def in_turn(folder, *statuses):
    """A plugin that gives these in turn, and fails if it runs twice at once. `runs` grows by one with each run."""
    code = f"""
os.mkdir({str(folder / "lock")!r})
with open({str(folder / "runs")!r}, 'a') as runs:
    status = {statuses!r}[runs.tell()]
    runs.write('.')
import time; time.sleep(0.2)
os.rmdir({str(folder / "lock")!r})"""
    return plugin(code)


def test_a_plugin_runs_again_only_after_a_401_or_its_expiry_and_once_for_all(home, tmp_path):
    stranger = trustme.CA().issue_cert("stranger")
    certificates = [
        {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
        for certificate, key in (
            (stranger.cert_chain_pems[0].bytes(), stranger.private_key_pem.bytes()),
            ((tmp_path / "admin.crt").read_bytes(), (tmp_path / "admin.key").read_bytes()),
        )
    ]
    expired = BOB | {"expirationTimestamp": "2001-01-01T00:00:00Z"}

    async def many(client):
        return {*await asyncio.gather(*(user_of(client) for _ in range(10))), await user_of(client)}

    async def as_kopf_does(client):
        async with client.new_session() as session, session.post(client.server + WHO_AM_I, json={}) as answer:
            return {(await answer.json())["status"]["userInfo"]["username"]}

    for statuses, name in (([{"token": "old"}, ANN], "ann"), ([expired, ANN], "ann"), (certificates, "admin")):
        for work in (many, as_kopf_does):
            home.write(in_turn(tmp_path, *statuses))
            assert (with_client(work), (tmp_path / "runs").read_text()) == ({name}, "..")
            (tmp_path / "runs").unlink()

    async def in_two_threads():
        return await asyncio.gather(*(asyncio.to_thread(with_client, user_of) for _ in range(2)))

    home.write(in_turn(tmp_path, ANN, BOB))
    assert sorted(asyncio.run(in_two_threads())) == ["ann", "bob"]


@pytest.mark.parametrize("mode", ["IfAvailable", "Always"])
def test_a_plugin_prompts_on_the_terminal(home, mode):
    code = "assert info['spec']['interactive']; print('Your code: ', file=sys.stderr); status = {'token': input()}"
    home.write(plugin(code, interactiveMode=mode))
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "dagwright", "get", "runs"]
    with subprocess.Popen(words, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE) as process:
        try:
            assert select.select([ours], [], [], 60)[0]
            assert os.read(ours, 5) == b"Your "
            os.write(ours, b"token-of-ann\n")
            assert b"No pipelineruns" in process.communicate(timeout=60)[0]
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    told = command(*words, stdin="token-of-ann\n", check=False).stderr
    assert ("not a terminal" if mode == "Always" else "failed with exit code 1") in told


def test_a_pod_uses_its_service_account_with_no_proxy_and_follows_its_token(home, api, fronts, tmp_path, monkeypatch):
    (tmp_path / "namespace").write_text("ours")
    monkeypatch.setattr(loading, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", api.server.rpartition(":")[2])
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "api.localhost")
    monkeypatch.setenv("HTTPS_PROXY", fronts.proxy)
    assert loading.load_config(None).proxy is None
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    clock = SimpleNamespace(now=0, time=lambda: clock.now)
    monkeypatch.setattr("dagwright.kube.credentials.time", clock)

    async def rotating(client):
        names = []
        for token, seconds in (("token-of-bob", 0), ("token-of-ann", 1), ("token-of-ann", 60), ("", 61)):
            (tmp_path / "token").write_text(token)
            clock.now += seconds
            names.append(await user_of(client))
        return client.namespace, names

    (tmp_path / "token").write_text("run-out")
    assert with_client(rotating) == ("ours", ["bob", "bob", "ann", "ann"])


@pytest.mark.parametrize("user", [CERTIFICATE | {"as": "ann", "as-groups": ["system:masters"]}, plugin("sys.exit(1)")])
def test_a_shared_dashboard_has_nothing_of_the_kubeconfigs_user(home, user):
    with dashboard("--shared", KUBECONFIG=home.write(user)) as port:
        for token, status in (("token-of-ann", 200), ("token-of-bob", 403), ("wrong", 401)):
            headers = {"Authorization": f"Bearer {token}"}
            page = requests.get(f"http://127.0.0.1:{port}/ns/default/runs", headers=headers, timeout=60)
            assert page.status_code == status
            assert "impersonate" not in page.text


def test_an_auth_provider_renews_its_token_and_writes_it_back(home, scripted, tmp_path):
    def answer(body):
        return reply(200, json.dumps(body).encode(), Content_Type="application/json")

    authority = trustme.CA()
    issuer = scripted(
        lambda _: answer({"token_endpoint": f"{issuer.url}/token"}),
        answer({"id_token": "token-of-ann", "refresh_token": "second"}),
        certificate=authority.issue_cert("127.0.0.1"),
    )
    config = {"client-id": "us", "idp-issuer-url": issuer.url, "id-token": "run-out", "refresh-token": "first"}
    home.write({"auth-provider": {"name": "oidc", "config": config}})
    with pytest.raises(ApiError, match=r"oidc cannot renew its token.*certificate verify failed"):
        with_client(user_of)
    config["idp-certificate-authority-data"] = base64.b64encode(authority.cert_pem.bytes()).decode()
    home.write({"auth-provider": {"name": "oidc", "config": config}})
    assert [with_client(user_of), with_client(user_of)] == ["ann", "ann"]
    assert [request.body for request in issuer.requests] == [b"", b"grant_type=refresh_token&refresh_token=first"]
    path = "--output=jsonpath={.users[0].user.auth-provider.config.refresh-token}"
    assert command("kubectl", "config", "view", "--raw", path).stdout == "second"

    (tmp_path / "gcloud").write_text('{"credential": {"access_token": "token-of-bob", "token_expiry": "2999-01-01"}}')
    home.write({"auth-provider": {"name": "gcp", "config": {"cmd-path": "cat", "cmd-args": str(tmp_path / "gcloud")}}})
    assert with_client(user_of) == "bob"
