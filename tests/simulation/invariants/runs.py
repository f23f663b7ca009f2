"""Checks what runs share: their schedule, their limits and their controller."""

from collections import Counter
from datetime import timedelta

from dagwright.api import names
from tests.simulation.api_server import FOREGROUND, true_time
from tests.simulation.invariants.check import Check
from tests.simulation.record import OPEN, entries

_SLOWEST_PASS = timedelta(seconds=2)
_RESOURCES = {"pipelines", "pipelineruns", "pipelinestates", "backfills", "pools", "datasets", "datasetstates"}
_RESOURCES |= {"pods", "configmaps", "events", "nodes", "tokenreviews", "leases", "rolebindings"}
# The empty one is the discovery of an API.
_RESOURCES |= {"namespaces", ""}


class Runs(Check):
    def __init__(self, world):
        super().__init__(world)
        self._made, self._deleted_at, self._raced = Counter(), {}, set()
        # These runs and attempts were given their slots while two controllers worked with no Lease.
        self._in_overlap = set()
        # This has each task that has passed, with the name of its run.
        self._passed = set()
        # These attempts began once the earlier run had ended without starting. Its reopening does not stop them.
        self._with_no_past = set()
        # This has each run as it was when it last got a slot, by its UID.
        self._started = {}

    def controller_calls(self, method, plural, name, body):
        self.check(plural in _RESOURCES, 15, f"the controller asked for {plural}")
        if (method, plural) == ("DELETE", "pipelineruns") and (run := self.server.get(plural, name)):
            made = names.TRIGGER in run["metadata"].get("labels", {})
            stale = body["preconditions"].get("resourceVersion") not in (None, run["metadata"]["resourceVersion"])
            self.check(stale or (made and "finishedAt" in run["status"]), 11, f"{name} was pruned")
        if self.world.has_lease and method != "GET" and plural != "leases":
            holder = self.server.get("leases", "leader")["spec"]["holderIdentity"]
            self.check(holder == self.world.caller.name, 22, f"{self.world.caller.name} wrote while {holder} led")

    def process_starts(self, pod):
        if pod.is_stray:
            return
        self.check(pod.run_uid not in self.world.copies, 16, f"the restored {pod.run} started {pod.path}")
        if pod.run not in self._raced:
            twins = (each for each in self.pods() if each.started and (each.run, each.path) == (pod.run, pod.path))
            number = 16 if self.world.restored else 9
            self.check(all(each.run_uid == pod.run_uid for each in twins), number, f"{pod.run} ran a second time")
        if pod.run_uid not in self._present():
            self._check_slots("p", starting=pod)
        if self.scenario.slots and "pool" in pod.launch.task and pod.name not in self._in_overlap:
            # With its pod torn away and its run deleted, nothing in the cluster tells of a process.
            runs = {run["metadata"]["uid"] for run in self.server.all("pipelineruns")}
            known = (other for other in self.pods() if not other.torn or other.run_uid in runs)
            running = (other for other in known if other.running and "pool" in other.launch.task)
            rivals = [other for other in running if other.name not in self._in_overlap]
            self.check(not rivals, 12, "two tasks ran in a pool of one")

    def work_starts(self, launch):
        first = self.server.get("pipelineruns", "r0")
        has_a_past = first and first["status"].get("revision") and launch.name not in self._with_no_past
        if launch.run["metadata"]["name"] == "r1" and has_a_past:
            for path in (prefix + task["name"] for prefix, _, task in launch.levels if task.get("dependsOnPast")):
                has_passed = path not in entries(first) or ("r0", path) in self._passed
                self.check(has_passed, 23, f"{path} of r1 started before it had passed in r0")

    def changed(self, plural, old, new):
        if plural == "pipelineruns" and new is None:
            self._deleted_at[old["metadata"]["name"]] = true_time()
        elif plural == "pipelineruns" and old is None and not self.world.restoring:
            trigger = new["metadata"].get("labels", {}).get(names.TRIGGER)
            if trigger in ("schedule", "backfill"):
                self._was_made(new["metadata"]["name"], new["spec"]["logicalDate"], 9 if trigger == "schedule" else 21)

    def _was_made(self, name, date, number):
        # A second controller's create can be on its way while the first one's run is deleted.
        just_deleted = name in self._deleted_at and true_time() - self._deleted_at[name] < _SLOWEST_PASS
        if just_deleted and self.world.overlaps:
            self._raced.add(name)
        else:
            self._made[date] += 1
        self.check(self._made[date] == 1, 16 if self.world.restored else number, f"{date} got a second run")

    def status_changed(self, old, run):
        status, name, after = run["status"], run["metadata"]["name"], entries(run)
        if self.world.overlaps:
            self._in_overlap |= {each.get("pod") for each in after.values()} - {
                each.get("pod") for each in entries(old).values()
            }
        earlier = (self.server.get("pipelineruns", "r0") or {}).get("status", {})
        if name == "r1" and "finishedAt" in earlier and "revision" not in earlier:
            self._with_no_past |= {each.get("pod") or each.get("child") for each in after.values()}
        self._passed |= {(name, path) for path, entry in after.items() if self.scenario.passes(path, entry)}
        if status.get("phase") == "Running" != old["status"].get("phase"):
            (self._in_overlap.add if self.world.overlaps else self._in_overlap.discard)(name)
            self._started[run["metadata"]["uid"]] = run
            self._check_slots(run["spec"]["pipeline"])
        ends = "finishedAt" in status and "finishedAt" not in old["status"] and name not in self._raced
        if ends and {"standsUntil", "startedAt"} <= set(status) and names.PARENT not in run["metadata"]["annotations"]:
            state = self.server.get("pipelinestates", "p") or {"spec": {}}
            spans = (s for s in state["spec"].get("outcomes", ()) if s["start"] <= status["logicalDate"] < s["end"])
            is_recorded = any(span["phase"] != "Unfinished" for span in spans)
            self.check(is_recorded or "deletionTimestamp" in run["metadata"], 9, f"{name} ended unrecorded")

    def _present(self):
        """With nothing to tear down, a run that is deleted in the foreground is as good as gone."""
        runs = self.server.all("pipelineruns")
        return {run["metadata"]["uid"]: run for run in runs if run["metadata"].get("finalizers") != [FOREGROUND]}

    def _is_in_sight(self, pod):
        """Once its run is deleted, only the pod tells of a process."""
        return not (pod.torn or pod.forced or pod.is_unanswered or pod.node in self.world.nodes.silent)

    def _check_slots(self, pipeline, starting=None):
        present = self._present()
        working = (pod for pod in self.pods() if (pod.running or pod is starting) and not pod.is_callback)
        deleted = {pod.run_uid for pod in working if self._is_in_sight(pod)} - present.keys()
        dates = [
            run["status"]["logicalDate"]
            for run in (*present.values(), *(run for uid, run in self._started.items() if uid in deleted))
            if run["status"].get("phase") == "Running"
            and run["spec"]["pipeline"] == pipeline == "p"
            and run["metadata"]["name"] not in self._in_overlap
        ]
        within = len(dates) <= self.scenario.spec.get("maxActiveRuns", 16) and len(set(dates)) == len(dates)
        self.check(within, 10, f"these dates ran at once: {dates}")

    def outstanding(self):
        for run in self.server.all("pipelineruns"):
            status = run["status"]
            held = status.get("reason") in ("Restored", "PipelineNotFound")
            if not (held or "finishedAt" in status) or any(each["phase"] in OPEN for each in entries(run).values()):
                yield f"invariant 3: {run['metadata']['name']} is stuck: {status.get('reason')}"
        if len(self._made) < self.scenario.dates:
            yield "invariant 9: a date never got its run"

    def at_the_end(self):
        kept = {run["metadata"]["name"] for run in self.server.all("pipelineruns")}
        self.check(self.world.users.runs <= kept, 11, "a user's run is gone")
