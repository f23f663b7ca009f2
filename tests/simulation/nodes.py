"""The scheduler and the kubelets. They know what really ran, and tell the API server late, or not at all."""

import asyncio
import base64
import contextlib
import json
import zlib
from dataclasses import dataclass, field

from dagwright.api import names
from dagwright.pods.reports import reports_to
from dagwright.runner.protocol import JOB_VARIABLE, ending_report, success_report
from tests.simulation.api_server import stamp, true_time
from tests.simulation.record import Launch, path_of_pod


@dataclass
class Pod:
    """The truth about one pod."""

    body: dict
    node: str | None = None
    started: bool = False
    running: bool = False
    # Whether the work ran to its end, and succeeded.
    completed: bool = False
    output: object = None
    # What the process was given. It is known once the process starts.
    launch: Launch | None = None
    # Whether anything but the task itself had a hand in its end.
    disturbed: bool = False
    # Whether a fault of the model hit it, and not the controller or the garbage collector.
    struck: bool = False
    evicted_by_kubelet: bool = False
    torn: bool = False
    forced: bool = False
    # Whether the call that created it had no reply, so that only a watch can tell of it.
    is_unanswered: bool = False
    # Made by a dead controller's request, after its attempt was closed. All that can be done is to stop it.
    is_stray: bool = False
    # A pod that was started ahead waits, and then gets a job that is made from this version of its run.
    is_waiting: bool = False
    basis: str | None = None
    log: bytes = b"a line\n"
    stop: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self):
        metadata = self.body["metadata"]
        self.name, self.uid, self.labels = metadata["name"], metadata["uid"], metadata["labels"]
        self.run, self.run_uid = metadata["annotations"][names.RUN], metadata["annotations"][names.RUN_UID]
        self.path, self.is_callback = path_of_pod(self.body), names.CALLBACK in self.labels
        self.is_ahead = names.AHEAD in self.labels
        self.attempt = int(self.labels[names.ATTEMPT])
        self.has_runner = self.body["spec"]["containers"][0]["command"][0] == "python3"


def _main(state):
    return [{"name": "main", "state": state}]


class Nodes:
    def __init__(self, world):
        self._world, self._server, self._dice = world, world.server, world.dice
        self.pods, self._lives, self.silent = {}, {}, set()
        self._add_node()
        self._server.watchers.append(self._changed)

    def _add_node(self):
        self._node = f"node-{len(self.silent)}"
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        self._server.create("nodes", {"metadata": {"name": self._node}, "spec": {}, "status": ready})

    def _changed(self, plural, old, new):
        if plural != "pods":
            return
        if old is None:
            pod = self.pods[new["metadata"]["uid"]] = Pod(new)
            self._lives[pod.uid] = self._world.spawn(self._live(pod))
        elif new is None or "deletionTimestamp" in new["metadata"] or "activeDeadlineSeconds" in new["spec"]:
            pod = self.pods[old["metadata"]["uid"]]
            pod.disturbed |= names.ACTIVE in (new or old)["metadata"]["labels"]
            if pod.node not in self.silent:
                pod.stop.set()

    def _current(self, pod):
        body = self._server.get("pods", pod.name)
        return body if body and body["metadata"]["uid"] == pod.uid else None

    def _tell(self, pod, **status):
        if pod.node not in self.silent and self._current(pod):
            self._server.patch("pods", pod.name, {"status": status})

    async def _is_stopped_within(self, pod, seconds):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await pod.stop.wait()
        return pod.stop.is_set()

    async def _live(self, pod):
        dice = self._dice
        if await self._is_stopped_within(pod, dice.choice([0.01, 0.01, 1])):
            return
        pod.node = self._node
        self._server.patch("pods", pod.name, {"spec": {"nodeName": pod.node}})
        if self._world.strikes("rejection", 0.2):
            pod.disturbed = True
            self._tell(pod, phase="Failed", reason="OutOfcpu", message="Pod was rejected: no cpu")
        else:
            self._tell(pod, startTime=stamp(), containerStatuses=_main({"waiting": {"reason": "ContainerCreating"}}))
            await self._run(pod)
        await pod.stop.wait()
        if pod.node not in self.silent and "deletionTimestamp" in (self._current(pod) or {}).get("metadata", ()):
            self._server.delete("pods", pod.name, at_once=True)

    def _variables(self, pod):
        """Returns the environment of the pod's process, or None while the ConfigMap with its job is missing."""
        spec = pod.body["spec"]
        variables = {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}
        job = variables.get(JOB_VARIABLE, "{}")
        for name in (each["configMap"]["name"] for each in spec.get("volumes", ()) if "configMap" in each):
            if (found := self._server.get("configmaps", name)) is None:
                return None
            job = zlib.decompress(base64.b64decode(found["binaryData"]["job"]))
        return variables | json.loads(job).get("variables", {})

    async def _start(self, pod):
        """Returns the process's variables, or None if the pod is stopped before that starts."""
        while not await self._is_stopped_within(pod, self._dice.uniform(0.1, 0.6)):
            if (variables := self._variables(pod)) is not None:
                return variables
            await self._is_stopped_within(pod, 30)
        return None

    async def _ask_until_answered(self, pod):
        failures, target = 0, reports_to(pod.body)
        while failures < 3 and pod.node not in self.silent:
            status, body = await self._world.ask_for_job(target, pod.name, f"token of {pod.uid}")
            if status in (200, 410):
                return body and json.loads(body)
            failures = 0 if status == 204 else failures + 1
        return None

    async def _wait_for_job(self, pod):
        """Returns the variables that come with the job, or None if the runner ends with none."""
        running = _main({"running": {"startedAt": stamp()}})
        pod.is_waiting = True
        asking, stopped = self._world.spawn(self._ask_until_answered(pod)), self._world.spawn(pod.stop.wait())
        try:
            ends = {"return_when": asyncio.FIRST_COMPLETED}
            if not (await asyncio.wait([asking, stopped], timeout=self._dice.uniform(0, 1), **ends))[0]:
                self._tell(pod, phase="Running", containerStatuses=running)
                await asyncio.wait([asking, stopped], timeout=180, **ends)
        finally:
            pod.is_waiting = False
            stopped.cancel()
            asking.cancel()
        handed = asking.done() and not pod.stop.is_set() and asking.result()
        return handed["variables"] | handed["job"]["variables"] if handed else None

    def note_refused_output(self, text):
        for pod in self.pods.values():
            pod.disturbed |= pod.completed and json.dumps(pod.output) in text

    async def _run(self, pod):
        dice, tell = self._dice, self._world.invariants.tell
        if (variables := await self._start(pod)) is None:
            lost = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
            self._tell(pod, phase="Failed", containerStatuses=_main(lost))
            return
        since = stamp()
        if pod.is_ahead:
            if (handed := await self._wait_for_job(pod)) is None:
                message = ending_report("", unused=True).decode()
                await asyncio.sleep(dice.uniform(0, 1))
                await self._tell_end(
                    pod, {"exitCode": 0, "message": message, "startedAt": since, "finishedAt": stamp()}
                )
                return
            variables |= handed
        pod.launch = self._world.record.launch(pod.body, pod.path, variables, pod.basis)
        tell("process_starts", pod)
        if not pod.is_stray:
            tell("work_starts", pod.launch)
        pod.started = pod.running = True
        lag = dice.uniform(0, 1.5)
        seconds, succeeds, output = self._world.scenario.work_of(pod, dice)
        if seconds > lag and not await self._is_stopped_within(pod, lag):
            self._tell(pod, phase="Running", containerStatuses=_main({"running": {"startedAt": since}}))
        if await self._is_stopped_within(pod, seconds):
            await asyncio.sleep(dice.uniform(0, 8))
            # A container that traps SIGTERM looks like a success.
            interrupted = ending_report("", interrupted=True)
            code, message = (143, interrupted) if pod.has_runner else (dice.choice([0, 0, 143]), b"")
        else:
            tell("process_ends", pod)
            code, message = self._finish(pod, succeeds, output)
        pod.running = False
        ended = {"exitCode": code, "message": message.decode(), "startedAt": since, "finishedAt": stamp()}
        await asyncio.sleep(dice.uniform(0, 1))
        await self._tell_end(pod, ended)

    def _finish(self, pod, succeeds, output):
        if not succeeds:
            return 1, ending_report("it failed") if pod.has_runner else b"it failed"
        pod.completed, pod.output = True, output
        if not pod.has_runner:
            return 0, output.encode()
        message, frame = success_report(json.dumps(output))
        pod.log += frame
        if (target := reports_to(pod.body)) and pod.node not in self.silent:
            now = int(true_time().timestamp())
            report = {"code": 0, "message": message.decode(), "frame": frame.decode(), "started": now, "finished": now}
            self._world.post_report(target, pod.name, f"token of {pod.uid}", report)
        return 0, message

    async def _tell_end(self, pod, ended):
        conditions = (self._current(pod) or {}).get("status", {}).get("conditions", [])
        sandbox = {"type": "PodReadyToStartContainers", "status": str(not pod.evicted_by_kubelet)}
        self._tell(pod, containerStatuses=_main({"terminated": ended}), conditions=[*conditions, sandbox])
        if len(pod.body["spec"]["containers"]) > 1:
            await pod.stop.wait()
        await asyncio.sleep(1)
        self._tell(pod, phase="Failed" if ended["exitCode"] else "Succeeded")

    def _mark_for_eviction(self, pod, reason):
        mark = {"type": "DisruptionTarget", "status": "True", "reason": reason}
        self._server.patch("pods", pod.name, {"status": {"conditions": [mark]}})

    def disrupt(self, how):
        if not (live := [pod for pod in self.pods.values() if self._current(pod) and not pod.stop.is_set()]):
            return
        pod = self._dice.choice(live)
        if how == "kubelet eviction" and pod.running and pod.node not in self.silent:
            about = {"reason": "Evicted", "message": "out of disk", "involvedObject": {"uid": pod.uid}}
            self._server.create("events", {"metadata": {"name": pod.uid}, **about})
            pod.disturbed = pod.evicted_by_kubelet = True
            pod.stop.set()
        elif how == "torn finalizer" and self._world.record.has_recorded(pod):
            pod.torn = pod.struck = True
            self._server.patch("pods", pod.name, {"metadata": {"finalizers": None}})
            if self._current(pod):
                self._server.delete("pods", pod.name, at_once=True)
        elif how in ("eviction", "deletion", "forced deletion"):
            pod.struck, pod.forced = True, pod.forced or how == "forced deletion"
            if how == "eviction":
                self._mark_for_eviction(pod, "EvictionByEvictionAPI")
            self._server.delete("pods", pod.name, at_once=how == "forced deletion")

    async def lose_node(self):
        """Its processes run on, unheard, until someone deletes the Node."""
        self.silent.add(node := self._node)
        self._add_node()
        pods = [pod for pod in self.pods.values() if pod.node == node]
        for pod in pods:
            pod.disturbed = pod.struck = True
        await asyncio.sleep(20)
        self._server.patch("nodes", node, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
        for pod in filter(self._current, pods):
            self._mark_for_eviction(pod, "DeletionByTaintManager")
            self._server.patch("pods", pod.name, {"status": {"phase": "Failed"}})
            self._server.delete("pods", pod.name)
        await asyncio.sleep(self._dice.uniform(1, 60))
        for pod in pods:
            self._lives[pod.uid].cancel()
            pod.running = False
        self._server.delete("nodes", node)
