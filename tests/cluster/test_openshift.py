"""Every pod that Dagwright makes, under admission that imitates OpenShift's."""

import pytest

from tests.support import bash, container, kind, messages, output, python, secret
from tests.support.admission import FIRST_ID, job_task, restricted_v2
from tests.support.stack import command, eventually, setting

pytestmark = pytest.mark.stack


def test_tasks_run_as_the_user_that_the_namespace_assigns(ns, new_namespace, tmp_path, busybox, postgres):
    who = 'echo $(id -u):$(id -g) | tee -a "$DAGWRIGHT_WORKSPACE/users" > $DAGWRIGHT_OUTPUT'
    # The controller so knows the namespace from before it had a range.
    assert output(ns.run(container("root", "sh", "-c", who, image=busybox), name="before", workspace={}), "root") == (
        "65532:65532"
    )
    ns.released()
    ns.delete("pipelineruns", "before")
    ns.create(secret("pg", **postgres))
    job = job_task(ns, "job", "sleep 600", user=FIRST_ID)
    with restricted_v2(ns, new_namespace(), tmp_path):
        ns.start(
            bash("ours", who),
            bash("theirs", who, image=setting("STACK_PYTHON")),
            container("checked", "sh", "-c", who, image=busybox, connections=["pg"]),
            python("name", "getpass:getuser"),
            python("carried", "os:getuid", image=setting("STACK_PYTHON")),
            kind("sql", "sql", connection="pg", query="SELECT 1 AS one"),
            job,
            workspace={},
        )
        status = ns.until(lambda status: status.get("progress") in ("6/7", "7/7"))
        found = {name: output(status, name) for name in status["tasks"]}
        assert found == dict.fromkeys(("ours", "theirs", "checked"), f"{FIRST_ID}:0") | {
            "name": "dagwright",
            "carried": FIRST_ID,
            "sql": [{"one": 1}],
            "job": None,
        }, messages(status)

        # Only a follow-up pod can delete the Job.
        [pod] = eventually(lambda: ns.list("pods", labelSelector="batch.kubernetes.io/job-name"))
        assert pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
        ns.cli("cancel", "test")
        assert ns.finished()["phase"] == "Cancelled"
        assert not ns.kubectl("get", "jobs", "--output=name").stdout


@pytest.mark.soak
def test_the_charts_pods_run_there_too(ns, new_namespace, tmp_path):
    repository, _, tag = setting("STACK_IMAGE").rpartition(":")
    values = f"image.repository={repository},image.tag={tag},namespaces={{{ns.name}}}"
    helm, account = ("helm", "--namespace", ns.name), f"--as=system:serviceaccount:{ns.name}:team-dagwright"
    with restricted_v2(ns, new_namespace(), tmp_path):
        options = "--wait", "--set=crds.install=false,ui.enabled=true", f"--set-string={values}"
        command(*helm, "install", "team", "charts/dagwright", *options)
        try:
            pods = ns.list("pods")
            assert [pod["spec"]["containers"][0]["securityContext"]["runAsUser"] for pod in pods] == [FIRST_ID] * 3
            eventually(lambda: "watching" in ns.kubectl("logs", "deployment/team-dagwright").stdout)
            ns.kubectl("get", "namespace", ns.name, account)
        finally:
            command(*helm, "uninstall", "team")
