"""Checks a Backfill's counts against the runs that it made. `Runs` checks that no date gets two."""

from collections import Counter

from dagwright.api import names
from tests.simulation.invariants.check import Check


class Backfills(Check):
    def _runs_of(self, backfill):
        uid, runs = backfill["metadata"]["uid"], self.record.runs.values()
        return [run for run in runs if run["metadata"].get("annotations", {}).get(names.BACKFILL_UID) == uid]

    def changed(self, plural, old, new):
        if plural == "backfills" and old and new and "finishedAt" in new["status"].keys() - old["status"].keys():
            self._check_counts(new)
        elif plural == "pipelineruns" and not old and names.BACKFILL in new["metadata"].get("labels", {}):
            status = (self.server.get("backfills", "fill") or {}).get("status", {})
            is_late = "finishedAt" in status and not (self.world.restoring or self.world.overlaps)
            self.check(not is_late, 21, f"{new['metadata']['name']} was made after its Backfill had ended")

    def _check_counts(self, backfill):
        status, runs = backfill["status"], self._runs_of(backfill)
        kept = [run for run in runs if self.server.get("pipelineruns", run["metadata"]["name"])]
        self.check(all("finishedAt" in run["status"] for run in kept), 21, "the Backfill ended before its runs")
        counts = Counter({phase: status.get(phase.lower(), 0) for phase in ("Succeeded", "Failed", "Cancelled")})
        # A run that a user deletes counts as failed, unless it was counted before.
        certain = Counter(
            run["status"].get("phase") for run in runs if run["metadata"]["name"] not in self.world.users.deleted
        )
        is_right = counts.total() == len(runs) and certain <= counts
        self.check(is_right, 21, f"the Backfill counts {dict(counts)} for {len(runs)} runs, of which {dict(certain)}")
        if not backfill["spec"].get("cancel"):
            missing = set(self.scenario.wanted) - {run["spec"]["logicalDate"][:13] for run in runs}
            self.check(not missing, 21, f"the Backfill made no run for {sorted(missing)}")
            dates = len(runs) + sum(status.get("passedOver", {}).values())
            self.check(dates == status["total"] == 3, 21, f"the Backfill dealt with {dates} of 3 dates")

    def outstanding(self):
        for backfill in self.server.all("backfills"):
            if "finishedAt" not in (status := backfill["status"]) and status.get("reason") != "Restored":
                yield f"invariant 21: the Backfill is stuck: {status.get('reason')}"
