"""Checks that exactly the callbacks that are due run. `Attempts` checks that none of them has two processes."""

from collections import Counter, defaultdict

from tests.simulation.invariants.check import Check
from tests.simulation.record import entries

_EVENTS = {"Succeeded": "success", "Failed": "failure"}


def _retries(entry):
    return sum(entry.get("spent", {}).get(key, 0) for key in ("retries", "disruptions"))


def _counted(paths):
    """Counts paths like `callbacks/failure/1/a` by their event and task."""
    return Counter((event, task) for _, event, _, task in (path.split("/") for path in set(paths)))


class Callbacks(Check):
    def __init__(self, world):
        super().__init__(world)
        # For each run's UID, this counts by event and task. The task is empty for the run itself.
        self._due = defaultdict(Counter)

    def status_changed(self, old, run):
        status, spec, due = run["status"], self.scenario.spec, self._due[run["metadata"]["uid"]]
        if run["spec"]["pipeline"] != "p" or run["metadata"]["uid"] in self.world.copies:
            return
        has_ended = "finishedAt" in status and "finishedAt" not in old["status"]
        if has_ended and (event := _EVENTS.get(status["phase"])) in spec.get("callbacks", ()):
            # A callback is part of a definition, so a run that has none cannot fire it.
            due[event, ""] += "revision" in status and status["reason"] != "RevisionLost"
        for name in (task["name"] for task in spec["tasks"] if "callbacks" in task):
            was, entry = entries(old).get(name, {}), entries(run).get(name, {})
            if _retries(entry) > _retries(was):
                due["retry", name] += 1
            if entry.get("phase") in _EVENTS.keys() - {was.get("phase")}:
                due[_EVENTS[entry["phase"]], name] += 1

    def process_starts(self, pod):
        if pod.is_callback:
            ran = _counted(
                [pod.path, *(each.path for each in self.pods(pod.run_uid) if each.is_callback and each.started)]
            )
            self.check(ran <= self._due[pod.run_uid], 20, f"{pod.path} of {pod.run} ran, and was not due")

    def at_the_end(self):
        for run in self.server.all("pipelineruns"):
            uid = run["metadata"]["uid"]
            tried = {pod.path for pod in self.pods(uid) if pod.started or pod.struck} | self.record.refused[uid]
            tried |= {path for path, entry in entries(run).items() if entry.get("reason") == "RevisionLost"}
            missing = self._due[uid] - _counted(path for path in tried if path.startswith("callbacks/"))
            self.check(not missing, 20, f"these callbacks of {run['metadata']['name']} never ran: {list(missing)}")
