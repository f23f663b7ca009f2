"""Teardowns on real pods, with the real garbage collector."""

import pytest

from tests.support import bash, env, kind, manifest, python, teardown
from tests.support.faults import own_controller
from tests.support.stack import command, controller_down, eventually, setting

pytestmark = pytest.mark.stack
# The output is too large for status, and the file is in the workspace, so the teardown needs a ConfigMap and a volume.
CREATE = (
    'printf "%05000d" 7 > "$DAGWRIGHT_OUTPUT"; [ -z "$DAGWRIGHT_WORKSPACE" ] || echo kept > "$DAGWRIGHT_WORKSPACE/f"'
)
DESTROY = """
import os, pathlib, time, urllib.request

def destroy(url, run, cluster, seconds):
    folder = os.environ.get("DAGWRIGHT_WORKSPACE")
    kept = pathlib.Path(folder, "f").read_text().strip() if folder else "none"
    time.sleep(seconds)
    urllib.request.urlopen(f"{url}/{run}/{len(cluster)}/{kept}")
"""


def pipeline(web, seconds=0, **spec):
    destroy = python("destroy", "jobs:destroy", web.url, "{{ run_id }}", "{{ outputs.create }}", seconds)
    tasks = [bash("create", CREATE), bash("work", "sleep 600", after=["create"]), teardown(destroy, "create")]
    return manifest("Pipeline", "test", tasks=tasks, files={"jobs.py": DESTROY}, **spec)


def at_work(ns, *runs):
    for run in runs:
        ns.create(manifest("PipelineRun", run, pipeline="test"))
    for run in runs:
        ns.task("work", run, phase="Running")


def called(web):
    return sorted(request["path"] for request in web.requests)


def leftovers(ns):
    owned = [each for each in ns.list("configmaps") if "dagwright.dev/run" in each["metadata"].get("labels", {})]
    return [*ns.list("pods"), *owned, *ns.list("pipelineruns")]


def test_a_teardown_runs_once_on_cancel_and_on_each_kind_of_deletion(ns, web):
    ns.create(pipeline(web, 2, workspace={"size": "1Mi"}))
    at_work(ns, "cancelled", "background", "foreground")
    ns.cli("cancel", "cancelled")
    for policy in ("Background", "Foreground"):
        ns.delete("pipelineruns", policy.lower(), propagationPolicy=policy)
    status = ns.finished("cancelled")
    assert (status["phase"], status["tasks"]["destroy"]["phase"]) == ("Cancelled", "Succeeded")
    eventually(lambda: not ns.get("pipelineruns", "cancelled")["metadata"].get("finalizers"))
    ns.delete("pipelineruns", "cancelled")
    eventually(lambda: not leftovers(ns) and not ns.list("persistentvolumeclaims"))
    assert called(web) == [f"/{run}/5000/kept" for run in ("background", "cancelled", "foreground")]


def test_a_teardown_runs_after_the_runs_timeout_and_one_that_fails_is_reported(ns, web):
    web.replies["/fails/5000/none"] = 500, {}, b""
    ns.create(pipeline(web, timeout="12s"))
    at_work(ns, "late", "fails")
    ns.delete("pipelineruns", "fails")
    assert (ns.finished("late")["reason"], ns.status("late")["tasks"]["destroy"]["phase"]) == (
        "RunTimeout",
        "Succeeded",
    )
    eventually(lambda: ns.get("pipelineruns", "fails") is None)
    told = "the run was deleted, and not all was torn down: destroy is Failed"
    eventually(lambda: any(event["message"].startswith(told) for event in ns.list("events")))


def test_clearing_a_set_up_tears_down_first_with_what_it_had_given(ns, web):
    create = bash("create", 'echo "cluster-$N" > "$DAGWRIGHT_OUTPUT"', env=env(N="{{ attempt }}"))
    destroy = kind("destroy", "http", url=f"{web.url}/{{{{ outputs.create }}}}")
    ns.start(create, kind("work", "approval", after=["create"]), teardown(destroy, "create"))
    ns.task("work", reason="WaitingForApproval")
    assert "destroy  Waiting, runs first" in ns.cli("clear", "test", "create", "--dry-run")
    ns.cli("clear", "test", "create")
    ns.task("work", reason="WaitingForApproval", attempt=2)
    assert called(web) == ["/cluster-1"]
    ns.cli("approve", "test", "work", "--wait")
    assert called(web) == ["/cluster-1", "/cluster-2"]


@pytest.mark.soak
def test_deleting_the_namespace_does_not_hang(ns, web):
    ns.create(pipeline(web))
    at_work(ns, "test")
    ns.start(kind("work", "approval"), teardown(kind("needs no pod", "approval")), name="asking")
    ns.task("work", "asking", reason="WaitingForApproval")
    ns.kubectl("delete", "namespace", ns.name, "--wait=false")
    eventually(lambda: ns.kubectl("get", "namespace", ns.name, check=False).returncode)


@pytest.mark.exclusive
def test_a_teardown_runs_once_across_kills_of_the_controller(ns, web, tmp_path):
    ns.create(pipeline(web, 1))
    at_work(ns, "cancelled", "deleted")
    with controller_down():
        ns.patch("pipelineruns", "cancelled", {"spec": {"requests": [{"id": "1", "action": "Cancel"}]}})
        ns.delete("pipelineruns", "deleted", propagationPolicy="Foreground")
        # Each controller is killed as one kind of write goes through, before it has the reply.
        for method, place in (("PUT", "/status"), ("POST", "/pods"), ("PATCH", "/configmaps/deleted-teardown")):
            with own_controller(ns, tmp_path) as (process, proxy):
                proxy.after_write, proxy.kills = lambda used, path: used == method and place in path, process  # noqa: B023
                assert process.wait(90) == -9
    assert ns.finished("cancelled")["tasks"]["destroy"]["phase"] == "Succeeded"
    eventually(lambda: ns.get("pipelineruns", "deleted") is None)
    assert called(web) == ["/cancelled/5000/none", "/deleted/5000/none"]


@pytest.mark.exclusive
@pytest.mark.soak
def test_a_release_for_listed_namespaces_lets_one_be_deleted_and_can_be_uninstalled(new_namespace, web):
    home, doomed, kept = new_namespace(), new_namespace(), new_namespace()
    repository, _, tag = setting("STACK_IMAGE").rpartition(":")
    values = f"--set-string=image.repository={repository},image.tag={tag},namespaces={{{doomed.name},{kept.name}}}"
    helm = ["helm", "--namespace", home.name]
    with controller_down():
        command(*helm, "install", "team", "charts/dagwright", "--wait", "--set=crds.install=false", values)
        for ns in (doomed, kept):
            ns.create(pipeline(web))
            at_work(ns, "test")
        doomed.kubectl("delete", "namespace", doomed.name, "--wait=false")
        eventually(lambda: doomed.kubectl("get", "namespace", doomed.name, check=False).returncode)

        command(*helm, "uninstall", "team", "--wait")
        assert not kept.kubectl("get", "rolebindings", "-o", "name").stdout
        kept.delete("pipelineruns", "test")
        eventually(lambda: not leftovers(kept))
