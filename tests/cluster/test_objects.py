"""`resource` tasks against the real API server, Job controller and garbage collector."""

import json

import pytest

from tests.support import bash, kind, manifest, messages, output, phases, secret, teardown
from tests.support.faults import own_controller
from tests.support.stack import command, controller_down, eventually

pytestmark = pytest.mark.stack
ACCOUNT = {"podTemplate": {"spec": {"serviceAccountName": "launcher"}}}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.objects.test"},
    "spec": {
        "group": "objects.test",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


@pytest.fixture(scope="module")
def widgets():
    command("kubectl", "apply", "--server-side", "-f", "-", stdin=json.dumps(CRD))
    eventually(lambda: not command("kubectl", "get", "widgets", check=False).returncode)


@pytest.fixture
def ns(ns, widgets):
    ns.kubectl("create", "serviceaccount", "launcher")
    ns.kubectl("create", "role", "objects", "--verb=create,get,watch,delete", "--resource=jobs,widgets,pods")
    ns.kubectl("create", "role", "logs", "--verb=get,list,watch", "--resource=pods,pods/log,events")
    for role in ("objects", "logs"):
        ns.kubectl("create", "rolebinding", role, f"--role={role}", f"--serviceaccount={ns.name}:launcher")
    return ns


@pytest.fixture
def job(busybox):
    def make(name, script, *args, metadata=None, env=(), image=busybox, **fields):
        main = {
            "name": "work",
            "image": image,
            "imagePullPolicy": "Never",
            "command": ["sh", "-c", script, "sh", *args],
            "env": list(env),
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        pod = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [main],
            "securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
        }
        body = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata or {},
            "spec": {"template": {"spec": pod}},
        }
        return kind(name, "resource", with_=ACCOUNT | fields, manifest=body)

    return make


def widget(name, **fields):
    body = {"apiVersion": "objects.test/v1", "kind": "Widget", "spec": {"day": "{{ ds }}"}}
    endings = {"succeeded": "status.state.name == 'Done'", "failed": "status.errors > 0 or conditions.Broken"}
    return kind(name, "resource", with_=ACCOUNT | fields, manifest=body, **endings)


def spec_of(task):
    return task["resource"]["manifest"]["spec"]


def pod_of(task):
    return spec_of(task)["template"]["spec"]


def as_pod(task):
    return task | {"resource": {"manifest": {"apiVersion": "v1", "kind": "Pod", "spec": pod_of(task)}}}


def with_sidecar(task, script, **fields):
    own = {"name": "proxy", "restartPolicy": "Always", "command": ["sh", "-c", script]}
    pod_of(task)["initContainers"] = [pod_of(task)["containers"][0] | own | fields]
    return task


def found(ns, plural, **labels):
    selector = ",".join(f"dagwright.dev/{key}={value}" for key, value in labels.items())
    return json.loads(ns.kubectl("get", plural, "--selector", selector, "-o", "json").stdout)["items"]


def the(ns, plural, **labels):
    [one] = eventually(lambda: found(ns, plural, **labels))
    return one


def set_status(ns, body, **status):
    ns.kubectl("patch", "widget", body["metadata"]["name"], "--type=merge", "-p", json.dumps({"status": status}))


def pods_of_jobs(ns):
    return ns.list("pods", labelSelector="batch.kubernetes.io/job-name")


def test_a_job_gives_its_outcome_and_its_last_lines(ns, job):
    ns.create(secret("vendor", token="canary-0123456789"))
    token = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "vendor", "key": "token"}}}
    status = ns.run(
        job("good", 'echo "got $1"', "{{ params.text }}", env=[{"name": "KEY", "value": "expanded"}]),
        job("bad", "echo first; echo the disk is full; exit 3", retries=1, retryDelay="1s"),
        job("hushed", 'echo "$TOKEN"; exit 4', env=[token]),
        params={"text": {"default": "$(KEY) $$ `x`"}},
    )
    assert phases(status) == {"good": "Succeeded", "bad": "Failed", "hushed": "Failed"}
    assert output(status, "good")["status"]["succeeded"] == 1
    assert "got $(KEY) $$ `x`\n" in ns.cli("logs", "test", "good")
    assert messages(status)["bad"].endswith("failed: exit code 3: first | the disk is full")
    assert the(ns, "jobs", task="bad")["metadata"]["annotations"]["dagwright.dev/attempt"] == "2"
    ns.released()
    assert "canary" not in json.dumps([status, ns.list("configmaps"), ns.list("events"), ns.cli("why", "test")])
    assert "canary" in ns.cli("logs", "test", "hushed")
    assert len(pods_of_jobs(ns)) == 3
    ns.delete("pipelineruns", "test")
    eventually(lambda: not ns.list("pods") and not found(ns, "jobs"))


@pytest.mark.soak
def test_what_cannot_be_created_is_refused_by_name_and_touches_nothing(ns, job, busybox):
    ns.kubectl("create", "job", "taken", f"--image={busybox}")
    misspelt, unknown = job("misspelt", "true", retries=3), widget("unknown")
    misspelt["resource"]["manifest"]["spec"]["backofLimit"] = 1
    unknown["resource"]["manifest"]["kind"] = "Widgit"
    no_image, typo = job("no-image", "true", image="localhost/not-there:1", startTimeout="15s"), job("typo", "true")
    pod = no_image["resource"]["manifest"]["spec"]["template"]["spec"]
    pod["containers"].append(pod["containers"][0] | {"name": "beside", "image": busybox, "command": ["sleep", "600"]})
    typo["resource"] |= {"succeeded": "status.succeded > 0"}
    status = ns.run(
        typo,
        no_image,
        misspelt,
        unknown,
        job("taken", "true", metadata={"name": "taken"}),
        job("no-rights", "true", podTemplate={}, retries=3),
    )
    told = messages(status)
    assert set(phases(status).values()) == {"Failed"}
    assert {task["attempt"] for task in status["tasks"].values()} == {1}
    assert "spec.backofLimit" in told["misspelt"]
    assert "did you mean 'Widget'" in told["unknown"]
    assert "Job taken exists already" in told["taken"]
    assert "may not create, get, watch, delete jobs" in told["no-rights"]
    assert "ErrImageNeverPull" in told["no-image"]
    assert "did you mean 'succeeded'" in told["typo"]
    assert {each["metadata"]["name"][:9] for each in found(ns, "jobs")} == {"taken", "test-typo"}


def test_a_custom_resource_is_waited_for_even_if_the_pod_that_made_it_is_lost(ns):
    ns.start(widget("done"), widget("broken"), widget("removed"), run={"logicalDate": "2025-01-05"})
    made = {name: the(ns, "widgets", task=name) for name in ("done", "broken", "removed")}
    assert made["done"]["spec"] == {"day": "2025-01-05"}
    first = ns.task("done", phase="Running")["pod"]
    ns.evict(first)
    ns.until(lambda status: status["tasks"]["done"]["pod"] != first)
    set_status(ns, made["done"], state={"name": "Done"}, rows=7)
    set_status(ns, made["broken"], conditions=[{"type": "Broken", "status": "True", "message": "no driver"}])
    ns.kubectl("delete", "widget", made["removed"]["metadata"]["name"])
    status = ns.finished()
    assert phases(status) == {"done": "Succeeded", "broken": "Failed", "removed": "Failed"}
    assert (status["tasks"]["done"]["attempt"], output(status, "done")["status"]["rows"]) == (1, 7)
    assert output(status, "done")["metadata"]["uid"] == made["done"]["metadata"]["uid"]
    assert "no driver" in messages(status)["broken"]
    assert "was deleted before it had ended" in messages(status)["removed"]
    assert "Watching Widget" in ns.cli("logs", "test", "done")
    ns.delete("pipelineruns", "test")
    eventually(lambda: not ns.list("pods"))
    assert len(found(ns, "widgets")) == 2


@pytest.mark.soak
def test_a_pod_that_exits_0_as_it_is_evicted_has_not_done_its_work(ns, job, web):
    def graceful(name, code=0, **fields):
        script = (
            'trap "exit $2" TERM; wget -q -O- "$1" | grep -q again && exit; wget -q -O- "$1/ready"; sleep 600 & wait'
        )
        task = job(name, script, f"{web.url}/{name}", str(code), **fields)
        pod_of(task)["terminationGracePeriodSeconds"] = 20
        return task

    tasks = {name: graceful(name) for name in ("job", "counted")} | {"replaced": graceful("replaced", code=1)}
    tasks |= {"retried": graceful("retried", disruptionRetries=1), "pod": as_pod(graceful("pod"))}
    # With this, the Job controller is certain to count the exit code.
    spec_of(tasks["counted"])["podReplacementPolicy"] = "Failed"
    spec_of(tasks["replaced"])["backoffLimit"] = 1
    ns.start(*tasks.values())
    eventually(lambda: {f"/{name}/ready" for name in tasks} <= {request["path"] for request in web.requests})
    web.replies |= {f"/{name}": (200, {}, b"again") for name in tasks}
    for pod in ns.list("pods"):
        if pod["spec"]["containers"][0]["name"] == "work":
            ns.evict(pod["metadata"]["name"])
    status = ns.finished()
    assert {name: (task["phase"], task["attempt"]) for name, task in status["tasks"].items()} == {
        **dict.fromkeys(("job", "counted", "pod"), ("Failed", 1)),
        "replaced": ("Succeeded", 1),
        "retried": ("Succeeded", 2),
    }
    for name in ("job", "counted", "pod"):
        assert "was cut short: the pod was evicted" in messages(status)[name]


def test_an_object_that_is_being_deleted_cannot_succeed_and_a_huge_status_is_refused(ns):
    ns.start(widget("stopped"), widget("huge"))
    stopped, huge = (the(ns, "widgets", task=name)["metadata"]["name"] for name in ("stopped", "huge"))
    ns.kubectl("patch", "widget", stopped, "--type=merge", "-p", '{"metadata": {"finalizers": ["objects.test/hold"]}}')
    ns.kubectl("delete", "widget", stopped, "--wait=false")
    for name, more in ((stopped, ""), (huge, "x" * 600_000)):
        patch = json.dumps({"status": {"state": {"name": "Done"}, "more": more}})
        ns.kubectl("patch", "widget", name, "--type=merge", "--patch-file=/dev/stdin", stdin=patch)
    ns.task("stopped", reason="DeletingObject")
    ns.kubectl("patch", "widget", stopped, "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    status = ns.finished()
    assert "was deleted before it had ended" in messages(status)["stopped"]
    assert "has succeeded, but its status is 600," in messages(status)["huge"]
    assert the(ns, "widgets")["metadata"]["name"] == huge


@pytest.mark.soak
def test_jobs_as_people_write_them(ns, job):
    ns.create(secret("vendor", token="canary-0123456789"))
    token = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "vendor", "key": "token"}}}]
    early = job("early", 'test "$JOB_COMPLETION_INDEX" = 1 && exit 5; sleep 600')
    spec_of(early).update(completions=2, parallelism=2, completionMode="Indexed", backoffLimit=6)
    early["resource"]["failed"] = "status.failed > 0"
    manual = job("manual", "echo picked by hand")
    spec_of(manual).update(manualSelector=True, selector={"matchLabels": {"app": "manual"}})
    spec_of(manual)["template"]["metadata"] = {"labels": {"app": "manual"}}
    restarted = job("restarted", "echo the real cause; sleep 5; exit 6")
    pod_of(restarted)["restartPolicy"] = "OnFailure"
    nulls = job("nulls", "exit 8", metadata={"ownerReferences": None, "creationTimestamp": None})
    spec_of(nulls)["backoffLimit"] = None
    blamed = with_sidecar(job("blamed", "echo the real cause; exit 7"), "echo proxy ready; sleep 600")
    chatty = {"env": token, "terminationMessagePolicy": "FallbackToLogsOnError"}
    leaky = as_pod(with_sidecar(job("leaky", "true"), 'echo "$TOKEN"; sleep 600', **chatty))
    status = ns.run(early, manual, restarted, nulls, blamed, leaky)
    told = messages(status)
    assert {name for name, phase in phases(status).items() if phase == "Succeeded"} == {"manual", "leaky"}
    assert "exit code 5" in told["early"]
    assert not found(ns, "jobs", task="early")
    assert "picked by hand" in ns.cli("logs", "test", "manual")
    assert told["restarted"].endswith("exit code 6: the real cause")
    assert told["blamed"].endswith("exit code 7: the real cause")
    assert "container work <==\nthe real cause\n" in ns.cli("logs", "test", "blamed")
    assert the(ns, "jobs", task="nulls")["status"]["failed"] == 1
    assert output(status, "leaky")["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"]
    assert "canary" not in json.dumps(status)


@pytest.mark.soak
def test_a_job_whose_later_pod_is_refused_does_not_wait_for_ever(ns, job):
    hard = {"hard": {"count/pods": "3"}}
    ns.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": hard})
    eventually(lambda: ns.get("resourcequotas", "q")["status"].get("used"))
    task = job("job", "true", startTimeout="30s")
    spec_of(task)["completions"] = 3
    ns.start(task)
    ns.until(lambda status: "finishedAt" in status or "stopping" in status.get("tasks", {}).get("job", {}), seconds=180)
    ns.delete("resourcequotas", "q")
    told = messages(ns.finished())["job"]
    assert told.startswith("its pod did not start within startTimeout")
    assert "exceeded quota: q" in told
    assert not found(ns, "jobs")


def test_a_task_that_is_stopped_leaves_nothing_running(ns, job):
    ns.create(manifest("Pipeline", "test", tasks=[job("job", "sleep 600"), widget("widget")]))
    ns.start(job("job", "echo busy; sleep 600", timeout="12s"), name="slow")
    for run in ("cancelled", "background", "foreground"):
        ns.create(manifest("PipelineRun", run, pipeline="test"))
    eventually(lambda: len(found(ns, "widgets")) == 3 and len(found(ns, "jobs", pipeline="test")) == 3)
    held = the(ns, "widgets", run="cancelled")["metadata"]["name"]
    ns.kubectl("patch", "widget", held, "--type=merge", "-p", '{"metadata": {"finalizers": ["objects.test/hold"]}}')
    ns.cli("cancel", "cancelled")
    for policy in ("Background", "Foreground"):
        ns.delete("pipelineruns", policy.lower(), propagationPolicy=policy)

    assert ns.finished("slow")["tasks"]["job"]["reason"] == "Timeout"
    assert not found(ns, "jobs", run="slow")
    eventually(lambda: not ns.get("pipelineruns", "background") and not ns.get("pipelineruns", "foreground"))
    eventually(lambda: "deletionTimestamp" in the(ns, "widgets")["metadata"])
    ns.task("job", "cancelled", phase="Cancelled")
    ns.task("widget", "cancelled", phase="Running", reason="DeletingObject")
    ns.kubectl("patch", "widget", held, "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    assert ns.finished("cancelled")["phase"] == "Cancelled"
    assert not [*found(ns, "widgets"), *found(ns, "jobs"), *pods_of_jobs(ns)]


@pytest.mark.soak
def test_objects_outside_the_namespace_are_waited_for_and_stopped(ns, new_namespace):
    other, account = new_namespace(), f"--serviceaccount={ns.name}:launcher"
    ns.kubectl("create", "clusterrole", ns.name, "--verb=create,get,watch,delete", "--resource=widgets,priorityclasses")
    ns.kubectl("create", "clusterrolebinding", ns.name, f"--clusterrole={ns.name}", account)
    elsewhere = widget("elsewhere")
    elsewhere["resource"]["manifest"]["metadata"] = {"namespace": other.name}
    body = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": ns.name}, "value": 1}
    ns.start(elsewhere, kind("everywhere", "resource", with_=ACCOUNT, manifest=body, succeeded="status.never"))
    the(other, "widgets")
    eventually(lambda: not ns.kubectl("get", "priorityclass", ns.name, check=False).returncode)
    ns.cli("cancel", "test")
    assert set(phases(ns.finished()).values()) == {"Cancelled"}
    assert not found(other, "widgets")
    assert "NotFound" in ns.kubectl("get", "priorityclass", ns.name, check=False).stderr
    ns.kubectl("delete", "clusterrole,clusterrolebinding", ns.name)


@pytest.mark.soak
def test_a_cancel_waits_for_rights_that_were_taken_away(ns, job):
    ns.start(job("job", "sleep 600"))
    the(ns, "jobs")
    ns.kubectl("delete", "rolebinding", "objects")
    ns.cli("cancel", "test")
    ns.until(lambda status: status["tasks"]["job"].get("followUp", {}).get("failures"))
    assert "may still be at work" in ns.cli("why", "test")
    ns.kubectl("create", "rolebinding", "objects", "--role=objects", f"--serviceaccount={ns.name}:launcher")
    assert ns.finished()["phase"] == "Cancelled"
    assert not found(ns, "jobs")


@pytest.mark.soak
def test_a_job_can_be_the_teardown_of_a_run_that_is_deleted_in_the_foreground(ns, job, web):
    ns.start(bash("work", "sleep 600"), teardown(job("tidy", 'wget -q -O- "$1"', f"{web.url}/tidy")))
    ns.task("work", phase="Running")
    ns.delete("pipelineruns", "test", propagationPolicy="Foreground")
    eventually(lambda: not ns.get("pipelineruns", "test") and not found(ns, "jobs"))
    assert [request["path"] for request in web.requests] == ["/tidy"]


@pytest.mark.exclusive
def test_kills_of_the_controller_make_no_second_object_and_leave_none(ns, job, web, tmp_path):
    def killed_after(method, place):
        with own_controller(ns, tmp_path) as (process, proxy):
            proxy.after_write, proxy.kills = lambda used, path: used == method and place in path, process
            assert process.wait(90) == -9

    with controller_down():
        ns.start(job("job", 'wget -q -O- "$1"; sleep 600', f"{web.url}/began"))
        killed_after("POST", "/pods")
        made = the(ns, "jobs")
        eventually(lambda: web.requests)
        ns.delete("pods", ns.status()["tasks"]["job"]["pod"])
        killed_after("POST", "/pods")
        assert the(ns, "jobs")["metadata"]["uid"] == made["metadata"]["uid"]
        ns.patch("pipelineruns", "test", {"spec": {"requests": [{"id": "1", "action": "Cancel"}]}})
        killed_after("POST", "/pods")
    status = ns.finished()
    assert (status["phase"], status["tasks"]["job"]["attempt"], len(web.requests)) == ("Cancelled", 1, 1)
    assert not [*found(ns, "jobs"), *pods_of_jobs(ns)]
