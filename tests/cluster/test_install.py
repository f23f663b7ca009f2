"""The chart and the Python package."""

import json
import sys

import pytest

from tests.support import ROOT, bash, env, kind, manifest, secret
from tests.support.stack import as_user, chart_values, command, controller, controller_down, eventually, setting

pytestmark = pytest.mark.stack


@pytest.mark.parametrize(
    ("verb", "resource", "answer"),
    [
        ("create", "pods", "yes"),
        ("get", "secrets", "no"),
        ("create", "pods/exec", "no"),
        ("delete", "datasetstates.dagwright.dev", "no"),
        ("list", "nodes", "no"),
    ],
)
def test_the_controllers_rights(ns, verb, resource, answer):
    resource, _, part = resource.partition("/")
    account = "--as=system:serviceaccount:dagwright:dagwright"
    assert (
        ns.kubectl("auth", "can-i", verb, resource, f"--subresource={part}", account, check=False).stdout.split()[0]
        == answer
    )


def test_the_trigger_role_starts_runs_and_no_more(ns, tmp_path, monkeypatch):
    tasks = [bash("a", "echo $WHO", env=env(WHO="{{ params.who }}")), kind("gate", "approval", after=["a"])]
    ns.create(manifest("Pipeline", "test", tasks=tasks, params={"who": {"default": "x"}}))
    ns.create(secret("db", password="p"))
    monkeypatch.setenv("KUBECONFIG", as_user(ns, tmp_path, "dagwright-trigger"))
    ns.cli("trigger", "test", "--name=test", "--param", "who=$(id)")
    ns.task("gate", reason="WaitingForApproval")
    assert ns.cli("logs", "test", "a") == "$(id)\n"
    for words in (("approve", "test", "gate"), ("mark", "test", "gate", "succeeded"), ("pause", "test")):
        [line] = ns.cli(*words, code=1).splitlines()
        assert "cannot patch" in line
        assert "edit role" in line
    assert "Forbidden" in ns.kubectl("get", "secret/db", check=False).stderr

    asked = [{"id": "1", "action": "Approve", "task": "gate", "runUid": "guess"}]
    asked += [{"id": "2", "action": "Mark", "task": "gate", "phase": "Succeeded"}]
    for name, extra in (("approved", {"requests": asked}), ("changed", {"tasks": [bash("a", "id")]})):
        ns.kubectl("create", "-f", "-", stdin=json.dumps(manifest("PipelineRun", name, pipeline="test", **extra)))
    answers = ns.until(lambda status: len(status.get("requests", ())) == 2, "approved")["requests"]
    assert all(answer.startswith("refused: runUid") for answer in answers.values())
    ns.task("gate", "approved", reason="WaitingForApproval")
    assert ns.finished("changed")["reason"] == "InvalidSpec"


@pytest.mark.parametrize(("role", "may_create"), [("view", "no"), ("edit", "yes"), ("admin", "yes")])
def test_the_roles_are_part_of_kubernetes_own(ns, role, may_create):
    ns.kubectl("create", "rolebinding", role, f"--clusterrole={role}", "--user=someone")
    asked = [("list", "dwr", ""), ("create", "dwp", ""), ("update", "dwr", "status")]
    answers = [
        ns.kubectl("auth", "can-i", verb, what, f"--subresource={part}", "--as=someone", check=False).stdout.split()[0]
        for verb, what, part in asked
    ]
    assert answers == ["yes", may_create, "no"]


def test_misspelt_values_are_refused():
    refused = command("helm", "template", "charts/dagwright", "--set=metrics.serviceMonitors=true", check=False)
    assert refused.returncode
    assert "serviceMonitors" in refused.stderr


@pytest.mark.exclusive
def test_an_upgrade_with_a_standby_and_a_pod_template(ns, tmp_path):
    def leader():
        return controller("get", "lease/dagwright", "-o", "jsonpath={.spec.holderIdentity}").rpartition("-")[0]

    def columns():
        return command(
            "kubectl", "get", "crd/pools.dagwright.dev", "-o", "jsonpath={..additionalPrinterColumns}"
        ).stdout

    ns.start(bash("a", "sleep 3"), bash("b", after=["a"]), name="across")
    dropped = '[{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}]'
    command("kubectl", "patch", "crd/pools.dagwright.dev", "--type=json", "-p", dropped)
    template = {"metadata": {"annotations": {"cost": "$(HOME) $$5"}}}
    with chart_values(tmp_path, replicas=2, taskPodTemplate=template):
        assert "Slots" in columns()
        assert ns.finished("across")["phase"] == "Succeeded"
        ns.start(bash("a", "sleep 2"), bash("b", after=["a"]))
        ns.task("a", phase="Running")
        controller("delete", "pod", first := eventually(leader))
        status = ns.finished()
        assert (status["phase"], status["tasks"]["b"]["attempt"], len(ns.released())) == ("Succeeded", 1, 4)
        assert leader() not in ("", first)
        assert ns.get("pods", status["tasks"]["b"]["pod"])["metadata"]["annotations"]["cost"] == "$(HOME) $$5"


@pytest.mark.exclusive
def test_a_release_for_one_namespace_and_its_removal(ns, new_namespace):
    repository, _, tag = setting("STACK_IMAGE").rpartition(":")
    values = f"image.repository={repository},image.tag={tag},namespaces={{{ns.name}}}"
    other = new_namespace()
    with controller_down():
        helm = ["helm", "--namespace", ns.name]
        command(
            *helm, "install", "team", "charts/dagwright", "--wait", "--set=crds.install=false", f"--set-string={values}"
        )
        other.start(bash("a"))
        ns.start(bash("a"), bash("slow", "sleep 600", after=["a"]))
        pod = ns.task("slow", phase="Running")["pod"]
        assert other.status() == {"observedGeneration": -1}
        lines = [json.loads(line) for line in ns.kubectl("logs", "deployment/team-dagwright").stdout.splitlines()]
        assert [line for line in lines if line["level"] != "INFO"] == []
        assert any(line.get("namespace") == ns.name for line in lines)

        command(*helm, "uninstall", "team", "--wait")
        assert ns.get("pipelines", "test")
        assert ns.status()["phase"] == "Running"
        assert "finalizers" not in ns.get("pods", pod)["metadata"]
        ns.kubectl("delete", "namespace", ns.name, "--wait=false")
        eventually(lambda: ns.kubectl("get", "namespace", ns.name, check=False).returncode)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.soak)])
def test_pip_install_works_outside_the_checkout(tmp_path, source):
    pip, target = [sys.executable, "-m", "pip", "--quiet"], f"git+file://{ROOT}"
    if source == "wheel":
        command(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        [target] = tmp_path.glob("*.whl")
    command(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    command(*pip, "--python", tmp_path / "venv/bin/python", "install", "--no-compile", target)
    (tmp_path / "hello.yaml").write_bytes((ROOT / "dags/hello.yaml").read_bytes())
    script = "cd $0 && venv/bin/dagwright run hello.yaml && venv/bin/python -c 'import dagwright.operator.main'"
    assert "hello Succeeded" in command("sh", "-c", script, tmp_path).stdout
