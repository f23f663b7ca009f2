"""A controller process, and the faults of the network between it and the API server."""

import asyncio
import contextlib
import json
from datetime import timedelta

from dagwright.api import names
from dagwright.kube.client import ApiError, Client
from dagwright.kube.lease import Lease
from dagwright.operator.caches.cluster import Cluster
from dagwright.operator.main import Controller
from dagwright.operator.settings import Settings
from dagwright.pods.reports import AUDIENCE, Address
from tests.simulation.api_server import selects, true_time
from tests.simulation.record import BASIS


class ModelClient(Client):
    server, namespace = "https://model", "ns"

    def __init__(self, world, replica):
        super().__init__()
        self._world, self._server, self._dice, self._replica = world, world.server, world.dice, replica
        self._written = {}

    def last_written(self, run_uid):
        return self._written[run_uid]

    async def pause(self):
        await asyncio.sleep(self._dice.uniform(0, 0.5 if self._world.strikes("slow calls", 0.2) else 0.01))

    async def log(self, namespace, pod, container, lines=None):
        if self._world.strikes("errors", 0.2):
            raise ApiError(500, "the kubelet does not answer")
        return self._world.nodes.pods[self._read("pods", pod)["metadata"]["uid"]].log

    async def watch(self, resource, namespace, since, metadata_only=False, /, **params):
        events = asyncio.Queue()

        def changed(plural, old, new):
            if plural == resource.plural and new is None and selects(params["labelSelector"], old):
                events.put_nowait({"type": "DELETED", "object": old})

        self._server.watchers.append(changed)
        try:
            while True:
                yield await events.get()
        finally:
            self._server.watchers.remove(changed)

    def _read(self, plural, name):
        if (found := self._server.get(plural, name)) is None:
            raise ApiError(404, "not found", "NotFound")
        return found

    def _list(self, plural, params):
        found = [body for body in self._server.all(plural) if selects(params.get("labelSelector", ""), body)]
        if plural == "events":
            found = [event for event in found if f"uid={event['involvedObject']['uid']}," in params["fieldSelector"]]
        return {"items": found, "metadata": {}}

    def _tell(self, *call):
        self._world.caller = self._replica
        self._world.invariants.tell("controller_calls", *call)

    def _write(self, method, plural, name, part, body):
        self._tell(method, plural, name, body)
        if method == "POST":
            self._world.admit(plural, body)
            return self._server.create(plural, body)
        if method == "PUT":
            return self._server.replace(plural, name, body, part or "spec")
        if method == "PATCH":
            return self._server.patch(plural, name, body)
        return self._server.delete(plural, name, body["preconditions"])

    def _create_late(self, body):
        pod = self._world.nodes.pods[self._server.create("pods", body)["metadata"]["uid"]]
        pod.is_stray, pod.is_unanswered = self._world.record.was_closed(pod), True

    async def call(self, method, path, body=None, headers=None, **params):
        world, steps = self._world, path.partition("/namespaces/ns/")[2] or path.partition("/v1/")[2]
        plural, name, part = [*steps.split("/"), "", ""][:3]
        await self._replica.awake.wait()
        if method != "GET" and not self.may_write():
            raise ApiError(0, "this replica no longer leads")
        if (method, plural) == ("POST", "events"):
            return body
        await self.pause()
        if plural == "leases" and self._replica.is_cut_off:
            await asyncio.sleep(self._dice.choice([0, 30]))
            raise ApiError(0, "timed out")
        if world.strikes("errors", 0.05):
            raise ApiError(self._dice.choice([0, 429, 500]), "try again")
        if plural == "tokenreviews":
            extra = {"authentication.kubernetes.io/pod-uid": [body["spec"]["token"].removeprefix("token of ")]}
            return {"status": {"authenticated": True, "audiences": [AUDIENCE], "user": {"extra": extra}}}
        try:
            if method == "GET":
                self._tell(method, plural, name, body)
                reply = self._read(plural, name) if name else self._list(plural, params)
            else:
                reply = await self._faulty_write(method, plural, name, part, self._sent(method, body))
        finally:
            if not asyncio.current_task().cancelling():
                await self.pause()
                await self._replica.awake.wait()
        if names.REVISION_KEY in reply.get("data", {}):
            self._replica.read_at.setdefault(reply["metadata"]["name"], asyncio.get_running_loop().time())
        elif (plural, part) == ("pipelineruns", "status"):
            self._written[reply["metadata"]["uid"]] = reply["metadata"]["resourceVersion"]
        return reply

    def _sent(self, method, body):
        body = json.loads(json.dumps(body))
        annotations = body["metadata"].get("annotations", {}) if method == "POST" else {}
        if names.INSTANCE in annotations or names.PARENT in annotations:
            uid = annotations.get(names.RUN_UID) or annotations[names.PARENT_UID]
            if uid not in self._written:
                self._world.broken.append(f"invariant 3: {body['metadata']['name']} was made with no write before it")
            annotations[BASIS] = self._written[uid]
        return body

    async def _faulty_write(self, method, plural, name, part, body):
        world, may_crash = self._world, plural != "leases"
        if world.strikes("conflicts", 0.1) and self._server.get(plural, name):
            self._server.patch(plural, name, {"metadata": {"annotations": {"touched": str(self._dice.random())}}})
        if may_crash and world.is_crash_point():
            if (method, plural) == ("POST", "pods") and world.strikes("late creates", 0.7):
                world.later(self._dice.uniform(0, 1), self._create_late, body)
            await self._replica.crash()
        try:
            reply = self._write(method, plural, name, part, body)
        finally:
            if may_crash and world.is_crash_point():
                await self._replica.crash()
        if world.strikes("lost replies", 0.15):
            if (method, plural) == ("POST", "pods"):
                world.nodes.pods[reply["metadata"]["uid"]].is_unanswered = True
            raise ApiError(0, "timed out")
        return reply


class Replica:
    """Its name outlasts a restart, as that of a pod does."""

    def __init__(self, world, name):
        self._world, self._dice, self.name = world, world.dice, name
        self._client = ModelClient(world, self)
        # While it is frozen, no call leaves it and no reply or event reaches it.
        self.awake, self._stopping = asyncio.Event(), asyncio.Event()
        self.awake.set()
        self.is_working = self.is_cut_off = False
        # This has the time at which it first read or wrote each pinned definition.
        self.read_at = {}
        settings = Settings("dagwright", namespaces=("ns",), role_binding=world.role_binding, archive=False)
        cluster = Cluster(self._client, settings, lambda: true_time() + timedelta(seconds=world.clock_error))
        self._controller = Controller(cluster)
        self.reports = self._controller.services.reports
        self.reports.address = Address("10.0.0.1", 8081, f"hash-{self._dice.random()}")
        self.handovers = self._controller.services.handovers
        offer = self.handovers.offer

        def note_offer(pod, job):
            basis = self._client.last_written(pod["metadata"]["annotations"][names.RUN_UID])
            world.invariants.tell("job_is_offered", world.nodes.pods[pod["metadata"]["uid"]], basis)
            offer(pod, job)

        self.handovers.offer = note_offer
        self._watches = list(cluster.watches)
        self._events = {watch.resource.plural: asyncio.Queue() for watch in self._watches}
        self.task = world.spawn(self._run_with_lease() if world.has_lease else self._run())
        self.task.add_done_callback(self._end_background_work)

    def _end_background_work(self, _):
        for task in list(self._controller.services.background._tasks):
            task.cancel()

    async def crash(self):
        self.task.cancel()
        await asyncio.Future()

    def stop(self):
        """Ends a process that has a Lease in order, as SIGTERM does."""
        self._stopping.set()

    def _exit(self, code):
        self.task.cancel()
        raise asyncio.CancelledError

    async def _run_with_lease(self):
        lease = Lease(None, "leader", self.name, self._controller.liveness, asyncio.get_running_loop().time, self._exit)

        async def lead():
            await lease.acquire(self._client)
            await self._run()
            self.task.cancel()

        async def stops_within(seconds):
            await asyncio.sleep(seconds)
            if not self.awake.is_set():
                await self.awake.wait()
                # The two threads wake in either order.
                await asyncio.sleep(self._dice.choice([0, 1]))
            if self._stopping.is_set():
                leading.cancel()
                await asyncio.wait([leading])
            return self._stopping.is_set()

        async with asyncio.TaskGroup() as group:
            leading = group.create_task(lead())
            with contextlib.suppress(ApiError):
                await lease.keep(ModelClient(self._world, self), stops_within)

    def _changed(self, plural, old, new):
        if plural in self._events:
            self._events[plural].put_nowait((old, new))

    async def _run(self):
        self._world.server.watchers.append(self._changed)
        self.is_working = True
        try:
            async with asyncio.TaskGroup() as group:
                for watch in self._watches:
                    group.create_task(self._watch(watch))
                await self._controller.work()
        finally:
            self.is_working = False
            self._world.server.watchers.remove(self._changed)

    async def _list(self, watch):
        """Drops the events that the list takes the place of. Work goes on meanwhile, wherever it may."""
        events, server = self._events[watch.resource.plural], self._world.server
        while True:
            watch.begin_list()
            await self._client.pause()
            if not self._world.strikes("errors", 0.05):
                break
            watch.failed("try again")
            await asyncio.sleep(self._dice.uniform(0, 8))
        while not events.empty():
            events.get_nowait()
        items = [body for body in server.all(watch.resource.plural) if selects(watch.labels, body)]
        page = {"items": items, "metadata": {"resourceVersion": server.version}}
        await self._client.pause()
        await self.awake.wait()
        watch.take_page(page)

    async def _watch(self, watch):
        await self._list(watch)
        while True:
            old, new = await self._events[watch.resource.plural].get()
            if self._world.strikes("dropped events", 0.1):
                await asyncio.sleep(self._dice.uniform(0, 10))
                await self._list(watch)
                continue
            if self._world.strikes("stale events", 0.3):
                await asyncio.sleep(self._dice.uniform(0, 5))
            await self.awake.wait()
            if new and selects(watch.labels, new):
                watch.take_event({"type": "MODIFIED", "object": new})
            elif old and selects(watch.labels, old):
                watch.take_event({"type": "DELETED", "object": old})
