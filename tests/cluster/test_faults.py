"""Controllers that are killed, doubled or out of their pods' reach, with tasks that write to a ledger."""

import itertools
from collections import Counter

import pytest
import requests

from tests.support import bash, kind, manifest, output, phases
from tests.support.faults import free_address, metric, own_controller
from tests.support.stack import controller_down, eventually, setting

pytestmark = [pytest.mark.stack, pytest.mark.exclusive]


@pytest.fixture(scope="module", autouse=True)
def _no_other_controller():
    with controller_down():
        yield


def chain(web, count=2):
    return [
        kind(f"t{n}", "http", [f"t{n - 1}"] * bool(n), url=f"{web.url}/t{n}/{{{{ run_id }}}}") for n in range(count)
    ]


def lines(web):
    return Counter(request["path"] for request in web.requests)


def after_so_many(writes):
    counter = itertools.count(1)
    return lambda method, path: ("/pipelineruns" in path or "/pods" in path) and next(counter) >= writes


def test_killed_after_every_write(ns, web, tmp_path):
    ns.start(*chain(web))
    for kills in itertools.count():
        assert kills < 30
        if "finishedAt" in ns.status():
            break
        with own_controller(ns, tmp_path) as (process, proxy):
            # A create always follows a write of the status, so every other life must get two.
            proxy.after_write = after_so_many(1 + kills % 2)
            proxy.kills = process
            eventually(lambda process=process: process.poll() or "finishedAt" in ns.status())
    assert kills >= 4
    assert lines(web) == {"/t0/test": 1, "/t1/test": 1}
    assert [(task["phase"], task["attempt"]) for task in ns.status()["tasks"].values()] == [("Succeeded", 1)] * 2


def test_two_replicas_at_once_with_late_events(ns, web, tmp_path):
    with own_controller(ns, tmp_path) as (_, one), own_controller(ns, tmp_path) as (_, other):
        one.watch_delay, other.watch_delay = 0.05, 0.3
        eventually(lambda: one.watches and other.watches)
        ns.start(*chain(web))
        for name in ("second", "third"):
            ns.create(manifest("PipelineRun", name, pipeline="test"))
        assert {ns.finished(name)["phase"] for name in ("test", "second", "third")} == {"Succeeded"}
        assert len(ns.released()) == 6
    assert list(lines(web).values()) == [1] * 6


def test_pods_that_cannot_reach_the_controller_are_soon_not_asked_to(ns, tmp_path):
    # In the pod, that is the pod itself.
    with own_controller(ns, tmp_path, "--reports", "127.0.0.1:0"):
        status = ns.run(*(bash(f"t{n}", after=[f"t{n - 1}"] * bool(n)) for n in range(4)))
        asked = {pod["metadata"]["labels"]["dagwright.dev/task"] for pod in ns.released() if "volumes" in pod["spec"]}
    assert (status["phase"], asked) == ("Succeeded", {"t0"})


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_only_a_pods_own_first_report_counts(ns, tmp_path):
    held = "until test -e /tmp/go; do sleep 0.1; done; echo real > $DAGWRIGHT_OUTPUT"
    address = free_address()
    with own_controller(ns, tmp_path, "--listen", address, "--reports", f"{setting('STACK_HOST')}:0"):
        # A last task reports only if its pod was started ahead, which depends on how long the others take here.
        ns.start(bash("a", held), bash("other", held), bash("b", after=["a", "other"], startAhead=False))
        pod, other = (ns.task(name, phase="Running")["pod"] for name in ("a", "other"))
        variables = {each["name"]: each["value"] for each in ns.get("pods", pod)["spec"]["containers"][0]["env"]}
        host, port, *_ = variables["DAGWRIGHT_CONTROLLER"].split()

        def token_of(name, audience="dagwright"):
            bound = "--bound-object-kind=Pod", f"--bound-object-name={name}", f"--audience={audience}"
            return ns.kubectl("create", "token", "default", *bound).stdout.strip()

        def post(token, to=pod, **changes):
            report = {"code": 0, "message": '{"complete":true}\n', "frame": "", "started": 1, "finished": 2} | changes
            with requests.Session() as session:
                session.trust_env, session.headers["Authorization"] = False, f"Bearer {token}"
                url = f"https://{host}:{port}/reports/{ns.name}/{to}"
                return session.post(url, json=report, verify=False, timeout=10).status_code

        assert [post(""), post("forged"), post(token_of(other)), post(token_of(pod, "else"))] == [403] * 4
        assert [post(token_of(other), other, frame="x" * 2**20), post(token_of(other), other, code=1)] == [413, 400]
        assert phases(ns.status()) == {"a": "Running", "other": "Running", "b": "Waiting"}
        ns.kubectl("exec", pod, "--", "touch", "/tmp/go", check=False)
        ns.task("a", phase="Succeeded")
        assert post(token_of(pod)) == 403
        ns.kubectl("exec", other, "--", "touch", "/tmp/go", check=False)
        status = ns.finished()
        assert (output(status, "a"), output(status, "other")) == ("real", "real")
        assert metric(address, 'runner_reports_total{result="accepted"}') == 2
        # The pods were left to end by themselves, so their logs stay.
        assert len(ns.released()) == 3
