"""The cluster and the search server that `make up` starts. Without them these fixtures fail; they never skip."""

import contextlib
import json
import os
import subprocess
import sys
import time
import uuid

import pytest
import requests
import yaml

from tests.support import ROOT, manifest

PLURALS = {
    "Pipeline": "pipelines",
    "PipelineRun": "pipelineruns",
    "Backfill": "backfills",
    "Pool": "pools",
    "PipelineState": "pipelinestates",
    "Dataset": "datasets",
    "DatasetState": "datasetstates",
    "StorePass": "storepasses",
}


CONTROLLERS = "--selector=app.kubernetes.io/component=controller"


def setting(name):
    if name not in os.environ:
        pytest.fail(f"{name} is not set: run `make up`, then `hack/stack run pytest ...`", pytrace=False)
    return os.environ[name]


def eventually(probe, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.1)
    return found


def command(*args, stdin=None, check=True, **variables):
    result = subprocess.run(
        [*map(str, args)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
        cwd=ROOT,
        env=os.environ | variables,
    )
    assert not check or result.returncode == 0, result.stderr
    return result


class Namespace:
    """A namespace of the test's own, which enforces the restricted Pod Security level."""

    def __init__(self, api, name):
        self.api, self.name = api, name

    def kubectl(self, *args, **options):
        return command("kubectl", "--namespace", self.name, *args, **options, **self.api.variables)

    def cli(self, *args, code=0):
        """What `dagwright` printed, once its exit code is as expected. None accepts any."""
        result = command(sys.executable, "-m", "dagwright", *args, "-n", self.name, check=False, **self.api.variables)
        assert code in (None, result.returncode), result.stdout + result.stderr
        return result.stdout + result.stderr

    def url(self, plural, name=""):
        root = "/apis/dagwright.dev/v1alpha1" if plural in PLURALS.values() else "/api/v1"
        return f"{self.api.server}{root}/namespaces/{self.name}/{plural}/{name}".rstrip("/")

    def create(self, body):
        reply = self.api.post(self.url(PLURALS.get(body["kind"], body["kind"].lower() + "s")), json=body)
        assert reply.ok, reply.text
        return reply.json()

    def get(self, plural, name):
        reply = self.api.get(self.url(plural, name))
        assert reply.status_code in (200, 404), reply.text
        return reply.json() if reply.ok else None

    def list(self, plural, **params):
        return self.api.get(self.url(plural), params=params).json()["items"]

    def patch(self, plural, name, patch):
        headers = {"Content-Type": "application/merge-patch+json"}
        reply = self.api.patch(self.url(plural, name), data=json.dumps(patch), headers=headers)
        assert reply.ok, reply.text

    def delete(self, plural, name, **params):
        assert self.api.delete(self.url(plural, name), params=params).ok

    def evict(self, pod):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        assert self.api.post(self.url("pods", f"{pod}/eviction"), json=body).ok

    def log(self, pod):
        return self.api.get(self.url("pods", f"{pod}/log"), params={"container": "main"}).text

    def start(self, *tasks, name="test", run=None, **spec):
        self.create(manifest("Pipeline", name, tasks=list(tasks), **spec))
        self.create(manifest("PipelineRun", name, pipeline=name, **(run or {})))

    def status(self, run="test"):
        return self.get("pipelineruns", run).get("status", {})

    def until(self, holds, run="test", seconds=90):
        try:
            return eventually(lambda: holds(status := self.status(run)) and status, seconds)
        except AssertionError:
            pytest.fail(f"the run never got there: {json.dumps(self.status(run), indent=1)[:5000]}")

    def task(self, name, run="test", **fields):
        """Waits until the task's status has these fields."""
        return self.until(lambda s: fields.items() <= s.get("tasks", {}).get(name, {}).items(), run)["tasks"][name]

    def finished(self, run="test", seconds=120):
        return self.until(lambda status: "finishedAt" in status, run, seconds)

    def run(self, *tasks, **spec):
        self.start(*tasks, **spec)
        return self.finished(spec.get("name", "test"))

    def runs(self):
        """By logical date."""
        runs = [run for run in self.list("pipelineruns") if "logicalDate" in run["status"]]
        return sorted(runs, key=lambda run: (run["status"]["logicalDate"], run["metadata"]["creationTimestamp"]))

    def released(self):
        """Returns the pods once all are let go, and those that have waited in vain are gone."""

        def is_unsettled(pod):
            is_going = "deletionTimestamp" in pod["metadata"] and "DAGWRIGHT_AHEAD" in str(pod["spec"])
            return is_going or pod["metadata"].get("finalizers")

        eventually(lambda: not any(map(is_unsettled, self.list("pods"))))
        return self.list("pods")


@pytest.fixture(scope="session")
def api():
    from kubernetes import client, config

    setting("STACK_IMAGE")
    settings = client.Configuration()
    config.load_kube_config(setting("KUBECONFIG"), client_configuration=settings)
    with requests.Session() as session:
        session.trust_env = False
        # `variables` holds what a command needs in its environment to reach this server.
        session.server, session.variables = settings.host, {}
        session.verify, session.cert = settings.ssl_ca_cert, (settings.cert_file, settings.key_file)
        yield session


@contextlib.contextmanager
def own_namespace(api):
    name = f"test-{uuid.uuid4().hex[:8]}"
    body = {"metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    assert api.post(f"{api.server}/api/v1/namespaces", json=body).ok
    try:
        yield Namespace(api, name)
    finally:
        api.delete(f"{api.server}/api/v1/namespaces/{name}")


@pytest.fixture
def new_namespace(api):
    with contextlib.ExitStack() as made:
        yield lambda: made.enter_context(own_namespace(api))


@pytest.fixture
def ns(new_namespace):
    return new_namespace()


@pytest.fixture(scope="session")
def busybox():
    return setting("STACK_BUSYBOX")


def nodes():
    """Returns the names of the two nodes that run pods."""
    return setting("STACK_NODES").split()


def controller(*args):
    return command("kubectl", "--namespace", "dagwright", *args).stdout


@contextlib.contextmanager
def controller_down():
    controller("scale", "deployment/dagwright", "--replicas=0")
    try:
        eventually(lambda: not controller("get", "pods", CONTROLLERS, "--output=name"))
        yield
    finally:
        controller("scale", "deployment/dagwright", "--replicas=1")
        controller("rollout", "status", "deployment/dagwright")


def _upgrade(*options):
    # Other tests scale the Deployment, which takes that field from Helm.
    command(
        "helm", "upgrade", "dagwright", "charts/dagwright", "-n", "dagwright", "--wait", "--force-conflicts", *options
    )
    eventually(lambda: "Terminating" not in controller("get", "pods"))


@contextlib.contextmanager
def chart_values(folder, **values):
    """The shared release, with other values for a while."""
    before = folder / "values-before.json"
    before.write_text(command("helm", "get", "values", "dagwright", "-n", "dagwright", "-o", "json").stdout)
    (folder / "values.json").write_text(json.dumps(values))
    try:
        _upgrade("-f", before, "-f", folder / "values.json")
        yield
    finally:
        _upgrade("-f", before)


def rendered_chart(*options, name="dagwright"):
    """Returns the objects that have that name, by their kind."""
    text = command("helm", "template", "dagwright", "charts/dagwright", *options).stdout
    return {body["kind"]: body for body in yaml.safe_load_all(text) if body and body["metadata"]["name"] == name}


class Index:
    def __init__(self):
        self.name = f"movies-{uuid.uuid4().hex[:8]}"
        self.url = f"{setting('STACK_SEARCH_URL')}/{self.name}"

    def call(self, method, path="", body=None):
        reply = requests.request(method, self.url + path, json=body, timeout=60)
        assert reply.ok, reply.text
        return reply.json()

    def documents(self):
        self.call("POST", "/_refresh")
        return {hit["_id"]: hit["_source"] for hit in self.call("POST", "/_search", {"size": 5000})["hits"]["hits"]}


@pytest.fixture
def movies():
    """An index with three films in it."""
    index = Index()
    index.call("PUT", body={"mappings": {"properties": {"rating": {"type": "float"}}}})
    for number, title in enumerate(("Metropolis", "Rashomon", "Stalker"), 1):
        index.call("PUT", f"/_doc/{number}", {"title": title, "rating": 0})
    yield index
    index.call("DELETE")


def token_for(ns, role):
    """Of an account that has only that role, in that namespace."""
    ns.kubectl("create", "serviceaccount", role)
    ns.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={ns.name}:{role}")
    return ns.kubectl("create", "token", role).stdout.strip()


def as_user(ns, folder, role):
    """A kubeconfig with such a token."""
    config = json.loads(command("kubectl", "config", "view", "--minify", "--flatten", "-o", "json").stdout)
    config["users"][0]["user"] = {"token": token_for(ns, role)}
    (folder / role).write_text(json.dumps(config))
    return str(folder / role)
