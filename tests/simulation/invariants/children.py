"""Checks that a child run does not outlive the task that waits for it."""

from datetime import timedelta

from dagwright.api import names
from tests.simulation.api_server import true_time
from tests.simulation.invariants.check import Check
from tests.simulation.record import entries

# This covers the faults, and the two minutes in which a deletion that the watch has missed is found.
_TIME_TO_NOTICE = timedelta(minutes=5)


def _awaited(run):
    return {each["child"] for each in entries(run).values() if "child" in each and "finishedAt" not in each}


class Children(Check):
    def __init__(self, world):
        super().__init__(world)
        self._orphaned_at = {}

    def changed(self, plural, old, new):
        if plural == "pipelineruns" and new is None:
            self._orphaned_at |= dict.fromkeys(_awaited(old), true_time())

    def status_changed(self, old, run):
        before, after = _awaited(old), _awaited(run)
        self._orphaned_at = {child: at for child, at in self._orphaned_at.items() if child not in after}
        self._orphaned_at |= dict.fromkeys(before - after, true_time())
        # A run that has lost its definition ends at once, and its children are stopped afterwards.
        if run["status"].get("reason") != "RevisionLost":
            for pod in (each for each in self.pods() if each.running and each.run in before - after):
                is_lost = self.record.runs[pod.run_uid]["status"].get("reason") == "RevisionLost"
                self.check(is_lost, 19, f"the wait for {pod.run} ended while {pod.name} ran")

    def process_ends(self, pod):
        if names.PARENT in pod.launch.run["metadata"]["annotations"] and not pod.disturbed:
            since = self._orphaned_at.get(pod.run, true_time())
            self.check(true_time() < since + _TIME_TO_NOTICE, 19, f"{pod.name} ran on with nothing waiting for it")
