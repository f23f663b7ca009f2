"""One history: a scenario, the faults that strike it in its first minute, and then time to settle."""

import asyncio
import contextlib
import json
import logging
import random
from unittest import mock

from dagwright.api import limits, names
from dagwright.kube.client import ApiError
from tests.simulation.api_server import ApiServer
from tests.simulation.data_flows import DATA_FLOWS
from tests.simulation.directed import DIRECTED
from tests.simulation.garbage_collector import GarbageCollector
from tests.simulation.invariants import Invariants
from tests.simulation.loop import VirtualLoop
from tests.simulation.nodes import Nodes
from tests.simulation.record import Record
from tests.simulation.replica import Replica
from tests.simulation.scenarios import Scenario
from tests.simulation.users import Users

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
_BLOWS = (*_DISRUPTIONS, "node loss", "clock jump", "second replica", "restore", "forged report", *["refusals"] * 3)
_BLOWS_TO_A_LEADER = ("freeze", "failed renewals", "handover")
_REFUSALS = (
    (403, "it is forbidden: exceeded quota: few, requested: 1, used: 1, limited: 1"),
    (403, "it is forbidden: an admission policy denied the request"),
    (422, "it is invalid: an admission policy denied the request"),
)


class World(logging.Handler):
    def __init__(self, seed, crash_point, kind):
        super().__init__(logging.ERROR)
        self.dice = dice = random.Random(seed)
        self.weather = {each for each in _WEATHER if dice.random() < 0.3}
        self.crash_points, self._crash_point = 0, crash_point
        self.has_lease, self.role_binding = dice.random() < 0.3, dice.choice([None, "rights"])
        self._directed = DIRECTED.get(kind)
        if self._directed:
            kind, self.weather, _, _, self.has_lease = self._directed
        self.clock_error, self.restored, self.restoring = 0, False, False
        # These are the UIDs of what was lost before a restore, and of the copies that can be known as such.
        self.lost_runs, self.copies = set(), set()
        # The caller is the replica whose call the API server is carrying out.
        self.broken, self.replicas, self.caller = [], [], None
        self._loop, self._blows, self._refusing = asyncio.get_running_loop(), [], {}
        self.scenario = DATA_FLOWS[kind](self) if kind in DATA_FLOWS else Scenario(dice, kind)
        self.server = ApiServer()
        self.record, self.users = Record(self.server), Users(self)
        self.invariants = Invariants(self, self.scenario.checks)
        self.nodes = Nodes(self)
        GarbageCollector(self)

    def emit(self, record):
        if not record.getMessage().startswith("leadership was lost"):
            self.broken.append(self.format(record))

    @property
    def overlaps(self):
        """Tells whether two controllers are at work with no Lease."""
        return not self.has_lease and sum(replica.is_working for replica in self.replicas) > 1

    def admit(self, plural, body):
        """Admission comes before the name is checked, so it also refuses what exists."""
        code, message, until = self._refusing.get(plural, (0, "", 0))
        if self._loop.time() < until:
            # A pod waits for quota, and any other refusal fails the attempt.
            if "quota" not in message or names.PARENT in body["metadata"].get("annotations", {}):
                self.record.note_refusal(plural, body)
            if "output.json" in body.get("data", {}):
                self.nodes.note_refused_output(body["data"]["output.json"])
            raise ApiError(code, message)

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

    @property
    def is_stormy(self):
        return self._loop.time() < _STORM

    def strikes(self, fault, chance):
        return fault in self.weather and self.is_stormy and self.dice.random() < chance

    def is_crash_point(self):
        """Asked before and after each write."""
        self.crash_points += 1
        return self.crash_points == self._crash_point or self.strikes("crashes", 0.03)

    def post_report(self, target, pod, token, report):
        async def read():
            return json.dumps(report).encode()

        for replica in self.replicas:
            if target.startswith(str(replica.reports.address)) and not self.strikes("lost reports", 0.5):
                self.spawn(replica.reports.receive(("ns", pod), token, read))

    async def ask_for_job(self, target, pod, token):
        """Returns the status and the body of the reply. The status is 0 if none came."""
        replica = next((each for each in self.replicas if target.startswith(str(each.reports.address))), None)
        if replica is None or not replica.awake.is_set() or self.strikes("lost reports", 0.2):
            await asyncio.sleep(self.dice.choice([0, 1, 10]))
            return 0, None
        asked = self.spawn(replica.handovers.ask(("ns", pod), token))
        await asyncio.wait([asked, replica.task], timeout=10, return_when=asyncio.FIRST_COMPLETED)
        return asked.result() if asked.done() and not self.strikes("lost replies", 0.3) else (0, None)

    async def _keep_a_replica(self, name):
        while True:
            self.replicas.append(replica := Replica(self, name))
            try:
                await asyncio.wait([replica.task])
            finally:
                replica.task.cancel()
                self.replicas.remove(replica)
            await asyncio.sleep(self.dice.choice([0.1, 2, 15]))

    def _forge_report(self):
        for pod in self.nodes.pods.values():
            report = {"code": 0, "message": '{"complete":true}\n', "frame": "", "started": 0, "finished": 0}
            for replica in self.replicas if pod.running else ():
                self.post_report(str(replica.reports.address), pod.name, "token of another pod", report)
            for replica in self.replicas if pod.is_waiting else ():
                self.spawn(self._ask_as_another(replica, pod))

    async def _ask_as_another(self, replica, pod):
        if (await self.ask_for_job(str(replica.reports.address), pod.name, "token of another pod"))[1]:
            self.broken.append(f"invariant 28: the job of {pod.name} went to another pod")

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
            await self._keep_another_replica(f"extra-{len(self._blows)}", 20)
        elif blow == "refusals":
            plural = self.dice.choice(["pods", "pods", "configmaps", "configmaps", "pipelineruns", "pipelinestates"])
            plural = self.dice.choice([plural, "datasetstates"]) if self.scenario.checks else plural
            self._refusing[plural] = *self.dice.choice(_REFUSALS), self._loop.time() + self.dice.choice([1, 5, 30])
        elif blow in _BLOWS_TO_A_LEADER:
            for replica in [each for each in self.replicas if each.is_working]:
                await self._strike_leader(replica, blow)
        elif blow == "forged report":
            self._forge_report()
        elif blow == "restore" and not self.restored:
            await self.users.restore()

    async def _keep_another_replica(self, name, seconds):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._keep_a_replica(name), seconds)

    async def _strike_leader(self, replica, blow):
        seconds = self.dice.choice([4, 12, 18, 30])
        if blow == "freeze":
            replica.awake.clear()
            await asyncio.sleep(seconds)
            replica.awake.set()
        elif blow == "failed renewals":
            replica.is_cut_off = True
            await asyncio.sleep(seconds)
            replica.is_cut_off = False
        else:
            replica.stop()

    async def _after_a_while(self, do, what):
        await asyncio.sleep(self.dice.choice([0.1, 1, 4, 15]) * self.dice.uniform(0.2, 2))
        await do(what)

    async def unfold(self):
        dice = self.dice
        if self.role_binding:
            self.server.create("rolebindings", {"metadata": {"name": self.role_binding}})
        self.spawn(self._keep_a_replica("first"))
        if self.has_lease:
            self.spawn(self._keep_another_replica("standby", _STORM))
        for body in self.scenario.objects:
            self.users.apply(body)
            await asyncio.sleep(dice.choice([0, 0, 0.03]))
        blows = dice.choices(_BLOWS, k=dice.randrange(4)) + dice.choices(_BLOWS_TO_A_LEADER, k=self.has_lease)
        actions = dice.choices(self.scenario.actions, k=dice.choice(self.scenario.action_counts))
        blows = [blow for blow in blows if self.scenario.is_struck_by(blow)]
        if self._directed:
            blows, actions = self._directed.blows, self._directed.actions
        events = [(self._strike, blow) for blow in blows] + [
            (self.scenario.own_actions.get(action, self.users.act), action) for action in actions
        ]
        await asyncio.gather(*(self._after_a_while(*event) for event in events))
        await asyncio.sleep(_STORM)
        if not (left := await self.settled() or await self.scenario.afterwards()):
            self.invariants.tell("at_the_end")
        return self.broken + left

    async def settled(self):
        """Waits until nothing is outstanding, and returns what still is if that takes too long."""
        deadline = self._loop.time() + _PATIENCE
        while (left := self.invariants.outstanding()) and self._loop.time() < deadline:
            self.users.answer_waits()
            self.scenario.mend()
            await asyncio.sleep(20)
        return left


def play(seed, crash_point=0, kind=None, trace=None):
    """What went wrong, and at how many points the controller could have crashed."""

    async def main():
        world = World(seed, crash_point, kind)
        world.server.watchers[:0] = [trace] if trace else []
        logging.getLogger("dagwright").handlers = [world]
        unfolding = world.spawn(world.unfold())
        await asyncio.wait([unfolding])
        return world.broken if unfolding.exception() else list(unfolding.result()), world.crash_points

    # Every third history packs its status, as a large run would.
    packing = mock.patch.object(limits, "UNPACKED_TASKS", limits.UNPACKED_TASKS * bool(seed % 3))
    with packing, asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())
