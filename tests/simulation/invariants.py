"""What must hold in every history, judged by what really ran. The numbers are those of docs/faults.md."""

import json
from collections import Counter, defaultdict
from datetime import datetime, timedelta

from dagwright.api import names
from dagwright.api.packing import unpacked
from dagwright.engine import ranges
from tests.simulation.api_server import true_time

_SLOWEST_PASS = timedelta(seconds=2)
_OPEN = ("Pending", "Running")
_RESOURCES = {"pipelines", "pipelineruns", "pipelinestates", "backfills", "pools"}
_RESOURCES |= {"pods", "configmaps", "events", "nodes", "tokenreviews"}


def _entries(run):
    status = unpacked(run["status"]) if run else {}
    return {f"{g}/{key}": e for g in ("tasks", "items", "callbacks") for key, e in status.get(g, {}).items()}


class Invariants:
    def __init__(self, world):
        self._world, self._server, self._scenario = world, world.server, world.scenario
        self.broken = []
        # Both by the run's UID.
        self._recorded_pods, self._editions = defaultdict(set), {}
        self._scheduled, self._deleted_at, self._raced = Counter(), {}, set()
        self._server.watchers.append(self._changed)

    def _check(self, holds, number, complaint):
        if not holds:
            self.broken.append(f"invariant {number}: {complaint}")

    def _pods(self, run_uid=None):
        return [pod for pod in self._world.nodes.pods.values() if run_uid in (None, pod.run_uid) and not pod.is_stray]

    def _outcome_at(self, date):
        spans = (self._server.get("pipelinestates", "p") or {}).get("spec", {}).get("outcomes", ())
        return next((span["phase"] for span in spans if span["start"] <= date < span["end"]), None)

    def has_recorded(self, pod):
        return any(
            entry.get("podUid") == pod.uid for entry in _entries(self._server.get("pipelineruns", pod.run)).values()
        )

    def was_closed(self, pod):
        entries = _entries(self._server.get("pipelineruns", pod.run)).values()
        is_open = any(entry.get("pod") == pod.name and entry["phase"] in _OPEN for entry in entries)
        return pod.name in self._recorded_pods[pod.run_uid] and not is_open

    def controller_uses(self, plural):
        self._check(plural in _RESOURCES, 15, f"the controller asked for {plural}")

    def controller_writes(self, method, plural, name, body):
        if (method, plural) == ("DELETE", "pipelineruns") and (run := self._server.get(plural, name)):
            made = names.TRIGGER in run["metadata"].get("labels", {})
            stale = body["preconditions"].get("resourceVersion") not in (None, run["metadata"]["resourceVersion"])
            self._check(stale or (made and "finishedAt" in run["status"]), 11, f"{name} was pruned")

    def process_starts(self, pod):
        world, spec = self._world, json.dumps(pod.body["spec"])
        self._check(pod.name in self._recorded_pods[pod.run_uid], 3, f"{pod.name} was not recorded")
        if pod.is_stray:
            return
        edition = self._editions.setdefault(pod.run_uid, '"first"' in spec) if pod.task else '"first"' in spec
        self._check(edition == ('"first"' in spec), 1, f"an edit changed the live run {pod.run}")
        peers = self._pods(pod.run_uid if pod.run in self._raced else None)
        earlier = [other for other in peers if other.started and (other.run, other.instance) == (pod.run, pod.instance)]
        for other in earlier:
            self._check(other.run_uid == pod.run_uid, 16 if world.restored else 9, f"{pod.run} ran a second time")
            self._check(other.attempt != pod.attempt, 3, f"{pod.name} started twice")
            self._check(not other.running, 6, f"{pod.name} started while {other.name} ran")
            lost = other.completed and not other.disturbed and not world.clears[pod.run]
            self._check(not lost, 3, f"the success of {other.name} was lost")
        task = self._scenario.tasks.get(pod.task, {})
        allowed = (1 + task.get("retries", 0) + task.get("disruptionRetries", 0)) * (1 + world.clears[pod.run])
        self._check(len(earlier) < allowed, 7, f"{pod.instance} of {pod.run} ran more than {allowed} times")
        if pod.task == "b":
            outputs = [other.output for other in self._pods(pod.run_uid) if other.task == "a" and other.completed]
            self._check(any(output in spec for output in outputs), 8, f"{pod.name} did not get the output of a")
        if self._scenario.slots and not world.overlapped:
            # With its pod torn away and its run deleted, nothing in the cluster tells of a process.
            runs = {run["metadata"]["uid"] for run in self._server.all("pipelineruns")}
            known = (other for other in self._pods() if not other.torn or other.run_uid in runs)
            self._check(not any(other.running for other in known), 12, "two tasks ran in a pool of one")

    def _changed(self, plural, old, new):
        if plural == "pipelineruns" and new is None:
            self._deleted_at[old["metadata"]["name"]] = true_time()
        elif plural == "pipelineruns":
            if old is None and "logicalDate" in new["spec"] and self._scenario.dates and not self._world.restoring:
                self._was_scheduled(new["metadata"]["name"], datetime.fromisoformat(new["spec"]["logicalDate"]))
            if old and old["status"] != new["status"]:
                self._status_changed(old, new)

    def _was_scheduled(self, name, date):
        # A second controller's create can be on its way while the first one's run is deleted.
        if self._world.overlapped and name in self._deleted_at and true_time() - self._deleted_at[name] < _SLOWEST_PASS:
            self._raced.add(name)
        else:
            self._scheduled[date] += 1
        self._check(self._scheduled[date] == 1, 16 if self._world.restored else 9, f"{date} got a second run")

    def _status_changed(self, old, run):
        status, name, uid = run["status"], run["metadata"]["name"], run["metadata"]["uid"]
        before, after = _entries(old), _entries(run)
        for key, entry in after.items():
            self._recorded_pods[uid].add(entry.get("pod"))
            if entry != (was := before.get(key, {})):
                self._entry_changed(run, key, was, entry)
        if status.get("phase") == "Running":
            self._check(self._server.get("configmaps", status["revision"]), 1, f"{name} has no pinned definition")
            self._check(status["reason"] != "RevisionLost", 1, f"{name} lost its definition")
            self._turns()
        ends = "finishedAt" in status and "finishedAt" not in old["status"] and name not in self._raced
        if ends and {"standsUntil", "startedAt"} <= set(status):
            self._check(
                self._outcome_at(status["logicalDate"]) not in (None, "Unfinished"), 9, f"{name} ended unrecorded"
            )

    def _entry_changed(self, run, key, was, entry):
        status, about = run["status"], f"{key} of {run['metadata']['name']}"
        pods = [pod for pod in self._pods(run["metadata"]["uid"]) if pod.task == key.rpartition("/")[2]]
        self._check(entry.get("attempt", 0) >= was.get("attempt", 0), 2, f"{about} went back an attempt")
        if was.get("phase") in ("Succeeded", "Failed") and not self._world.clears[run["metadata"]["name"]]:
            self._check(entry["phase"] == was["phase"], 2, f"{about} went from {was['phase']} to {entry['phase']}")
        if entry["phase"] in ("Waiting", "Pending") and status["phase"] == "Running" and not entry.get("cleared"):
            self._check({"reason", "message"} <= set(entry), 14, f"{about} does not say why it waits")
        if place := entry.get("outputConfigMap"):
            self._check(stored := self._server.get("configmaps", place), 8, f"the output of {about} is not stored")
            entry = entry | {"output": stored and stored["data"]["output.json"]}
        if "forEach" in entry:
            done = {pod.labels[names.INDEX] for pod in pods if pod.completed}
            claimed = {str(n) for n in range(2) if ranges.holds(entry["forEach"].get("succeeded", ""), n)}
            self._check(claimed <= done, 5, f"an item of {about} counts as done, and is not")
        elif own := next((pod for pod in pods if pod.name == entry.get("pod")), None):
            # Past its time limit, an attempt may fail even if it ends before it can be stopped.
            own.disturbed |= "Timeout" in entry.get("stopping", {}).get("reason", "")
            if entry["phase"] == "Succeeded":
                self._check(own.completed, 5, f"{about} counts as done, and is not")
                whole = key.startswith("callbacks") or json.loads(entry.get("output") or "null") == own.output
                self._check(whole, 8, f"{about} has the wrong output")
            elif entry["phase"] == "Failed":
                self._check(
                    own.disturbed or not own.completed or "Timeout" in entry["reason"], 4, f"{about} is a success"
                )

    def _turns(self):
        dates = [
            r["status"]["logicalDate"]
            for r in self._server.all("pipelineruns")
            if r["status"].get("phase") == "Running"
        ]
        within = len(dates) <= self._scenario.spec.get("maxActiveRuns", 16) and len(set(dates)) == len(dates)
        self._check(within or self._world.overlapped, 10, f"these dates ran at once: {dates}")

    def outstanding(self):
        """What has yet to happen."""
        for run in self._server.all("pipelineruns"):
            status = run["status"]
            held = status.get("reason") in ("Restored", "PipelineNotFound")
            if not (held or "finishedAt" in status) or any(e["phase"] in _OPEN for e in _entries(run).values()):
                yield f"invariant 3: {run['metadata']['name']} is stuck: {status.get('reason')}"
        for pod in self._server.all("pods"):
            if pod["metadata"].get("finalizers") or names.ACTIVE in pod["metadata"]["labels"]:
                yield f"invariant 13: {pod['metadata']['name']} was never let go"
            elif pod["status"]["phase"] in _OPEN:
                yield f"invariant 4: {pod['metadata']['name']} never ends"
        if len(self._scheduled) < self._scenario.dates:
            yield "invariant 9: a date never got its run"

    def at_the_end(self):
        for run in self._server.all("pipelineruns"):
            status, name = run["status"], run["metadata"]["name"]
            if "callbacks" in self._scenario.spec and status.get("phase") in ("Succeeded", "Failed"):
                self._check(status.get("callbacks"), 3, f"the callback of {name} never fired")
        kept = {run["metadata"]["name"] for run in self._server.all("pipelineruns")}
        self._check(self._world.users_runs <= kept, 11, "a user's run is gone")
