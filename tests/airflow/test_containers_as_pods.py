"""Imported tasks that start containers, pods and other runs, on the cluster."""

import json
import os

import pytest

from dagwright.runner.airflow.docker import claims, unsupported
from dagwright.runner.airflow.pod_security import restricted
from hack.airflow import image_of, python_of
from tests.support import ROOT, manifest, phases, secret
from tests.support.local import dagwright
from tests.support.stack import eventually

CONTAINERS = "dagwright.dev/container-of"
VOLUME = {"Target": "/certs", "Source": "knack_certs", "Type": "volume", "ReadOnly": False}


@pytest.mark.parametrize(
    ("name", "handled", "refused"),
    [
        ("mounts", [VOLUME, {"target": "/fast", "source": None, "type": "tmpfs"}], [VOLUME | {"Type": "bind"}]),
        ("mounts", [], {"$": "xcom", "task": "settings"}),
        ("network_mode", "bridge", "host"),
        ("user", "1000:root", "postgres"),
        ("extra_hosts", {"db": "10.0.0.1"}, {"db": "host-gateway"}),
        ("port_bindings", {}, {"80": 8080}),
        ("retrieve_output", False, True),
    ],
)
def test_what_a_pod_cannot_honour_is_named(name, handled, refused):
    assert (unsupported({name: handled}), unsupported({name: refused})) == ([], [name])


def test_a_named_volume_is_a_claim():
    assert claims({"mounts": [VOLUME]}) == ["knack-certs"]


def test_a_restricted_pod_keeps_its_own_user():
    spec = restricted({"spec": {"securityContext": {"runAsUser": 7}, "containers": [{"name": "main"}]}})["spec"]
    assert (spec["securityContext"]["runAsUser"], spec["securityContext"]["runAsNonRoot"]) == (7, True)
    assert spec["containers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"]}


@pytest.fixture(scope="module", params=[2, 3])
def imported(request, tmp_path_factory):
    options = "--python", python_of(request.param), "--image", image_of(request.param)
    variables = os.environ | {"AIRFLOW_HOME": str(tmp_path_factory.mktemp("airflow"))}
    result = dagwright("import-airflow", ROOT / "tests/data/airflow-pods", *options, env=variables)
    assert result.returncode == 0, result.stderr
    return result.stdout.replace("paused: true", "paused: false")


def messages(status):
    return "\n".join(f"{name}: {task.get('message')}" for name, task in status["tasks"].items())


def xcom(status, task, key="return_value"):
    output = json.loads(status["tasks"][task]["output"])
    return output["__xcoms__"][key] if isinstance(output, dict) else output


@pytest.mark.stack
@pytest.mark.soak
class TestOnTheCluster:
    @pytest.fixture
    def start(self, ns, imported, busybox):
        ns.kubectl("create", "-f", "-", stdin=imported)
        ns.create(secret("registry", type="docker", host="localhost", login="me", password="Zx81-kq0Pw7"))
        extra = json.dumps({"xcom_sidecar_container_image": busybox})
        ns.create(secret("kubernetes-default", id="kubernetes_default", type="kubernetes", extra=extra))
        return lambda name: ns.create(manifest("PipelineRun", "test", pipeline=name, logicalDate="2025-01-05"))

    def test_docker_containers_end_as_in_airflow(self, ns, start):
        start("docker")
        status = ns.finished(seconds=300)
        ended = {"settings": "Succeeded", "from_xcom": "Succeeded", "skips": "Skipped", "dies": "Succeeded"}
        assert phases(status) == ended | {"fails": "Failed", "overdue": "Failed"}, messages(status)
        assert xcom(status, "from_xcom") == ["one", "two", "north 3 etl /tmp/airflow 1234"]
        assert "execution_timeout" in status["tasks"]["overdue"]["message"]
        assert "'StatusCode': 4" in status["tasks"]["fails"]["message"]
        assert "of an earlier try" in ns.log(status["tasks"]["dies"]["pod"])
        eventually(lambda: not ns.list("pods", labelSelector=CONTAINERS))

    def test_a_container_keeps_its_values_in_secrets_that_go_when_it_is_cancelled(self, ns, start):
        start("long")
        [pod] = eventually(lambda: ns.list("pods", labelSelector=CONTAINERS, fieldSelector="status.phase=Running"))
        assert "etl" not in json.dumps(pod["spec"])
        names = pod["spec"]["imagePullSecrets"][0]["name"], pod["metadata"]["name"]
        assert all(ns.get("secrets", name) for name in names)
        ns.cli("cancel", "test")
        eventually(lambda: not any(ns.get("secrets", name) for name in names))
        assert not ns.list("pods", labelSelector=CONTAINERS)

    def test_a_subclass_of_the_pod_operator_starts_its_pod(self, ns, start):
        start("pods")
        status = ns.finished(seconds=300)
        assert phases(status) == {"pushes": "Succeeded", "defers": "Succeeded"}, messages(status)
        assert xcom(status, "pushes") == ["2025-01-05"]
        assert status["tasks"]["defers"]["deferrals"] > 0

    def test_a_dag_triggers_resets_and_awaits_another(self, ns, start):
        start("parent")
        status = ns.finished(seconds=400)
        ended = dict.fromkeys(("starts", "resets", "sees"), "Succeeded")
        assert phases(status) == ended | {"exists": "Skipped", "fails": "Failed"}, messages(status)
        assert xcom(status, "starts", "trigger_run_id") == "first"
        first, failed = (run["status"] for run in ns.runs() if run["spec"]["pipeline"] == "child")
        assert (xcom(first, "work"), first["tasks"]["work"]["attempt"]) == (["north", 3, "first"], 2)
        assert failed["phase"] == "Failed"
