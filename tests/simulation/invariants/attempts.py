"""Checks the attempts of tasks against their processes."""

import json

from dagwright.api import names
from dagwright.engine import ranges
from tests.simulation.invariants.check import Check
from tests.simulation.record import OPEN, entries, levels


class Attempts(Check):
    def _redos(self, run_uid):
        return len(self.record.requests(run_uid, "Clear", "Mark"))

    def job_is_offered(self, pod, basis):
        entry = entries(self.record.versions[basis]).get(pod.path, {})
        is_recorded = entry.get("phase") in OPEN and (entry["pod"], entry.get("podUid")) == (pod.name, pod.uid)
        self.check(is_recorded and "stopping" not in entry, 28, f"{pod.name} got a job that was not recorded as its")
        self.check(entry.get("attempt") == pod.attempt, 28, f"{pod.name} got the job of another attempt")
        pod.basis = basis

    def process_starts(self, pod):
        self.check(pod.name in self.record.named_pods[pod.run_uid], 3, f"{pod.name} was not recorded")
        if pod.is_stray:
            return
        redos = self._redos(pod.run_uid)
        earlier = [other for other in self.pods(pod.run_uid) if other.started and other.path == pod.path]
        for other in earlier:
            self.check(other.attempt != pod.attempt, 3, f"{pod.name} started twice")
            self.check(not other.running, 6, f"{pod.name} started while {other.name} ran")
            self.check(not other.completed or other.disturbed or redos, 3, f"the success of {other.name} was lost")
        # One clear can run a teardown twice: before its set-up, and again at the end.
        rounds = 1 + redos * (1 + pod.launch.is_in_teardown)
        tasks = [each.launch.task for each in (*earlier, pod)]
        allowed = rounds * max(1 + task.get("retries", 0) + task.get("disruptionRetries", 0) for task in tasks)
        is_sensor = any("sensor" in task for task in tasks)
        self.check(is_sensor or len(earlier) < allowed, 7, f"{pod.path} of {pod.run} ran more than {allowed} times")

    def status_changed(self, old, run):
        before = entries(old)
        for path, entry in entries(run).items():
            if entry != (was := before.get(path, {})):
                self._entry_changed(run, path, was, entry)

    def _entry_changed(self, run, path, was, entry):
        status, uid, about = run["status"], run["metadata"]["uid"], f"{path} of {run['metadata']['name']}"
        self.check(entry.get("attempt", 0) >= was.get("attempt", 0), 2, f"{about} went back an attempt")
        if was.get("phase") in ("Succeeded", "Failed") and not self._redos(uid):
            self.check(entry["phase"] == was["phase"], 2, f"{about} went from {was['phase']} to {entry['phase']}")
        if entry["phase"] in ("Waiting", "Pending") and status["phase"] == "Running" and not entry.get("cleared"):
            self.check(entry.get("reason") and entry.get("message"), 14, f"{about} does not say why it waits")
        if (place := entry.get("outputConfigMap")) and place != was.get("outputConfigMap"):
            is_going = "deletionTimestamp" in run["metadata"] and not run["metadata"].get("finalizers")
            self.check(self.server.get("configmaps", place) or is_going, 8, f"the output of {about} is not stored")
        if "forEach" in entry:
            self._check_items(run, path, entry["forEach"], was.get("forEach", {}))
        elif own := next((pod for pod in reversed(self.pods(uid)) if pod.name == entry.get("pod")), None):
            # A pod that has only waited may have had the same name before.
            self._check_outcome(own, about, entry)

    def _check_items(self, run, path, fan, was):
        uid, way = run["metadata"]["uid"], levels(self.record.specs[run["status"]["revision"]], path)
        if not way or not way[-1][2].keys() & {"bash", "container"}:
            return
        done = {pod.path for pod in self.pods(uid) if pod.completed}
        for index in range(fan["count"]):
            if ranges.holds(fan.get("succeeded", ""), index) and not ranges.holds(was.get("succeeded", ""), index):
                item = f"{path}[{index}]"
                self.check(item in done or self.record.is_marked(uid, item), 5, f"{item} counts as done, and is not")

    def _check_outcome(self, pod, about, entry):
        # Past its time limit, an attempt may fail even if it ends before it can be stopped.
        pod.disturbed |= "Timeout" in entry.get("stopping", {}).get("reason", "")
        pod.struck |= entry.get("stopping", {}).get("reason") == "StartTimeout" and self.world.clock_error > 0
        if entry.get("reason", "").startswith("Marked"):
            marked = {each.get("task") for each in self.record.requests(pod.run_uid, "Mark")}
            self.check(marked & {None, pod.path}, 5, f"{about} was never marked")
        elif entry["phase"] == "Succeeded":
            self.check(pod.completed, 5, f"{about} counts as done, and is not")
            stored = self.server.get("configmaps", entry.get("outputConfigMap"))
            text = stored["data"]["output.json"] if stored else entry.get("output", "null")
            self.check(pod.is_callback or json.loads(text) == pod.output, 8, f"{about} has the wrong output")
        elif entry["phase"] == "Failed":
            self.check(pod.disturbed or not pod.completed or "Timeout" in entry["reason"], 4, f"{about} is a success")

    def outstanding(self):
        for pod in self.server.all("pods"):
            if pod["metadata"].get("finalizers") or names.ACTIVE in pod["metadata"]["labels"]:
                yield f"invariant 13: {pod['metadata']['name']} was never let go"
            elif (true := self.world.nodes.pods[pod["metadata"]["uid"]]).is_ahead and not true.basis:
                yield f"invariant 29: {true.name} had no job, and is still there"
            elif pod["status"]["phase"] in OPEN:
                yield f"invariant 4: {pod['metadata']['name']} never ends"
