"""Checks that each run keeps the definition that it has pinned."""

import math

from tests.simulation.invariants.check import Check


class Definitions(Check):
    def controller_calls(self, method, plural, name, body):
        if (method, plural) == ("DELETE", "configmaps") and (found := self.server.get(plural, name)):
            stale = body["preconditions"].get("resourceVersion") not in (None, found["metadata"]["resourceVersion"])
            users = [run for run in self.server.all("pipelineruns") if run["status"].get("revision") == name]
            self.check(stale or not users, 1, f"the definition {name} was deleted while in use")

    def process_starts(self, pod):
        if not pod.is_callback:
            pinned = {each["name"]: each["value"] for each in pod.launch.task.get("env", ())}.get("EDITION")
            self.check(pod.launch.values.get("EDITION") == pinned, 1, f"an edit changed the live run {pod.run}")

    def _latest(self, run):
        asked = {each["id"] for each in run["spec"].get("requests", ()) if each.get("latest")}
        return asked & run["status"].get("requests", {}).keys()

    def status_changed(self, old, run):
        status, name, revision = run["status"], run["metadata"]["name"], run["status"].get("revision")
        if "tasks" in old["status"] and revision != old["status"]["revision"]:
            self.check(self._latest(run) != self._latest(old), 1, f"{name} took another definition unasked")
        deleted_at = self.world.users.deleted_definitions.get(revision, -math.inf)
        if status.get("phase") == "Running":
            is_pinned = self.server.get("configmaps", revision) or deleted_at >= 0
            self.check(is_pinned, 1, f"{name} has no pinned definition")
        if status.get("reason") == "RevisionLost" != old["status"].get("reason"):
            # Only a controller that had not read it when someone deleted it has no way to know it.
            is_unknown = 0 <= deleted_at < self.world.caller.read_at.get(revision, math.inf)
            self.check(is_unknown, 1, f"{name} lost its definition")

    def outstanding(self):
        for run in self.server.all("pipelineruns"):
            revision = run["status"].get("revision")
            is_known = any(revision in replica.read_at for replica in self.world.replicas)
            if is_known and not self.server.get("configmaps", revision):
                yield f"invariant 1: the definition of {run['metadata']['name']} was never written again"
