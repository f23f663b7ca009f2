"""A real store process on loopback, beside a control plane of the test's own, and callers of each role.

from tests.support.control_plane import own_api as api  # noqa: F401

def test_something(store, ns):
    send_log(store.archiver(ns), "a", b"...")
    store.task(ns, writes=["runs/a/outputs/b"]).put("/v1/data", b"...", key="runs/a/outputs/b")
    store.viewer(ns).get("/v1/data", key="runs/a/outputs/b")
    with own_controller(ns, folder, *store.controller_options), store.proxied(): ns.cli("logs", ...)
"""

import contextlib
import http.client
import os
import ssl
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta

import pytest
import requests
from aiohttp import web
from pydantic import TypeAdapter
from requests.adapters import HTTPAdapter

from dagwright.api.logs import LogPart, Progress, packed_parts
from dagwright.api.store import Access, Grant, StoredRun
from dagwright.kube.certificate import hash_of
from dagwright.pods.reports import AUDIENCE
from dagwright.runner.protocol import PASS_HEADER
from dagwright.runner.store import store_at
from tests.support.faults import Proxy, free_address, kubeconfig_for, metric
from tests.support.stack import Namespace, eventually

# Without a context, each connection would load the system's authorities.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname, _TLS.verify_mode = False, ssl.CERT_NONE


class _Pinned(HTTPAdapter):
    def __init__(self, certificate_hash):
        self._certificate_hash = certificate_hash
        super().__init__()

    def init_poolmanager(self, *args, **options):
        super().init_poolmanager(*args, **options, ssl_context=_TLS, assert_fingerprint=self._certificate_hash)


class Caller:
    """Sends requests with one pass. Keywords go in the query, and each method returns the reply of `requests`."""

    def __init__(self, store, signed_pass, token=None, **query):
        self.store, self.signed_pass, self.token, self.query = store, signed_pass, token, query
        self.headers = {PASS_HEADER: signed_pass} | ({"Authorization": f"Bearer {token}"} if token else {})

    @property
    def target(self):
        """What a pod has in STORE_VARIABLE. The runner reads the token from TOKEN_FILE."""
        return f"{self.store.address} {hash_of(self.store.access.certificate)} {self.signed_pass}"

    def runner(self, folder, monkeypatch):
        """Returns the client that a task's runner has."""
        (token := folder / "token").write_text(self.token)
        monkeypatch.setattr("dagwright.runner.store.TOKEN_FILE", str(token))
        return store_at(self.target)

    def begin(self, method, key, **headers):
        """Sends only the head of a request for data, and returns the connection."""
        line = http.client.HTTPSConnection(self.store.address, timeout=90, context=_TLS)
        named = {name.replace("_", "-"): str(value) for name, value in headers.items()}
        line.request(method, f"/v1/data?key={key}", None, self.headers | named)
        return line

    def _session(self):
        session = requests.Session()
        session.trust_env, session.verify, session.params = False, False, self.query
        session.headers.update(self.headers)
        session.mount("https://", _Pinned(hash_of(self.store.access.certificate)))
        return session

    def send(self, method, path, body=None, /, **query):
        with self._session() as session:
            return session.request(method, f"https://{self.store.address}{path}", params=query, data=body, timeout=90)

    def each(self, path, queries):
        """Gets the path with each query, over one connection."""
        with self._session() as session:
            return [session.get(f"https://{self.store.address}{path}", params=query, timeout=90) for query in queries]

    def get(self, path, /, **query):
        return self.send("GET", path, **query)

    def put(self, path, body, /, **query):
        return self.send("PUT", path, body, **query)


class _ServiceProxy(Proxy):
    """Passes requests for the store's Service on to the store, as an API server does where the store is a pod."""

    def __init__(self, store):
        super().__init__(store.api)
        self._store = store

    async def _relay(self, request, fault):
        _, is_for_store, rest = request.raw_path.partition(f"/services/https:{self._store.name}:https/proxy")
        if not is_for_store:
            return await super()._relay(request, fault)
        headers = {PASS_HEADER: request.headers.get(PASS_HEADER, ""), "Accept-Encoding": "identity"}
        async with self._session.get(f"https://{self._store.address}{rest}", headers=headers, ssl=False) as reply:
            kept = {name: value for name, value in reply.headers.items() if name != "Transfer-Encoding"}
            response = web.StreamResponse(status=reply.status, headers=kept)
            await response.prepare(request)
            try:
                async for piece in reply.content.iter_any():
                    await response.write(piece)
            finally:
                if not reply.content.at_eof() and request.transport:
                    request.transport.abort()
            return response


class Store:
    """Its Secret is in the namespace `default`, which is also the own namespace of a test's controller."""

    def __init__(self, api, folder, *options, url=None, disk=None, **variables):
        """`disk` has the options of a tmpfs, which only the process sees, and which ends with it."""
        self.api, self.name, self.address = api, f"store-{uuid.uuid4().hex[:8]}", free_address()
        self.metrics_address, self._disk = free_address(), disk
        self.folder, self.data, self.log = folder, folder / "data", folder / f"{self.name}.log"
        self.data.mkdir(parents=True, exist_ok=True)
        self.url, self.options, self.variables = url or f"file://{self.data}", options, variables
        self.controller_options = "--store", self.name
        self.home, self.process = Namespace(api, "default"), None
        self.home.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.name}})

    def launch(self):
        where = "--url", self.url, "--name", self.name, "--listen", self.address, "--address", self.address
        watching = "--metrics", self.metrics_address, "--log-format", "text", "--log-level", "debug"
        command = [sys.executable, "-m", "dagwright", "store", *where, *watching, *self.options]
        if self._disk:
            alone = "unshare", "--mount", *["--map-root-user"] * bool(os.getuid())
            command = [
                *alone,
                "sh",
                "-c",
                f'mount -t tmpfs -o {self._disk} tmpfs "$0" && exec "$@"',
                self.data,
                *command,
            ]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, env=os.environ | self.api.variables | self.variables, stderr=log)

    def start(self):
        """Starts the process, also again after `kill`, and waits until it answers."""
        self.launch()
        eventually(self._answers)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        self.access = Access.of_secret(self.home.get("secrets", self.name))
        with contextlib.suppress(requests.ConnectionError):
            return self.access and Caller(self, "").get("/healthz").ok

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def sweep(self):
        """Starts the store again, and waits until it has removed what is too old."""
        self.kill()
        before = self.log.read_text().count("the sweep has ended")
        self.start()
        eventually(lambda: self.log.read_text().count("the sweep has ended") > before)

    def metric(self, name):
        return metric(self.metrics_address, f"store_{name}")

    def metadata(self, ns):
        return self.api.get(f"{self.api.server}/api/v1/namespaces/{ns.name}").json()["metadata"]

    def folder_of(self, ns):
        """Returns where the namespace's objects lie, if the store is on a folder."""
        return self.data / "namespaces" / self.metadata(ns)["uid"]

    def sign(self, **grant):
        return Grant(**grant).signed(self.access.signing_key)

    def archiver(self, ns):
        created = self.metadata(ns)["creationTimestamp"]
        return Caller(self, self.sign(role="archiver"), namespace=ns.name, created=created)

    def viewer(self, ns):
        until = datetime.now(UTC) + timedelta(minutes=15)
        return Caller(self, self.sign(role="viewer", namespace_uid=self.metadata(ns)["uid"], expires_at=until))

    def task(self, ns, reads=(), writes=(), pod=None):
        """Creates a pod, unless one is named, and returns a caller with a token that is bound to it."""
        pod = pod or pending_pod(ns)
        grant = {"namespace": ns.name, "pod": pod, "reads": [*reads], "writes": [*writes]}
        return Caller(self, self.sign(role="task", **grant), pod_token(ns, pod))

    @contextlib.contextmanager
    def proxied(self):
        """Meanwhile `ns.cli` and the dashboard reach the store. Yields the proxy, whose `user` is who they act as."""
        proxy, before = _ServiceProxy(self), self.api.variables
        self.api.variables = before | {"KUBECONFIG": kubeconfig_for(proxy, self.folder / f"{self.name}.kubeconfig")}
        try:
            yield proxy
        finally:
            self.api.variables = before
            proxy.close()


def pending_pod(ns, name=None):
    """Creates a pod that no node runs, and returns its name."""
    eventually(lambda: ns.get("serviceaccounts", "default"))
    main = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    spec = {
        "schedulerName": "none",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": "main", "image": "none", "securityContext": main}],
    }
    metadata = {"name": name} if name else {"generateName": "task-"}
    return ns.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})["metadata"]["name"]


def delete_namespaces(*namespaces):
    """Waits until they are gone."""
    api, urls = namespaces[0].api, [f"{ns.api.server}/api/v1/namespaces/{ns.name}" for ns in namespaces]
    assert all(api.delete(url).ok for url in urls)
    eventually(lambda: all(api.get(url).status_code == 404 for url in urls))


def send_runs(archiver, *runs):
    reply = archiver.put("/v1/runs", TypeAdapter(list[StoredRun]).dump_json(list(runs), by_alias=True))
    assert reply.ok, reply.text


def send_log(archiver, run_uid, text, pod="pod"):
    """Sends the whole log of the task `a`, and returns the reply."""
    about = {"instance": "tasks/a", "attempt": 1, "created_at": "2025-01-01T00:00:00Z", "masked": True, "offset": 0}
    part = LogPart(run=run_uid, pod=pod, progress=Progress(size=len(text), state="Complete"), text=text, **about)
    return archiver.put("/v1/logs", packed_parts([part]))


def pod_token(ns, pod, audience=AUDIENCE):
    """Returns a token like the one that the kubelet projects into the pod."""
    account = ns.get("pods", pod)["spec"]["serviceAccountName"]
    spec = {"audiences": [audience], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}}
    reply = ns.api.post(ns.url("serviceaccounts", f"{account}/token"), json={"spec": spec})
    assert reply.ok, reply.text
    return reply.json()["status"]["token"]


@contextlib.contextmanager
def running_store(api, folder, *options, **settings):
    store = Store(api, folder, *options, **settings)
    try:
        store.start()
        yield store
    finally:
        store.kill()


@pytest.fixture(scope="module")
def store(api, tmp_path_factory):
    """The tests of a module share it. One that kills it starts it again."""
    with running_store(api, tmp_path_factory.mktemp("store")) as store:
        yield store
