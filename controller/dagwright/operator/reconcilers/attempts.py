"""Observes, creates and stops the pods of one run's open attempts."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.quantities import as_memory
from dagwright.api.run import TaskStatus
from dagwright.api.task import Task
from dagwright.engine.definition.compile import Definition
from dagwright.engine.run.facts import Facts
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import (
    Ended,
    NotCreated,
    Observation,
    Outcome,
    Running,
    Sighting,
    Starting,
    Stopping,
    Vanished,
)
from dagwright.engine.task.results import invalid
from dagwright.kube.cache import key_of
from dagwright.kube.client import CONFIG_MAPS, EVENTS, NODES, PODS, ApiError
from dagwright.operator.caches.cluster import is_active
from dagwright.operator.housekeeping.finished_pods import keep_log_tail
from dagwright.operator.reconcilers.output_checks import check_output, without_output
from dagwright.operator.reconcilers.stranded import REPLACED, Stranded
from dagwright.operator.reconcilers.supplying import Supplier
from dagwright.operator.reconcilers.waiting_pods import WaitingPods
from dagwright.operator.services import Services
from dagwright.pods.manifest import PodSetting, launch_for
from dagwright.pods.observe import NodeState, disruption, has_ended, main_state, needs_events, node_state, observe
from dagwright.pods.output_check import needs_check
from dagwright.pods.refusals import is_denied, quota_in, refusal
from dagwright.pods.release import STOP_PATCH
from dagwright.pods.reports import Address, is_worth_a_report, report_parts, reported
from dagwright.runner.protocol import TaskError
from dagwright.tasks.results import needs_log

# No watch reports nodes, a pod's events, an output's check, or a pod that has lost its label, so those are polled.
_POLL = timedelta(seconds=3)
_QUICK_POLL = timedelta(seconds=0.25)
_SLOWEST_POLL = timedelta(seconds=30)
# Other runs get the event loop after this many pods have been looked at.
_AT_A_STRETCH = 500
# While a `resource` task runs, room is kept for its object's pods this often.
_ROOM_POLL = timedelta(seconds=10)
_LOG_PATIENCE = timedelta(minutes=2)
# These warnings do not say why a scheduled pod has not started.
_BESIDE_THE_POINT = ("FailedScheduling", "MissingClusterDNS", "DNSConfigForming")


class Attempts:
    """All that this remembers can be found out again after a restart."""

    def __init__(self, services: Services, supplier: Supplier, namespace: str, run_uid: str) -> None:
        self._services, self._reports, self._supplier = services, services.reports, supplier
        self._cluster, self._client = services.cluster, services.cluster.client
        self._namespace, self.run_uid = namespace, run_uid
        self._verdicts: dict[str, NotCreated | Ended] = {}
        self._refusals: Counter[str] = Counter()
        self._stranded, self._waiting = Stranded(self._cluster), WaitingPods(services, supplier, namespace)
        self._warnings: dict[str, tuple[datetime, Json | None]] = {}
        self._log_failed_at: dict[str, datetime] = {}
        self._keep_room_at: datetime | None = None
        self.look_again_at: datetime | None = None

    def _look_again(self, moment: datetime) -> None:
        self.look_again_at = min(moment, self.look_again_at or moment)

    async def observe(
        self, definition: Definition, attempts: Sequence[tuple[Instance, TaskStatus | None]]
    ) -> dict[str, Sighting]:
        """Returns what has become of each open attempt and each waiting pod, by the name of the pod."""
        self.look_again_at, seen = None, {}
        for count, (instance, entry) in enumerate(attempts, 1):
            task, found = instance.task, self._waiting.observe(entry) if entry and entry.ahead else None
            if entry and not found:
                is_last = bool(entry.ahead) and not is_worth_a_report(definition, instance, task)
                found = await self._observe(task, entry, is_last=is_last)
            if entry and found:
                seen[str(entry.waiting_pod or entry.pod)] = found
                if task.resource and isinstance(found, Running):
                    await self._keep_room()
            if count % _AT_A_STRETCH == 0:
                await asyncio.sleep(0)
        if any(isinstance(each, Starting) and each.reason == "Unschedulable" for each in seen.values()):
            await self._free_stranded(seen)
        current = {entry.waiting_pod or entry.pod for _, entry in attempts if entry}
        self._waiting.forget_all_but(current)
        for remembered in (self._verdicts, self._refusals, self._warnings, self._log_failed_at):
            for key in remembered.keys() - current:
                del remembered[key]
        return seen

    async def _keep_room(self) -> None:
        if self._keep_room_at is None or self._keep_room_at <= self._cluster.now():
            self._keep_room_at = self._cluster.now() + _ROOM_POLL
            await self._services.quotas.keep_room_for_a_pod(self._namespace)
        self._look_again(self._keep_room_at)

    async def _observe(self, task: Task, status: TaskStatus, *, is_last: bool) -> Sighting | None:
        name = str(status.pod)
        pod, verdict = self._cluster.pods.get((self._namespace, name)), self._verdicts.get(name)
        # A create that got no reply may have worked, so its pod is looked for.
        in_doubt = isinstance(verdict, NotCreated) and (
            pod or status.pod_uid or verdict.reason == Reason.WAITING_FOR_API
        )
        if verdict and not in_doubt:
            return verdict
        if pod is None or not is_active(pod):
            pod = await self._client.get(PODS, self._namespace, name)
            self._look_again(self._cluster.now() + _POLL)
        if pod is None or not self._is_ours(pod, status):
            if status.pod_uid is None:
                return verdict or NotCreated()
            node = await self._node(status.node)
            if node.gone:
                return Ended(Outcome.INTERRUPTED, "NodeLost", f"the pod {name} and its node are gone")
            return Vanished(node.responds)
        terminated = main_state(pod).get("terminated")
        if status.ahead and (sighting := await self._waiting.observe_offered(pod)):
            return sighting
        # Whoever waits for the run's end can then read the logs, which takes a kubelet that has seen the start.
        is_too_soon = is_last and "running" not in main_state(pod)
        if not (terminated or is_too_soon) and (ended := await self._as_reported(pod, task)):
            return ended
        log_tail: bytes | None = b""
        if terminated and needs_log(task, terminated.get("message", "")):
            log_tail = await self._log_tail(name)
        if log_tail is None:
            return None
        doubtful = not terminated and (disruption(pod) or has_ended(pod))
        node = await self._node(pod["spec"].get("nodeName") if doubtful else None)
        events = await self._warning_events(pod["metadata"]["uid"]) if needs_events(pod, task) else []
        seen = observe(pod, task, node, log_tail, events)
        if isinstance(seen, Running) and (taken_at := self._services.handovers.taken_at(pod)):
            return replace(seen, started_at=taken_at)
        if isinstance(seen, Ended) and needs_check(pod, task, seen):
            return without_output(seen) if status.stopping else await self._checked(pod, seen)
        if isinstance(seen, Ended) and seen.vouched:
            self._reports.note_end(pod)
        if isinstance(seen, Stopping):
            self._look_again(self._cluster.now() + _POLL)
        return (
            await self._with_warning(name, seen)
            if isinstance(seen, Starting) and seen.reason == Reason.STARTING
            else seen
        )

    async def _free_stranded(self, seen: dict[str, Sighting]) -> None:
        pods = filter(None, (self._cluster.pods.get((self._namespace, name)) for name in seen))
        if replaced := await self._stranded.replace_one(pods):
            self._verdicts[replaced] = seen[replaced] = REPLACED
        if self._stranded.poll_at:
            self._look_again(self._stranded.poll_at)

    async def _checked(self, pod: Json, ended: Ended) -> Observation:
        seen, now = await check_output(self._services, pod, ended), self._cluster.now()
        if isinstance(seen, Ended):
            self._verdicts[pod["metadata"]["name"]] = seen
        else:
            self._look_again(now + min(max(_QUICK_POLL, (now - seen.created_at) / 10), _SLOWEST_POLL))
        return seen

    async def _as_reported(self, pod: Json, task: Task) -> Ended | None:
        if (posted := self._reports.of(pod)) is None:
            return None
        if task.branch:
            # The task may have annotated its pod, and the watch can be slower than the report.
            pod = await self._client.get(PODS, *key_of(pod)) or pod
        return reported(pod, task, posted)

    def _is_ours(self, pod: Json, status: TaskStatus) -> bool:
        metadata = pod["metadata"]
        same_run = metadata.get("annotations", {}).get(names.RUN_UID) == self.run_uid
        return same_run and status.pod_uid in (None, metadata["uid"])

    async def _node(self, name: str | None) -> NodeState:
        return node_state(await self._client.get(NODES, None, name)) if name else NodeState()

    async def _log_tail(self, pod: str) -> bytes | None:
        """Returns None while the kubelet cannot be reached, which must not hold up the run's other tasks."""
        try:
            return await self._client.log(self._namespace, pod, names.MAIN, lines=300)
        except ApiError as error:
            now = self._cluster.now()
            if error.code in (400, 404) or self._log_failed_at.setdefault(pod, now) + _LOG_PATIENCE < now:
                return b""
            self._look_again(now + _POLL)
            return None

    async def _warning_events(self, pod_uid: str) -> list[Json]:
        selector = f"involvedObject.uid={pod_uid},type=Warning"
        return [event async for event in self._client.list(EVENTS, self._namespace, fieldSelector=selector)]

    async def _with_warning(self, pod: str, seen: Starting) -> Starting:
        """Adds the latest warning, as only an event tells why a volume cannot be mounted or a sandbox not be made."""
        now = self._cluster.now()
        due, warning = self._warnings.setdefault(pod, (now + _POLL, None))
        if due <= now:
            events = [
                event for event in await self._warning_events(seen.uid) if event.get("reason") not in _BESIDE_THE_POINT
            ]
            warning = max(events, key=lambda event: event.get("lastTimestamp") or "", default=None)
            due = now + max(_POLL, min((now - seen.created_at) / 2, _SLOWEST_POLL))
            self._warnings[pod] = due, warning
        self._look_again(due)
        return replace(seen, reason=warning["reason"], message=warning["message"]) if warning else seen

    async def _setting(self, pod: str, address: Address | None, anchor: Json | None = None) -> PodSetting:
        settings, namespace, way_to_store = self._cluster.settings, self._namespace, self._services.store.address
        report = report_parts(address, namespace, pod) if address else None
        platform = await self._services.platforms.of(namespace)
        return PodSetting(
            settings.task_image, settings.task_pod_template, report, anchor, platform, way_to_store, namespace
        )

    async def start_ahead(self, facts: Facts, instance: Instance) -> None:
        name, address = str(facts.view[instance].waiting_pod), self._reports.offer(self._namespace)
        self._waiting.start(facts, instance, await self._setting(name, address))

    async def create(
        self, facts: Facts, instance: Instance, anchor: Json | None, on_created: Callable[[], None]
    ) -> None:
        self._verdicts.pop(name := str(facts.view[instance].pod), None)
        if facts.view[instance].ahead:
            await self._waiting.give_job(facts, instance, await self._setting(name, self._reports.address))
            on_created()
            return
        setting = await self._setting(name, self._reports.offer(self._namespace), anchor)
        try:
            launch = await self._supplier.result_of(facts, lambda each: launch_for(each.view, instance, setting))
            if launch.input:
                await store(self._services, self._namespace, launch.input)
            self._cluster.pods.put(await self._services.quotas.create(PODS, self._namespace, launch.pod), own=True)
            on_created()
        except (Invalid, TaskError) as error:
            self._verdicts[name] = invalid(error)
        except ApiError as error:
            if quota_in(str(error)):
                self._services.handovers.note_full_quota(self._namespace, holds_up_work=True)
            # Admission refuses before the name is checked, so an earlier create may have got through all the same.
            if error.code == 0 or (pod := await self._client.get(PODS, self._namespace, name)) is None:
                verdict = refusal(error.code, str(error), self._refusals[name], self._cluster.now())
                if size := facts.view[instance].memory:
                    told = f"onOutOfMemory has raised it to {as_memory(size)}; {verdict.message}"
                    verdict = replace(verdict, message=told)
                # OpenShift gives a new namespace its range a moment later. The next try then makes another pod.
                if (
                    isinstance(verdict, NotCreated)
                    or await self._services.platforms.read(self._namespace) == setting.platform
                ):
                    self._verdicts[name] = verdict
                self._refusals[name] += 1
            elif pod["metadata"].get("annotations", {}).get(names.RUN_UID) != self.run_uid:
                self._verdicts[name] = Ended(Outcome.INVALID, "PodRefused", f"another pod is named {name}")

    async def stop(self, status: TaskStatus) -> None:
        pod = self._cluster.pods.get((self._namespace, str(status.pod)))
        pod = pod or await self._client.get(PODS, self._namespace, str(status.pod))
        if pod and self._services.handovers.is_untaken(pod):
            self._services.handovers.withdraw(pod)
        elif pod is None or ("running" in main_state(pod) and await self._stop_in_place(pod)):
            return
        deleted = await self._client.delete(PODS, *key_of(pod), uid=pod["metadata"]["uid"])
        self._cluster.pods.refresh(deleted, own=False)

    async def _stop_in_place(self, pod: Json) -> bool:
        """Returns False if a quota or a policy denies that, so that the pod has to be deleted."""
        if pod["spec"].get("activeDeadlineSeconds") != 1 and "deletionTimestamp" not in pod["metadata"]:
            try:
                self._cluster.pods.refresh(await self._client.patch(PODS, *key_of(pod), STOP_PATCH), own=False)
            except ApiError as error:
                if not is_denied(error.code, str(error)):
                    raise
                await keep_log_tail(self._cluster, pod, passed=False)
                return False
        return True


async def store(services: Services, namespace: str, config_map: Json) -> None:
    """Creates the ConfigMap, unless an earlier try did."""
    try:
        await services.quotas.create(CONFIG_MAPS, namespace, config_map)
    except ApiError as error:
        name = config_map["metadata"]["name"]
        existing = await services.cluster.client.get(CONFIG_MAPS, namespace, name) if error.code in (403, 409) else None
        if existing is None:
            raise
        if any(existing.get(part) != config_map.get(part) for part in ("data", "binaryData", "immutable")):
            raise ApiError(403, f"the ConfigMap {name} holds something else") from None
