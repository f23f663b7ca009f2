"""Pipelines that updates, a poll and a webhook start, and one that keeps a high-water mark."""

import asyncio
import hashlib
import json
from collections import Counter
from types import SimpleNamespace

from dagwright.api import names
from dagwright.kube.client import PIPELINES
from dagwright.operator.caches.cluster import Cluster
from dagwright.operator.settings import Settings
from dagwright.webhooks.receiver import Receiver
from tests.simulation.api_server import true_time
from tests.simulation.invariants.attempts import Attempts
from tests.simulation.invariants.check import Check
from tests.simulation.record import entries
from tests.simulation.replica import ModelClient
from tests.simulation.scenarios import Story
from tests.support import bash, env, manifest

_FORGETFUL = {"history": {"succeeded": 0, "failed": 0}}
_PARAMS = {"params": {"name": {"type": "string"}}}


class Ledger(Check):
    def __init__(self, world):
        super().__init__(world)
        self.scenario.ledger = self
        # These count the runs of each event, the updates of each dataset, and the runs that those have started.
        self._runs, self.updates, self._started = Counter(), Counter(), Counter()
        # For each pipeline, these datasets have had an update since its last run was made.
        self.owed = {"on-any": set(), "on-all": set()}
        self._marks, self._has_overlapped = [], False

    def updated(self, dataset):
        self.updates[dataset] += 1
        for owed in self.owed.values():
            owed.add(dataset)

    def forget(self, *ids):
        for name in ids:
            del self._runs[name]

    def changed(self, plural, old, new):
        self._has_overlapped |= self.world.overlaps
        if plural != "pipelineruns" or old or self.world.restoring:
            return
        if (pipeline := new["spec"]["pipeline"]) in self.owed:
            self.owed[pipeline] = set()
            self._started[pipeline] += 1
        elif names.EVENT in new["metadata"].get("annotations", {}):
            self._runs[name := new["spec"]["params"]["name"]] += 1
            # With no Lease, one controller's create can be on its way while the other's run comes and goes.
            self.check(self._runs[name] == 1 or self._has_overlapped, 26, f"{name} started a second run")

    def status_changed(self, old, run):
        before, after = (entries(each).get("work", {}) for each in (old, run))
        if after.get("phase") == "Succeeded" != before.get("phase"):
            if (pipeline := run["spec"]["pipeline"]) == "source":
                self.updated("inside")
            elif pipeline == "counter":
                self._marks.append(json.loads(after["output"]))

    def outstanding(self):
        for run in self.server.all("pipelineruns"):
            if run["spec"]["pipeline"] != "files-poll" and (
                "finishedAt" not in run["status"] or "outbox" in run["status"]
            ):
                yield f"invariant 3: {run['metadata']['name']} is stuck: {run['status'].get('reason')}"
        for name in {*self.scenario.files, *self.scenario.posted} - set(self._runs):
            yield f"invariant 26: {name} never started a run"
        if self.owed["on-any"] or len(self.owed["on-all"]) == 2:
            yield f"invariant 26: these updates never started a run: {self.owed}"
        for dataset, count in self.updates.items():
            if (counted := (self.server.get("datasetstates", dataset) or {}).get("spec", {}).get("updates")) != count:
                yield f"invariant 26: {dataset} has had {count} updates, and counts {counted}"

    def at_the_end(self):
        most = {"on-any": self.updates.total(), "on-all": min(self.updates["inside"], self.updates["outside"])}
        is_right = all(self._started[name] <= count for name, count in most.items()) or self._has_overlapped
        self.check(is_right, 26, f"{dict(self.updates)} started {dict(self._started)}")
        in_order = self._marks == list(range(1, len(self._marks) + 1)) or self._has_overlapped
        self.check(in_order, 27, f"runs that each add one to `state` gave {self._marks}")


class _Delivery:
    """Stands for a receiver's process during one request."""

    name, is_cut_off = "receiver", False

    def __init__(self, world):
        self.awake = asyncio.Event()
        self.awake.set()
        self.cluster = Cluster(ModelClient(world, self), Settings("", namespaces=("ns",)), true_time, only=PIPELINES)
        for watch in self.cluster.watches:
            watch.begin_list()
            watch.take_page({"items": world.server.all("pipelines"), "metadata": {"resourceVersion": 0}})

    async def crash(self):
        raise ConnectionAbortedError

    async def post(self, name):
        async def read():
            return json.dumps({"id": name, "params": {"name": name}}).encode()

        address = {"namespace": "ns", "pipeline": "hook"}
        request = SimpleNamespace(match_info=address, headers={"Authorization": "Bearer t"}, read=read, path="")
        try:
            return (await Receiver(self.cluster).answer(request)).status
        except ConnectionAbortedError:
            return 502


class Events(Story):
    checks = Attempts, Ledger

    def __init__(self, world):
        self._world, self._dice, self._made = world, world.dice, 0
        self.files, self.posted, self._has_cursor = [], [], world.dice.random() < 0.5
        work, limit = [bash("work")], {"maxActiveRuns": world.dice.choice([1, 16])}
        poll = {"interval": "15s", "bash": {"script": "ls"}, "env": env(CURSOR="{{ cursor | tojson }}")}
        hook = {"tokenSha256": hashlib.sha256(b"t").hexdigest()}
        specs = {
            "on-any": {"triggers": [{"datasets": {"any": ["inside", "outside"]}}], "tasks": work} | limit,
            "on-all": {"triggers": [{"datasets": {"all": ["inside", "outside"]}}], "tasks": work} | limit,
            "files": {"triggers": [{"poll": poll}], "tasks": work} | _PARAMS,
            "hook": {"triggers": [{"webhook": hook}], "tasks": work} | _PARAMS,
            "source": {"tasks": [bash("work", produces=["inside"])]},
            "counter": {"tasks": [bash("work", remember="count", env=env(COUNT="{{ state.count | tojson }}"))]},
        }
        self.objects = [manifest("Pipeline", name, **spec, **_FORGETFUL) for name, spec in specs.items()]
        self.objects.append(manifest("Dataset", "outside"))
        self._brief = [{"poll": poll, "keepIds": "2m"}, {"webhook": hook, "keepIds": "2m"}]
        self.actions, self.action_counts = ["source", "update", "land", "post", "counter"], [3, 6, 12]

    def is_struck_by(self, blow):
        return blow != "restore"

    def work_of(self, pod, dice):
        values, output = pod.launch.values, None
        if "CURSOR" in values:
            after = (self._has_cursor and json.loads(values["CURSOR"])) or ""
            output = [{"id": name, "params": {"name": name}} for name in self.files if name > after]
        elif "COUNT" in values:
            output = (json.loads(values["COUNT"]) or 0) + 1
        return dice.choice([0.05, 0.05, 2]), not self._world.is_stormy or dice.random() < 0.85, output

    @property
    def own_actions(self):
        return dict.fromkeys(self.actions, self._act)

    async def _deliver(self, name, after):
        await asyncio.sleep(after)
        for _ in range(100):
            if (status := await _Delivery(self._world).post(name)) < 500:
                break
            await asyncio.sleep(3)
        self.ledger.check(status in (200, 201), 26, f"a delivery got {status}")

    async def _act(self, action):
        self._made += 1
        name = f"{action}-{self._made:03}"
        if action == "land":
            self.files.append(name)
        elif action == "post":
            self.posted.append(name)
            await asyncio.gather(*(self._deliver(name, after) for after in (0, self._dice.choice([0, 1, 5]), 50)))
        elif action == "update":
            # An update in the very second of a trigger's creation counts as one from before it.
            await asyncio.sleep(1.5)
            self._world.server.patch("datasets", "outside", {"spec": {"updates": {name: {}}}})
            self.ledger.updated("outside")
        else:
            await asyncio.sleep(1.5)
            self._world.users.apply(manifest("PipelineRun", name, pipeline=action))

    def mend(self):
        """With a clock that stays ahead, no pod would start in time."""
        self._world.clock_error = 0

    async def afterwards(self):
        """A restore, in any order, starts nothing again."""
        world = self._world
        self.mend()
        await asyncio.sleep(60)
        backup = [body for body in await world.users.lose_everything() if body["kind"] != "PipelineRun"]
        self._dice.shuffle(backup)
        for body in (each for each in backup if names.NO_BACKUP not in each["metadata"].get("labels", {})):
            world.users.bring_back(body)
            await asyncio.sleep(self._dice.choice([0, 1, 5]))
        await asyncio.gather(*(self._deliver(name, 0) for name in self.posted), *map(self._act, self.actions))
        await asyncio.sleep(20)
        return await world.settled() or await self._come_again()

    async def _come_again(self):
        """An id that has been forgotten starts one more run, even while its earlier runs are kept."""
        world, self._has_cursor = self._world, False
        for name, trigger in zip(("files", "hook"), self._brief, strict=True):
            world.server.patch("pipelines", name, {"spec": {"triggers": [trigger], "history": {"succeeded": 9}}})
        for _ in range(3):
            self.files = []
            await asyncio.sleep(200)
            self.files, self.posted = ["file-again"], ["post-again"]
            self.ledger.forget(*self.files, *self.posted)
            await asyncio.gather(*(self._deliver("post-again", after) for after in (0, 0, 50)))
            if left := await world.settled():
                return left
        return []
