"""A diamond of pipelines: `source` feeds `left` and `right`, and both feed `join`. Their schedules all differ."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.simulation.data_flows.cells import Cells, Plan, cells
from tests.simulation.invariants.attempts import Attempts
from tests.simulation.scenarios import Story
from tests.support import bash, manifest

# Each is a zone and a day on which its clocks changed. Santiago's skip midnight, and Lord Howe's move half an hour.
_CHANGES = (
    ("Europe/London", "2024-03-31"),
    ("Europe/Berlin", "2024-10-27"),
    ("America/New_York", "2024-03-10"),
    ("America/New_York", "2024-11-03"),
    ("America/Santiago", "2024-09-08"),
    ("America/Havana", "2024-11-03"),
    ("Australia/Lord_Howe", "2024-10-06"),
    ("Asia/Kathmandu", "2024-02-29"),
)
_OFTEN = ("0 * * * *", "0 */3 * * *", "0 */6 * * *", "30 2,14 * * *", ["0 5 * * *", "15 17 * * *"], "7h")
_DAILY = ("@daily", "0 6 * * *", "30 2 * * *", "30 1 * * *", "0 6,18 * * *", "0 9 * * 1-5", "36h")
# The model knows what an offset means only for ticks that no clock change moves.
_WITH_OFFSETS = ("0 * * * *", "0 6 * * *", "0 6,18 * * *", "7h", "36h")
_NEEDS = {"source": (), "second": (), "left": ("source",), "right": ("source",), "join": ("left", "right")}


class Diamond(Story):
    """A long one has days of runs around a clock change and no faults. A short one has few runs and all faults."""

    checks = Attempts, Cells

    def __init__(self, world, is_long):
        self._world, self._is_long, self._dice = world, is_long, world.dice
        dice, self._fails, self._made = world.dice, world.dice.choice([0, 0.15, 0.3]), 0
        world.weather = set() if is_long else world.weather
        self._zone, day = dice.choice(_CHANGES)
        self._day = datetime.fromisoformat(day).replace(tzinfo=UTC)
        names = [name for name in _NEEDS if name != "second" or dice.random() < 0.25]
        self.plans = {name: self._plan(name) for name in names}
        self.objects = [manifest("Pipeline", name, **plan.spec) for name, plan in self.plans.items()]
        # Each producer comes before what needs it, or its first runs could find a dataset with fewer producers.
        self.objects += [manifest("Dataset", "source")] * (dice.random() < 0.5)
        self.actions = ["clear", "clear", "cancel", "delete", "run", "run", "run", "backfill", "apply again"]
        self.action_counts = [0, 3, 8] if is_long else [0, 1, 3]

    def _plan(self, name):
        dice, days = self._dice, 2 if self._is_long else 0.5
        ticks = dice.choice(_DAILY if not self._is_long or (_NEEDS[name] and dice.random() < 0.8) else _OFTEN)
        start, end = (self._day + timedelta(days=sign * days, hours=dice.randrange(-6, 7)) for sign in (-1, 1))
        schedule = {
            "every" if ticks[-1] == "h" else "cron": ticks,
            "timeZone": dice.choice([self._zone, self._zone, "UTC", "Asia/Kolkata"]),
            "mode": dice.choice(["Interval", "Interval", "Tick"]),
            "startDate": start.isoformat(),
            "endDate": (end + timedelta(days=0.5 * (not _NEEDS[name]))).isoformat(),
            "catchup": True,
        }
        schedule |= {"except": {"dates": [f"{self._day:%Y-%m-%d}"]}} if dice.random() < 0.1 else {}
        offsets = ["+0h", "-6h", "-24h", "+1h"] if ticks in _WITH_OFFSETS else ["+0h"]
        spec = {
            "schedule": schedule,
            "maxActiveRuns": dice.choice([1, 4, 16]),
            "history": dict.fromkeys(("succeeded", "failed"), dice.choice([0, 2, 100])),
            "tasks": [
                bash("write", produces=[name.replace("second", "source")], retries=dice.choice([0, 1]), retryDelay="0s")
            ],
        }
        if needs := [{"dataset": each, "offset": dice.choice(offsets)} for each in _NEEDS[name]]:
            spec |= {"needs": needs, "whenStale": "Rerun"}
        return plan if (plan := Plan(spec)).times else self._plan(name)

    def is_struck_by(self, blow):
        return not self._is_long and blow != "restore"

    def work_of(self, pod, dice):
        fails = self._world.is_stormy and dice.random() < self._fails
        return dice.choices([0.05, 2, 12], [60, 30, 10])[0], not fails, None

    @property
    def own_actions(self):
        return dict.fromkeys(self.actions, self._act)

    def _run(self, name, date):
        self._made += 1
        self._world.users.apply(manifest("PipelineRun", f"r{self._made}", pipeline=name, logicalDate=date.isoformat()))

    def _backfill(self, name, dates, rerun):
        self._made += 1
        bounds = {"from": min(dates).isoformat(), "to": max(dates).isoformat()}
        self._world.users.apply(manifest("Backfill", f"b{self._made}", pipeline=name, rerun=rerun, **bounds))

    async def _act(self, action):
        dice, server = self._dice, self._world.server
        name, runs = dice.choice(list(self.plans)), server.all("pipelineruns")
        dates = list(self.plans[name].times)
        if action == "run":
            self._run(name, dice.choice(dates))
        elif action == "backfill":
            self._backfill(name, dates[dice.randrange(len(dates)) :][:3], "All")
        elif action == "apply again":
            server.delete("pipelines", name)
            self._world.users.apply(manifest("Pipeline", name, **self.plans[name].spec))
        elif action == "delete" and (runs := [run for run in runs if "outbox" not in run["status"]]):
            server.delete("pipelineruns", dice.choice(runs)["metadata"]["name"])
        elif action != "delete" and runs:
            self._world.users.ask(dice.choice(runs), {"action": action.title()})

    def mend(self):
        # With a clock that stays ahead, no pod would start in time.
        self._world.clock_error = 0
        server, runs = self._world.server, self._world.record.runs
        for (name, date), uid in list(self.model.latest.items()):
            status = runs[uid]["status"]
            is_over = "finishedAt" in status or not server.get("pipelineruns", runs[uid]["metadata"]["name"])
            if is_over and status.get("phase") != "Succeeded":
                self._run(name, date)

    def _to_rerun(self, rewritten):
        """Returns the runs that are made from these cells, and those that each of them must wait for."""
        found = {}
        for name, plan in self.plans.items():
            for date in (date for date in plan.times if (name, date) in self.model.seen):
                if causes := [rewritten[each] for each in plan.needed(date) if each in rewritten]:
                    found[name, date] = set(causes) - {None}
                    rewritten |= {(plan.dataset, cell): (name, date) for cell in cells(*plan.times[date])}
        return found

    async def _correct(self):
        """Writes some intervals of the source again. Each that is made from them must then run once, in order."""
        world, model, plan = self._world, self.model, self.plans["source"]
        dates = list(plan.times)[self._dice.randrange(len(plan.times)) :][: self._dice.choice([1, 1, 30])]
        start, end, logged = plan.times[dates[0]][0], plan.times[dates[-1]][1], len(model.log)
        causes = {("source", cell): ("source", date) for date in dates for cell in cells(*plan.times[date])}
        if "second" not in self.plans and self._dice.random() < 0.3:
            model.rewritten("source", cells(start, end))
            update = {f"fix-{logged}": {"from": start.isoformat(), "to": end.isoformat()}}
            world.server.patch("datasets", "source", {"spec": {"updates": update}})
            expected = self._to_rerun(dict.fromkeys(causes))
        else:
            self._backfill("source", dates, "All") if dates[1:] else self._run("source", dates[0])
            expected = {("source", date): set() for date in dates} | self._to_rerun(causes)
        await asyncio.sleep(30)
        left = await world.settled()
        await asyncio.sleep(120)
        made = Counter(tuple(run) for event, *run in model.log[logged:] if event == "made")
        extra, missing = list(made - Counter(list(expected))), list(expected.keys() - made.keys())
        model.check(not (extra or missing), 25, f"a correction also ran {extra}, and did not run {missing}")
        ended = set()
        for event, *run in model.log[logged:]:
            ended |= {tuple(run)} if event == "ended" else set()
            is_early = event == "started" and not expected.get(tuple(run), set()) <= ended
            model.check(not is_early, 25, f"{run} ran again before what it is made from")
        return left

    async def _restore(self):
        """Brings a backup back in any order. Runs that were waiting come back held, and so are left out."""
        world, logged = self._world, len(self.model.log)
        backup = [body for body in await world.users.lose_everything() if body["kind"] != "PipelineRun"]
        self.model.latest.clear()
        self._dice.shuffle(backup)
        for body in backup:
            world.users.bring_back(body)
            await asyncio.sleep(self._dice.choice([0, 1, 5]))
        await asyncio.sleep(120)
        self.model.check(not self.model.log[logged:], 16, f"a restore led to {self.model.log[logged:]}")

    async def afterwards(self):
        self.mend()
        await asyncio.sleep(120)
        if left := await self._world.settled() or await self._correct():
            return left
        await self._restore()
        return await self._correct()
