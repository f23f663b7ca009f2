"""What waits outlives its token, a 429 and an outage. The API server is real, and revokes the token itself."""

import contextlib
import json
import os
import subprocess
import sys

import pytest
import requests
from aiohttp import web
from playwright.sync_api import expect

from dagwright.remote.session import of_pipeline
from hack.browser import dashboard
from tests.support import bash, kind, manifest, secret
from tests.support.control_plane import own_api as api  # noqa: F401
from tests.support.faults import own_controller
from tests.support.fronts import Fronts, kubeconfig, plugin
from tests.support.stack import eventually

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("waiting")]


def new_token(ns, name, path):
    """It is good until the Secret of that name is deleted."""
    ns.create(secret(name))
    bound = "--bound-object-kind=Secret", f"--bound-object-name={name}"
    path.write_text(token := ns.kubectl("create", "token", "default", *bound).stdout.strip())
    return token


def start_on_the_fronts_node(ns, fronts):
    address = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
    status = address | {"daemonEndpoints": {"kubeletEndpoint": {"Port": fronts.port}}}
    assert ns.api.post(f"{ns.api.server}/api/v1/nodes", json={"metadata": {"name": "node"}, "status": status}).ok
    ns.start(bash("talk", podTemplate={"spec": {"nodeName": "node"}}), name="logged")
    [pod] = eventually(lambda: ns.list("pods"))
    running = {"name": "main", "state": {"running": {"startedAt": pod["metadata"]["creationTimestamp"]}}}
    ns.patch(
        "pods", pod["metadata"]["name"] + "/status", {"status": {"phase": "Running", "containerStatuses": [running]}}
    )
    ns.task("talk", "logged", phase="Running")


@pytest.mark.soak
def test_each_command_that_waits_and_the_dashboard_go_on(ns, tmp_path, page):
    with contextlib.ExitStack() as stack:
        fronts = stack.enter_context(contextlib.closing(Fronts(ns.api)))
        stack.enter_context(own_controller(ns, tmp_path))
        eventually(lambda: ns.get("serviceaccounts", "default"))
        ns.kubectl(
            "create", "clusterrolebinding", "us", "--clusterrole=cluster-admin", f"--serviceaccount={ns.name}:default"
        )
        old = new_token(ns, "old", tmp_path / "token")
        user = plugin(f"status = {{'token': open({str(tmp_path / 'token')!r}).read()}}")
        cluster = {"server": fronts.url, "certificate-authority": ns.api.verify}
        config = kubeconfig(tmp_path / "config", cluster, user, namespace=ns.name)

        def start(name, *words):
            files = {
                each: stack.enter_context((tmp_path / f"{name}.{each}").open("w")) for each in ("stdout", "stderr")
            }
            command = [sys.executable, "-m", "dagwright", *words]
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | {"KUBECONFIG": config}, **files))
            stack.callback(process.kill)
            return process

        def printed(name, where="stdout"):
            return (tmp_path / f"{name}.{where}").read_text()

        fronts.write_log("same", "same")
        start_on_the_fronts_node(ns, fronts)
        gate = kind("gate", "approval")
        ns.create(manifest("Pipeline", "gated", tasks=[gate]))
        ns.create(manifest("Pipeline", "daily", tasks=[gate], schedule={"cron": "@daily"}, paused=True))
        ending = {
            "trigger": start("trigger", "trigger", "gated", "--name=one", "--wait"),
            "backfill": start("backfill", "backfill", "daily", "--from=2020-01-01", "--to=2020-01-01"),
            "logs": start("logs", "logs", "logged", "talk", "--follow"),
        }
        eventually(lambda: ns.get("pipelineruns", "one"))
        ending["run"] = start("run", "get", "one", "--watch", "--output=json")
        start("table", "get", "runs", "--watch")
        link = stack.enter_context(dashboard(KUBECONFIG=config))
        page.goto(link.replace("/?", f"/ns/{ns.name}/runs/logged/task?task=talk&"))
        expect(page.locator("pre.log")).to_contain_text("same")
        names = [*ending, "table"]
        eventually(lambda: all(map(printed, names)))

        new_token(ns, "new", tmp_path / "token")
        ns.delete("secrets", "old")
        login = {"headers": {"Authorization": f"Bearer {old}"}, "verify": ns.api.verify, "timeout": 60}
        eventually(lambda: requests.get(f"{fronts.url}/api", **login).status_code == 401)

        fronts.trouble = lambda _: web.Response(status=502, content_type="application/json")
        fronts.cut()
        fronts.write_log("same", "in the outage")
        eventually(lambda: all("Trying again" in printed(name, "stderr") for name in names))
        expect(page.locator("#offline")).to_be_visible()
        refused = []
        fronts.trouble = lambda request: (
            refused.append(request) or web.Response(status=429, headers={"Retry-After": "1"})
        )
        eventually(lambda: len(refused) > 15)
        fronts.trouble = lambda _: None
        fronts.write_log("last")
        expect(page.locator("pre.log")).to_contain_text("last")
        expect(page.locator("#offline")).to_be_hidden()
        assert page.locator("pre.log").text_content() == "same\nsame\nsame\nin the outage\nlast\n"
        fronts.has_exited = True
        [of_backfill] = eventually(lambda: ns.list("pipelineruns", labelSelector=of_pipeline("daily")))
        for run in ("one", of_backfill["metadata"]["name"]):
            ns.task("gate", run, reason="WaitingForApproval")
            ns.cli("approve", run, "gate")
        for name, process in ending.items():
            assert process.wait(90) == 0, printed(name, "stderr")
        eventually(lambda: "Succeeded" in printed("table"))

    assert printed("logs") == "same\nsame\nsame\nin the outage\nlast\n"
    runs = json.loads("[" + printed("run").replace("}\n{", "},{") + "]")
    assert len({run["metadata"]["resourceVersion"] for run in runs}) == len(runs)
    assert runs[-1]["status"]["phase"] == "Succeeded"
