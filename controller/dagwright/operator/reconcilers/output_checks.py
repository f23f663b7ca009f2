"""Holds back a task's success until a pod has found no secret in its output. All state is in that pod."""

from dataclasses import replace
from datetime import datetime

from dagwright.api.fields import Json
from dagwright.api.run import Awaited
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.observations import Ended, Outcome, Starting
from dagwright.kube.client import PODS, ApiError
from dagwright.operator.services import Services
from dagwright.pods.manifest import PodSetting
from dagwright.pods.observe import disruption, has_ended, main_state, why_not_started
from dagwright.pods.output_check import check_name, check_pod
from dagwright.pods.quota import POD_COUNT
from dagwright.pods.refusals import refusal
from dagwright.tasks.results import as_checked, unchecked


def without_output(ended: Ended) -> Ended:
    """Returns the ending of an attempt that is being stopped, and so does not wait for its check."""
    return replace(ended, outcome=Outcome.INTERRUPTED, reason=Reason.INTERRUPTED, output=None, vouched=False)


async def _create(services: Services, pod: Json, output: str) -> None:
    settings, namespace = services.cluster.settings, pod["metadata"]["namespace"]
    setting = PodSetting(settings.task_image, settings.task_pod_template)
    modest, as_the_task = (check_pod(pod, output, setting, modest=each) for each in (True, False))
    try:
        await services.quotas.create(PODS, namespace, modest)
    except ApiError as error:
        if not error.refused or modest == as_the_task:
            raise
        await services.quotas.create(PODS, namespace, as_the_task)


async def check_output(services: Services, pod: Json, ended: Ended) -> Ended | Starting:
    """Starts the check or looks at it. To the engine the wait is a pod's start, which `startTimeout` bounds."""
    cluster = services.cluster
    client, namespace = cluster.client, pod["metadata"]["namespace"]

    def waiting(detail: str = "", since: datetime | None = None, awaited: Awaited | None = None) -> Starting:
        message = "; ".join(filter(None, ("a pod is checking the output for secrets", detail)))
        since = since or ended.finished_at or datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        return Starting(uid, node, since, Reason.CHECKING_OUTPUT, message, awaited)

    if (check := await client.get(PODS, namespace, check_name(pod))) is None:
        try:
            await _create(services, pod, str(ended.output))
        except ApiError as error:
            if isinstance(verdict := refusal(error.code, str(error), 0, cluster.now()), Ended):
                return unchecked(ended, str(error))
            # A wait for quota does not count, unless the task's own finished pod may be what fills it.
            is_free = verdict.awaited and POD_COUNT not in str(error)
            return waiting(verdict.message, cluster.now() if is_free else None, verdict.awaited)
        return waiting(since=cluster.now())
    terminated = main_state(check).get("terminated")
    if not (terminated or has_ended(check)):
        reason, message = why_not_started(check)
        since = datetime.fromisoformat(check["metadata"]["creationTimestamp"])
        return waiting("" if reason == Reason.STARTING else message, since)
    await client.delete(PODS, namespace, check_name(pod), uid=check["metadata"]["uid"])
    if terminated and not disruption(check):
        return as_checked(ended, terminated["exitCode"])
    return waiting("the first was lost")
