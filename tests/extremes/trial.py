"""Applies cases to a real API server under a real controller, and notes each promise that is broken."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import requests

from dagwright.kube.decoding import decode
from hack.bench.limits import linted
from tests.extremes.cases import text_of
from tests.support import kind, manifest
from tests.support.stack import PLURALS, command, eventually

MOST_MEMORY = 500 * 10**6
NEIGHBOUR_SECONDS = 1
LINT_SECONDS = 5
_LARGEST_REQUEST = 3 * 2**20
_NAMES = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}


class Trial:
    """The neighbour's wait is judged by the controller's CPU time, which other work on the machine does not change."""

    def __init__(self, new_namespace, folder):
        self._new_namespace, self._folder, self._log = new_namespace, folder, folder / "controller.log"
        self._neighbour, self._process, self._log_read = new_namespace(), None, 0
        self._neighbour.create(manifest("Pipeline", "small", tasks=[kind("a", "empty")]))
        self._api, self._crashed_at = self._neighbour.api, set()
        self.broken, self.counts, self.waits, self.peak = [], Counter(), [], 0

    def start(self):
        arguments = sys.executable, "-m", "dagwright", "controller", "--task-image=unused", "--log-level=warning"
        with self._log.open("a") as log:
            self._process = subprocess.Popen(arguments, env=os.environ | self._api.variables, stderr=log)
        self._neighbours_run()

    def stop(self):
        self._process.terminate()
        try:
            return self._process.wait(60)
        finally:
            self._process.kill()

    def _cpu_seconds(self):
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _check_process(self, title):
        assert self._process.poll() is None, f"{title}: the controller has exited:\n{self._log.read_text()[-3000:]}"
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
        if peak > max(MOST_MEMORY, self.peak):
            self.broken.append(f"{title}: the controller took {peak // 10**6} MB")
        self.peak = max(peak, self.peak)
        lines = self._log.read_text().splitlines()[self._log_read :]
        self._log_read += len(lines)
        for told in (json.loads(line) for line in lines if '"exc_info"' in line):
            if (place := told["exc_info"].rpartition('  File "')[2].partition("\n")[0]) not in self._crashed_at:
                self._crashed_at.add(place)
                self.broken.append(f"{title}: {told['message']}: {told['exc_info'][-2000:]}")

    def _neighbours_run(self):
        """Returns how long it took, by the controller's CPU time and by the clock."""
        self.counts["neighbours"] += 1
        run = self._neighbour.create(manifest("PipelineRun", f"run-{self.counts['neighbours']}", pipeline="small"))
        name, began = run["metadata"]["name"], (self._cpu_seconds(), time.monotonic())
        while "finishedAt" not in (status := self._neighbour.status(name)):
            assert self._process.poll() is None, self._log.read_text()[-3000:]
            assert time.monotonic() < began[1] + 120, f"the neighbour's run never ended: {status}"
            time.sleep(0.02)
        waited = self._cpu_seconds() - began[0], time.monotonic() - began[1]
        assert status["phase"] == "Succeeded", status
        self._neighbour.delete("pipelineruns", name)
        return waited

    def _beside_a_neighbour(self, title, is_done, what, seconds=120):
        """Keeps the neighbour busy until that is true."""
        deadline = time.monotonic() + seconds
        while True:
            self.waits.append((*self._neighbours_run(), title))
            if self.waits[-1][0] > NEIGHBOUR_SECONDS:
                self.broken.append(f"{title}: a neighbour waited {self.waits[-1][0]:.1f} s")
            if is_done():
                break
            if time.monotonic() > deadline:
                self.broken.append(f"{title}: {what}")
                break
            time.sleep(0.2)
        self._check_process(title)

    def _status(self, ns, resource):
        reply = self._api.get(ns.url(PLURALS[resource["kind"]], resource["metadata"]["name"]))
        return decode(reply.content)["status"] if reply.ok else None

    def _all_show(self, ns, resources, field):
        """An error that is shown counts too. One that is a bug is noted from the log."""
        resources[:] = (each for each in resources if {field, "error"}.isdisjoint(self._status(ns, each) or [field]))
        return not resources

    def _is_accepted(self, ns, resource):
        try:
            return self._api.post(
                ns.url(PLURALS.get(resource["kind"], "configmaps")),
                data=(text := text_of(resource)),
                # A warning for each unknown field could be more headers than `requests` reads.
                params={"fieldValidation": "Ignore"},
                headers={"Content-Type": "application/json"},
            ).ok
        except requests.ConnectionError:
            # The API server hangs up on a request that is over its limit, which can come before its answer.
            if len(text) <= _LARGEST_REQUEST:
                raise
            return False

    def _apply(self, ns, case):
        """Returns what the controller has to answer."""
        accepted = []
        for resource in case.resources:
            is_accepted = self._is_accepted(ns, resource)
            self.counts["accepted" if is_accepted else "refused"] += 1
            accepted += [resource] * (is_accepted and not resource["kind"].endswith(("ConfigMap", "State")))
        unseen = accepted[-3:]
        self._beside_a_neighbour(case.title, lambda: self._all_show(ns, unseen, "conditions"), "it got no status")
        return accepted[-3:]

    def _cancel(self, ns, title, resources):
        # No pod ever runs here, so a run would wait for its teardowns if their pods were not refused.
        no_pods = {"limits": [{"type": "Pod", "min": {"cpu": "1M"}}]}
        ns.create({"kind": "LimitRange", "metadata": {"name": "no-pods"}, "spec": no_pods})
        asked = []
        for resource in resources:
            spec = {"PipelineRun": {"requests": [{"id": "stop", "action": "Cancel"}]}, "Backfill": {"cancel": True}}
            if resource["kind"] in spec:
                ns.patch(PLURALS[resource["kind"]], resource["metadata"]["name"], {"spec": spec[resource["kind"]]})
                asked.append(resource)

        def has_ended():
            asked[:] = (each for each in asked if not _has_stopped(self._status(ns, each)))
            return not asked

        self._beside_a_neighbour(title, has_ended, "it could not be cancelled")

    def _check_listing(self, title):
        for arguments in (["pipelines", "-A"], ["runs", "-A", "-o", "json"], ["backfills", "-A", "-o", "yaml"]):
            listing = sys.executable, "-m", "dagwright", "get", *arguments
            if (result := command(*listing, check=False, **self._api.variables)).returncode:
                self.broken.append(f"{title}: get {arguments[0]} failed: {result.stderr[-500:]}")

    def _delete(self, ns, title):
        plurals = "backfills", "pipelines", "pipelineruns", "pools", "pipelinestates", "datasets", "datasetstates"

        def is_empty():
            for plural in plurals:
                self._api.delete(ns.url(plural), headers=_NAMES)
            return not any(self._api.get(ns.url(plural), headers=_NAMES).json()["items"] for plural in plurals)

        self._beside_a_neighbour(title, is_empty, "it could not be deleted")

    def play(self, cases, restart):
        """Applies the cases in one namespace. Then it lists them, cancels them and deletes them."""
        ns, title = self._new_namespace(), " to ".join(dict.fromkeys((cases[0].title, cases[-1].title)))
        eventually(lambda: ns.get("serviceaccounts", "default"))
        applied = [self._apply(ns, case) for case in cases]
        if restart:
            if code := self.stop():
                self.broken.append(f"{title}: the controller stopped with the code {code}")
            self.start()
            self._check_listing(title)
        self._cancel(ns, title, [resource for resources in applied for resource in resources])
        self._delete(ns, title)


def _has_stopped(status):
    return status is None or "finishedAt" in status or "error" in status


def lint_faults(cases):
    """Lints them as one file, with 1 GB, and in halves if that fails. Refusing the file is no fault."""
    result = linted("\n---\n".join(text_of(resource) for case in cases for resource in case.resources))
    if result.code in (0, 1) and "Traceback" not in result.output and result.seconds <= LINT_SECONDS:
        return []
    if len(cases) == 1:
        return [f"{cases[0].title}: lint ended with {result.code} after {result.seconds:.1f} s: {result.output[-700:]}"]
    return [fault for half in (cases[::2], cases[1::2]) for fault in lint_faults(half)]


@contextlib.contextmanager
def trial(new_namespace, folder):
    one = Trial(new_namespace, folder)
    one.start()
    try:
        yield one
    finally:
        one.stop()
