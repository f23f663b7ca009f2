"""A real store process on loopback, beside a control plane of the test's own, and callers of each role.

from tests.support.control_plane import own_api as api  # noqa: F401

def test_something(store, ns):
    store.archiver(ns).put("/v1/runs", b"[]")
    store.task(ns, writes=["runs/a/outputs/b"]).put("/v1/data", b"...", key="runs/a/outputs/b")
    store.viewer(ns).get("/v1/data", key="runs/a/outputs/b")
    with own_controller(ns, folder, *store.controller_options), store.proxied(): ns.cli("logs", ...)
"""

import contextlib
import json
import os
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta

import pytest
import requests
from aiohttp import web
from requests.adapters import HTTPAdapter

from dagwright.api.store import Access, Grant
from dagwright.kube.certificate import hash_of
from dagwright.pods.reports import AUDIENCE
from dagwright.runner.protocol import PASS_HEADER
from tests.support.faults import Proxy, free_address
from tests.support.stack import Namespace, eventually


class _Pinned(HTTPAdapter):
    def __init__(self, certificate_hash):
        self._certificate_hash = certificate_hash
        super().__init__()

    def init_poolmanager(self, *args, **options):
        super().init_poolmanager(*args, **options, assert_fingerprint=self._certificate_hash)


class Caller:
    """Sends requests with one pass. Keywords go in the query, and each method returns the reply of `requests`."""

    def __init__(self, store, signed_pass, token=None, **query):
        self.store, self.signed_pass, self.token, self.query = store, signed_pass, token, query
        self.headers = {PASS_HEADER: signed_pass} | ({"Authorization": f"Bearer {token}"} if token else {})

    @property
    def target(self):
        """What a pod has in STORE_VARIABLE. The runner reads the token from TOKEN_FILE."""
        return f"{self.store.address} {hash_of(self.store.access.certificate)} {self.signed_pass}"

    def send(self, method, path, body=None, /, **query):
        with requests.Session() as session:
            session.trust_env, session.verify = False, False
            session.mount("https://", _Pinned(hash_of(self.store.access.certificate)))
            url = f"https://{self.store.address}{path}"
            return session.request(method, url, params=self.query | query, data=body, headers=self.headers, timeout=90)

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

    def __init__(self, api, folder, *options, url=None, **variables):
        self.api, self.name, self.address = api, f"store-{uuid.uuid4().hex[:8]}", free_address()
        self.folder, self.data, self.log = folder, folder / "data", folder / f"{self.name}.log"
        self.data.mkdir(parents=True, exist_ok=True)
        self.url, self.options, self.variables = url or f"file://{self.data}", options, variables
        self.controller_options = "--store", self.name
        self.home, self.process = Namespace(api, "default"), None
        self.home.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.name}})

    def launch(self):
        where = "--url", self.url, "--name", self.name, "--listen", self.address, "--address", self.address
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "dagwright", "store", *where, "--log-format", "text", *self.options],
                env=os.environ | self.api.variables | self.variables,
                stderr=log,
            )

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
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": proxy.url}}],
            "users": [{"name": "test", "user": {}}],
        }
        (kubeconfig := self.folder / f"{self.name}.kubeconfig").write_text(json.dumps(config))
        self.api.variables = before | {"KUBECONFIG": str(kubeconfig)}
        try:
            yield proxy
        finally:
            self.api.variables = before
            proxy.close()


def pending_pod(ns):
    """Creates a pod that no node runs, and returns its name."""
    eventually(lambda: ns.get("serviceaccounts", "default"))
    main = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    spec = {
        "schedulerName": "none",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": "main", "image": "none", "securityContext": main}],
    }
    pod = ns.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "task-"}, "spec": spec})
    return pod["metadata"]["name"]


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
