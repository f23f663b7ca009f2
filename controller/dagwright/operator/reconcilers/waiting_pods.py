"""Creates the pods that one run starts ahead, follows them while they wait, and gives them their jobs."""

import asyncio
import logging

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import TaskStatus
from dagwright.engine.run.facts import Facts
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.observations import Idle, NotCreated, Sighting, Starting, Unused
from dagwright.kube.cache import key_of
from dagwright.kube.client import PODS, ApiError
from dagwright.operator.caches.cluster import labels
from dagwright.operator.reconcilers.supplying import Supplier
from dagwright.operator.services import Services
from dagwright.pods.ahead import hand_over, has_given_up, waiting_pod
from dagwright.pods.manifest import PodSetting
from dagwright.pods.observe import disruption, main_state, starting, why_not_started
from dagwright.pods.refusals import quota_in
from dagwright.pods.release import is_live
from dagwright.runner.protocol import TaskError

log = logging.getLogger(__name__)


class WaitingPods:
    """Whatever goes wrong with such a pod before it has its job, the attempt gets an ordinary one."""

    def __init__(self, services: Services, supplier: Supplier, namespace: str) -> None:
        self._services, self._supplier, self._namespace = services, supplier, namespace
        self._cluster, self._handovers = services.cluster, services.handovers
        # These are the pods that were asked for, by name.
        self._creates: dict[str, asyncio.Task[None]] = {}

    def forget_all_but(self, pods: set[str | None]) -> None:
        self._creates = {name: each for name, each in self._creates.items() if name in pods or not each.done()}

    def start(self, facts: Facts, instance: Instance, setting: PodSetting) -> None:
        """Creates the pod in the background, as admission may take seconds that the run must not wait for."""
        if (name := str(facts.view[instance].waiting_pod)) not in self._creates:
            create = self._creates[name] = self._services.background.start(self._create(facts, instance, setting))
            create.add_done_callback(lambda _: self._services.run_queue.add(key_of(facts.body)))

    async def _create(self, facts: Facts, instance: Instance, setting: PodSetting) -> None:
        try:
            pod = await self._supplier.result_of(facts, lambda each: waiting_pod(each.view, instance, setting))
            if setting.report and not self._handovers.is_in_the_way(self._namespace, pod):
                await self._handovers.create(self._namespace, pod)
        except (Invalid, TaskError, ApiError) as error:
            log.debug("no pod is started ahead for %s of %s: %s", instance, facts.run.name, error)
            if quota_in(str(error)):
                self._handovers.note_full_quota(self._namespace, holds_up_work=False)

    def observe(self, entry: TaskStatus) -> Sighting | None:
        """Returns None once the pod has been offered its job, or may have been, and so is followed like any other."""
        assert entry.ahead
        name, handovers = str(entry.ahead.pod), self._handovers
        # A job is offered only to a UID that is on record.
        is_unrecorded = entry.pod_uid is None or bool(entry.waiting_pod)
        pod = self._cluster.pods.get((self._namespace, name))
        if pod is None or entry.pod_uid not in (None, pod["metadata"]["uid"]):
            if (create := self._creates.get(name)) and not create.done():
                return Idle()
            return None if not is_unrecorded else NotCreated() if entry.waiting_pod and not create else Unused()
        if has_given_up(pod):
            if handovers.has_never_asked(pod) and not (handovers.is_withdrawn(pod) or disruption(pod)):
                self._services.reports.note_end(pod)
            handovers.withdraw(pod)
            return Unused()
        is_idle, is_well = handovers.is_idle(pod), is_live(pod) and not disruption(pod)
        if is_idle and is_well and why_not_started(pod)[0] == Reason.STARTING:
            return Idle(pod["metadata"]["uid"], pod["spec"].get("nodeName"))
        if is_idle or not is_well:
            handovers.withdraw(pod)
        return Unused() if is_unrecorded or handovers.is_withdrawn(pod) else None

    async def observe_offered(self, pod: Json) -> Starting | Unused | None:
        """Returns None if the pod is to be judged like any other. It has not begun its work merely because it runs."""
        if has_given_up(pod):
            return Unused()
        if self._handovers.is_untaken(pod):
            return starting(pod) if "running" in main_state(pod) else None
        if names.AHEAD in labels(pod):
            # Without this label its log is copied, and it is kept.
            await self._label(pod, {names.AHEAD: None})
        return None

    async def _label(self, pod: Json, changes: Json) -> None:
        patch = {"metadata": {"uid": pod["metadata"]["uid"], "labels": changes}}
        self._cluster.pods.refresh(await self._cluster.client.patch(PODS, *key_of(pod), patch))

    async def give_job(self, facts: Facts, instance: Instance, setting: PodSetting) -> None:
        entry = facts.view[instance]
        pod = self._cluster.pods.get((self._namespace, str(entry.pod)))
        if pod is None or pod["metadata"]["uid"] != entry.pod_uid:
            return
        try:
            job = await self._supplier.result_of(facts, lambda each: hand_over(each.view, instance, setting, pod))
            if job and entry.pool:
                # By this label a pod holds its slot until it has stopped.
                await self._label(pod, {names.POOL: names.label_value(entry.pool)})
        except (Invalid, TaskError, ApiError):
            job = None
        if job:
            self._handovers.offer(pod, job)
        else:
            self._handovers.withdraw(pod)
