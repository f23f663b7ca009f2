"""One history: a scenario, the faults that strike it in its first minute, and then time to settle."""

import asyncio
import contextlib
import json
import logging
import random
from collections import Counter
from unittest import mock

from dagwright.api import limits, names
from dagwright.kube.client import ApiError
from tests.simulation.api_server import ApiServer
from tests.simulation.invariants import Invariants
from tests.simulation.loop import VirtualLoop
from tests.simulation.nodes import Nodes
from tests.simulation.replica import Replica
from tests.simulation.scenarios import Scenario
from tests.support import env

_STORM = 60
_PATIENCE = 7200
# Each of these is on or off for a whole history.
_WEATHER = (
    "errors",
    "slow calls",
    "lost replies",
    "conflicts",
    "late creates",
    "stale events",
    "dropped events",
    "rejection",
    "crashes",
    "lost reports",
)
_DISRUPTIONS = ("eviction", "deletion", "forced deletion", "kubelet eviction", "torn finalizer")
_BLOWS = (*_DISRUPTIONS, "node loss", "clock jump", "second replica", "restore", "forged report")
_PLURALS = ("backfills", "pipelineruns", "pipelines", "pipelinestates", "pools")


class World(logging.Handler):
    def __init__(self, seed, crash_point):
        super().__init__(logging.ERROR)
        self.dice = dice = random.Random(seed)
        self.weather = {each for each in _WEATHER if dice.random() < 0.3}
        self.crash_points, self._crash_point = 0, crash_point
        self.clock_error, self.clears, self.users_runs = 0, Counter(), set()
        self.overlapped = self.restored = self.restoring = self._applied_again = False
        self._loop, self._replicas, self._blows = asyncio.get_running_loop(), [], []
        self.scenario, self.server = Scenario(dice), ApiServer()
        self.invariants = Invariants(self)
        self.nodes = Nodes(self)

    def emit(self, record):
        self.invariants.broken.append(self.format(record))

    def spawn(self, work):
        def check(task):
            if not task.cancelled() and task.exception():
                logging.getLogger("dagwright").error("the model failed", exc_info=task.exception())

        (task := self._loop.create_task(work)).add_done_callback(check)
        return task

    def later(self, seconds, write, *args):
        def attempt():
            with contextlib.suppress(ApiError):
                write(*args)

        self._loop.call_later(seconds, attempt)

    def strikes(self, fault, chance):
        return fault in self.weather and self._loop.time() < _STORM and self.dice.random() < chance

    def is_crash_point(self):
        """Asked before and after each write."""
        self.crash_points += 1
        return self.crash_points == self._crash_point or self.strikes("crashes", 0.03)

    def post_report(self, target, pod, token, report):
        async def read():
            return json.dumps(report).encode()

        for replica in self._replicas:
            if target.startswith(str(replica.reports.address)) and not self.strikes("lost reports", 0.5):
                self.spawn(replica.reports.receive(("ns", pod), token, read))

    async def _keep_a_replica(self):
        while True:
            self._replicas.append(replica := Replica(self))
            try:
                await asyncio.wait([replica.task])
            finally:
                replica.task.cancel()
                self._replicas.remove(replica)
            await asyncio.sleep(self.dice.choice([0.1, 2, 15]))

    def _apply(self, body):
        plural, name = body["kind"].lower() + "s", body["metadata"]["name"]
        if self.server.get(plural, name):
            self.server.replace(plural, name, body, "spec")
        else:
            self.server.create(plural, body)

    async def _act(self, action):
        server, runs = self.server, self.server.all("pipelineruns")
        if action == "edit" and server.get("pipelines", "p"):
            tasks = [task | {"env": env(EDITION="second") + task["env"][1:]} for task in self.scenario.spec["tasks"]]
            server.patch("pipelines", "p", {"spec": {"tasks": tasks}})
        elif action in ("delete pipeline", "apply again") and server.get("pipelines", "p"):
            server.delete("pipelines", "p")
            if action == "apply again":
                self._apply(self.scenario.pipeline)
                self._applied_again = True
        elif action == "delete run" and (runs := [run for run in runs if self._may_delete(run)]):
            server.delete("pipelineruns", name := self.dice.choice(runs)["metadata"]["name"])
            self.users_runs.discard(name)
        elif action in ("cancel", "clear") and runs and not self.restored:
            name, requests = (run := self.dice.choice(runs))["metadata"]["name"], run["spec"].get("requests", [])
            self.clears[name] += action == "clear"
            request = {"id": str(len(requests)), "action": action.title()}
            server.patch("pipelineruns", name, {"spec": {"requests": [*requests, request]}})

    def _may_delete(self, run):
        """A scheduled run that is deleted before the position has passed it is made again, by design."""
        position = (self.server.get("pipelinestates", "p") or {"spec": {}})["spec"].get("position", {})
        return not self.scenario.dates or position.get("lastTick", "")[:19] >= run["spec"]["logicalDate"][:19]

    async def _restore(self):
        backup = [body for plural in _PLURALS for body in self.server.all(plural)]
        self.restored = True
        for body in backup:
            self.server.delete(body["kind"].lower() + "s", body["metadata"]["name"])
        await asyncio.sleep(15)
        # A schedule first is the worst order. But one that was applied again and not yet stamped must come last.
        stamped = any(names.OWN_UID in b["metadata"].get("annotations", {}) for b in backup if b["kind"] == "Pipeline")
        first = stamped or (self.scenario.dates > 0 and not self._applied_again)
        backup.sort(key=lambda body: (body["kind"] == "Pipeline") != first)
        for body in backup:
            metadata = {
                key: value for key, value in body["metadata"].items() if key in ("name", "labels", "annotations")
            }
            self.restoring = True
            self._apply({key: body[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": metadata})
            self.restoring = False
            await asyncio.sleep(self.dice.choice([0, 1]))
        # The backup is from before the schedule had a position, and the Pipeline says what to do about that.
        if self.server.get("pipelines", "p") and not any("position" in body["spec"] for body in backup):
            self.server.patch("pipelines", "p", {"metadata": {"annotations": {names.OWN_UID: None}}})

    def _forge_report(self):
        for pod in self.nodes.pods.values():
            report = {"code": 0, "message": '{"complete":true}\n', "frame": "", "started": 0, "finished": 0}
            for replica in self._replicas if pod.running else ():
                self.post_report(str(replica.reports.address), pod.name, "token of another pod", report)

    async def _strike(self, blow):
        self._blows.append(blow)
        # A torn finalizer is waited out by the clock, so the two together are beyond any controller.
        if {"torn finalizer", "clock jump"} <= set(self._blows):
            return
        if blow in _DISRUPTIONS:
            self.nodes.disrupt(blow)
        elif blow == "node loss":
            await self.nodes.lose_node()
        elif blow == "clock jump":
            self.clock_error += self.dice.choice([-1200, -30, 30, 1200])
        elif blow == "second replica":
            self.overlapped = True
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._keep_a_replica(), 20)
        elif blow == "forged report":
            self._forge_report()
        elif blow == "restore" and not self.restored:
            await self._restore()

    async def _after_a_while(self, do, what):
        await asyncio.sleep(self.dice.choice([0.1, 1, 4, 15]) * self.dice.uniform(0.2, 2))
        await do(what)

    async def unfold(self):
        dice = self.dice
        self.spawn(self._keep_a_replica())
        for body in self.scenario.objects:
            self._apply(body)
            await asyncio.sleep(dice.choice([0, 0, 0.03]))
        self.users_runs = {run["metadata"]["name"] for run in self.server.all("pipelineruns")}
        events = [(self._strike, dice.choice(_BLOWS)) for _ in range(dice.randrange(4))]
        events += [(self._act, dice.choice(self.scenario.actions)) for _ in range(dice.choice([0, 0, 1, 2]))]
        await asyncio.gather(*(self._after_a_while(*event) for event in events))
        await asyncio.sleep(_STORM)
        while (left := list(self.invariants.outstanding())) and self._loop.time() < _PATIENCE:  # noqa: ASYNC110
            await asyncio.sleep(20)
        self.invariants.at_the_end()
        return self.invariants.broken + left


def play(seed, crash_point=0, trace=None):
    """What went wrong, and at how many points the controller could have crashed."""

    async def main():
        world = World(seed, crash_point)
        world.server.watchers[:0] = [trace] if trace else []
        logging.getLogger("dagwright").handlers = [world]
        unfolding = world.spawn(world.unfold())
        await asyncio.wait([unfolding])
        return world.invariants.broken if unfolding.exception() else list(unfolding.result()), world.crash_points

    # Every third history packs its status, as a large run would.
    packing = mock.patch.object(limits, "UNPACKED_TASKS", limits.UNPACKED_TASKS * bool(seed % 3))
    with packing, asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())
