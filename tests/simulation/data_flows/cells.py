"""A brute-force model of datasets: one entry for each quarter of an hour, judged from what tasks have done."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from dagwright.api.dataset import spec_of_dataset_state
from dagwright.api.schedule import Schedule
from dagwright.engine.datasets.coverage import written_time
from dagwright.engine.schedule.timetable import timetable_of
from tests.simulation.invariants.check import Check
from tests.simulation.record import entries

_CELL = 900


def cells(start, end):
    return range(int(start.timestamp()) // _CELL, int(end.timestamp()) // _CELL)


class Plan:
    """The intervals of one pipeline. Its ticks come from the timetable, which other tests compare with Airflow's."""

    def __init__(self, spec):
        self.spec, self.dataset = spec, spec["tasks"][0]["produces"][0]
        timetable = timetable_of(Schedule.model_validate(spec["schedule"]))
        ticks = list(timetable.logical_dates(timetable.start - timedelta(days=9), timetable.end + timedelta(days=9)))
        is_tick = spec["schedule"]["mode"] == "Tick"
        # This has the time that each logical date stands for.
        self.times = {
            tick: (ticks[place - 1], tick) if is_tick else (tick, ticks[place + 1])
            for place, tick in enumerate(ticks)
            if timetable.start <= tick <= timetable.end
        }
        self.owed = {cell for time in self.times.values() for cell in cells(*time)}

    def _moved(self, tick, hours):
        schedule = self.spec["schedule"]
        if not hours or "every" in schedule or schedule["cron"] == "0 * * * *":
            return tick + timedelta(hours=hours)
        wall = tick.astimezone(ZoneInfo(schedule["timeZone"])) + timedelta(hours=hours)
        return max(wall.replace(fold=fold).astimezone(UTC) for fold in (0, 1))

    def needed(self, date):
        """Yields each dataset and cell that the run of this date needs."""
        for need in self.spec.get("needs", ()):
            ends = (self._moved(tick, int(need["offset"][:-1])) for tick in self.times[date])
            yield from ((need["dataset"], cell) for cell in cells(*ends))


def date_of(run):
    return datetime.fromisoformat(run["spec"]["logicalDate"]).astimezone(UTC)


class Cells(Check):
    def __init__(self, world):
        super().__init__(world)
        self.plans, self._stamps = self.scenario.plans, count(1)
        self.scenario.model = self
        # These are by pipeline: the cells that it has written, and since when it has had others unfinished.
        self._written, self._open = defaultdict(set), defaultdict(dict)
        # Each writing gives its cells a new stamp. This has them by dataset and cell.
        self._stamp = {}
        # These are by pipeline and date: the run that was made last, and the stamps that the last to start has seen.
        self.latest, self.seen = {}, {}
        # This has each run's start and end, in order.
        self.log = []

    def _producers(self, dataset):
        return {name: plan for name, plan in self.plans.items() if plan.dataset == dataset}

    def is_covered(self, dataset, cell, grace=0):
        """Within the grace, a rewrite may have begun while the controller's write of a start was on its way."""
        now, producers = asyncio.get_running_loop().time(), self._producers(dataset)
        for name, plan in producers.items():
            is_open = cell in self._open[name] and self._open[name][cell] <= now - grace
            if is_open or (cell in plan.owed and cell not in self._written[name]):
                return False
        first = min(min(plan.owed) for plan in producers.values())
        return cell < first or any(cell in self._written[name] for name in producers)

    def is_ready(self, name, date):
        return all(self.is_covered(*each) for each in self.plans[name].needed(date))

    def stamps(self, name, date):
        return [self._stamp.get(each) for each in self.plans[name].needed(date)]

    def rewritten(self, dataset, some):
        self._stamp |= dict.fromkeys(((dataset, cell) for cell in some), next(self._stamps))

    def changed(self, plural, old, new):
        if plural == "pipelineruns" and new and not old and not self.world.restoring:
            self.latest[new["spec"]["pipeline"], date_of(new)] = new["metadata"]["uid"]
            self.log.append(("made", new["spec"]["pipeline"], date_of(new)))

    def status_changed(self, old, run):
        name, date, plan = run["spec"]["pipeline"], date_of(run), self.plans[run["spec"]["pipeline"]]
        if run["status"].get("phase") == "Running" != old["status"].get("phase"):
            grace = 90 if self.world.weather or self.scenario.is_struck_by("any") else 0.5
            lacking = [each for each in plan.needed(date) if not self.is_covered(*each, grace)]
            self.check(not lacking, 24, f"{run['metadata']['name']} started without {lacking[:1]}")
            self.seen[name, date], self.latest[name, date] = self.stamps(name, date), run["metadata"]["uid"]
            self.log.append(("started", name, date))
        before, after = (entries(each).get("write", {}) for each in (old, run))
        own = cells(*plan.times[date])
        if after.get("phase") in ("Pending", "Running") and after.get("attempt") != before.get("attempt"):
            now = asyncio.get_running_loop().time()
            self._open[name] = dict.fromkeys(own, now) | self._open[name]
            self.rewritten(plan.dataset, own)
        elif after.get("phase") == "Succeeded" != before.get("phase"):
            self._written[name] |= set(own)
            self._open[name] = {cell: since for cell, since in self._open[name].items() if cell not in own}
            self.log.append(("ended", name, date))

    def process_starts(self, pod):
        run = self.record.runs[pod.run_uid]
        if self.server.get("pipelineruns", pod.run) and not pod.is_stray and not pod.stop.is_set():
            plan = self.plans[run["spec"]["pipeline"]]
            start, end = (int(each.timestamp()) for each in plan.times[date_of(run)])
            state = self.server.get("datasetstates", plan.dataset)
            is_covered = state is None or written_time(spec_of_dataset_state(state)).within(start, end)
            self.check(not is_covered, 24, f"{pod.name} began to write what still counted as covered")

    def outstanding(self):
        for run in self.server.all("pipelineruns"):
            status = run["status"]
            is_waiting = status.get("reason") == "WaitingForDataset"
            if is_waiting and self.is_ready(run["spec"]["pipeline"], date_of(run)):
                yield f"invariant 24: {run['metadata']['name']} has its data, and is {status['message']}"
            elif not (is_waiting or "finishedAt" in status or status.get("reason") == "Restored") or "outbox" in status:
                yield f"invariant 3: {run['metadata']['name']} is stuck: {status.get('reason')}"
        for name, plan in self.plans.items():
            for date in (date for date in plan.times if self.is_ready(name, date)):
                if not all(
                    cell in self._written[name] and cell not in self._open[name] for cell in cells(*plan.times[date])
                ):
                    yield f"invariant 24: {name} has all it needs for {date}, and has not run"
                elif self.seen[name, date] != self.stamps(name, date):
                    yield f"invariant 25: {name} is stale for {date}, and has not run again"

    def at_the_end(self):
        for dataset in {plan.dataset for plan in self.plans.values()}:
            covered = written_time(spec_of_dataset_state(self.server.get("datasetstates", dataset)))
            told = {cell for start, end in covered.stretches() for cell in range(start // _CELL, end // _CELL)}
            written = set().union(*(self._written[name] for name in self._producers(dataset)))
            self.check(told == {cell for cell in written if self.is_covered(dataset, cell)}, 24, f"{dataset} is wrong")
            status = self.server.get("datasets", dataset)["status"]
            self.check("stale" not in status and "error" not in status, 25, f"{dataset} has the status {status}")
