"""Lets go of pods whose attempt is not open, and that no task has reserved."""

import asyncio
import contextlib
from collections.abc import Callable
from datetime import datetime, timedelta

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import FINAL, OPEN, Phase, PipelineRunStatus, TaskStatus
from dagwright.engine.schedule.retention import CHECKED
from dagwright.engine.task.attempts import HISTORY
from dagwright.engine.task.outputs import phase_of_item
from dagwright.engine.task.path import SECTIONS, Path
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import CONFIG_MAPS, PODS, RUNS, ApiError
from dagwright.operator.caches.cluster import Cluster, annotations, has_teardown_finalizer, labels
from dagwright.operator.caches.leftovers import is_left_over
from dagwright.operator.housekeeping.finished_pods import keep_log_tail
from dagwright.operator.services import Services
from dagwright.pods.ahead import has_given_up
from dagwright.pods.delivery import INPUT_VOLUME
from dagwright.pods.observe import main_state
from dagwright.pods.refusals import is_denied
from dagwright.pods.release import has_passed, is_lingering, is_live, may_keep_log, release_patch, unpin_patch
from dagwright.pods.reports import reports_to
from dagwright.runner.protocol import SKIP_EXIT_CODE, Report

# A pod whose runner has reported may take this long to end, so that its log is kept.
_TIME_TO_END = timedelta(seconds=30)


def _of_ended_item(status: PipelineRunStatus, path: Path, pod: Json, attempt: int) -> TaskStatus | None:
    """Stands in for the entry of a pod whose item has ended, and so has no entries any more."""
    name, steps = path.steps()
    at = Path.of_task(name)
    for step in steps:
        whole, at = at.entry_in(status), at.step(step)
        if isinstance(step, int) and whole and whole.for_each and not at.entry_in(status):
            phase = phase_of_item(whole.for_each, step) if attempt <= whole.item_attempts else None
            if phase and at != path and (ended := main_state(pod).get("terminated")):
                passed = ended["exitCode"] in (0, SKIP_EXIT_CODE) or Report(ended.get("message", "")).complete
                phase = Phase.SUCCEEDED if passed else Phase.FAILED
            return TaskStatus(phase=phase, pod=pod["metadata"]["name"]) if phase else None
    return None


def _record(status: PipelineRunStatus | None, pod: Json) -> TaskStatus | None:
    """Returns the entry of the pod's task, if the run knows of the pod's attempt."""
    path, attempt = Path.of_pod(pod), labels(pod).get(names.ATTEMPT, "")
    if status is None or path.section not in SECTIONS or not attempt.isdecimal():
        return None
    if (entry := path.entry_in(status)) is None:
        return _of_ended_item(status, path, pod, int(attempt))
    is_known = int(attempt) <= entry.attempt or entry.waiting_pod == pod["metadata"]["name"]
    return entry if is_known else None


def _is_open(task: TaskStatus | None, pod: Json) -> bool:
    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
    if task and task.waiting_pod == name:
        return True
    return task is not None and task.phase in OPEN and task.pod == name and task.pod_uid in (None, uid)


class Sweep:
    def __init__(self, services: Services, status_of: Callable[[Json], PipelineRunStatus]) -> None:
        self._services, self._cluster, self._status_of = services, services.cluster, status_of
        # These are by run, and by the UID of a pod that is still live although it has reported.
        self._spared_until: dict[Key, dict[str, datetime]] = {}

    def _records(self, run: Json | None, pods: list[Json]) -> list[tuple[Json, TaskStatus | None]]:
        if run is None or ("deletionTimestamp" in run["metadata"] and not has_teardown_finalizer(run)):
            return [(pod, None) for pod in pods]
        status, uid = self._status_of(run), run["metadata"]["uid"]
        return [(pod, _record(status if annotations(pod).get(names.RUN_UID) == uid else None, pod)) for pod in pods]

    def _is_ending(self, pod: Json, task: TaskStatus | None) -> bool:
        if task is None or not is_live(pod) or "deletionTimestamp" in pod["metadata"]:
            return False
        # The second is for a report that was made to an earlier leader.
        return bool(self._services.reports.of(pod) or (has_passed(pod, task) and reports_to(pod)))

    async def __call__(self, key: Key) -> datetime | None:
        """Returns when to sweep again."""
        cluster, now, earlier = self._cluster, self._cluster.now(), self._spared_until.pop(key, {})
        if not (pods := cluster.run_pods[key]):
            return None
        records = self._records(run := cluster.runs.get(key), pods)
        # A closed attempt stays closed, but one that is unknown may only be newer than the cache.
        if any(task is None for _, task in records):
            records = self._records(run := await cluster.client.get(RUNS, *key), pods)
        closed = [(pod, task) for pod, task in records if not _is_open(task, pod)]
        ending = (pod["metadata"]["uid"] for pod, task in closed if self._is_ending(pod, task))
        if until := {uid: earlier.get(uid, now + _TIME_TO_END) for uid in ending}:
            self._spared_until[key] = until
        due = ((pod, task) for pod, task in closed if until.get(pod["metadata"]["uid"], now) <= now)
        await asyncio.gather(*(_release(self._services, pod, task, run) for pod, task in due))
        return min((moment for moment in until.values() if moment > now), default=None)


async def _release(services: Services, pod: Json, task: TaskStatus | None, run: Json | None) -> None:
    cluster, client, (namespace, name) = services.cluster, services.cluster.client, key_of(pod)
    if is_unused := names.AHEAD in labels(pod) or has_given_up(pod):
        services.handovers.withdraw(pod)
        task = None
    if (is_live(pod) or is_unused) and "deletionTimestamp" not in pod["metadata"]:
        await client.delete(PODS, namespace, name, resourceVersion=pod["metadata"]["resourceVersion"])
    if is_live(pod) and names.POOL in labels(pod):
        # It holds its slot until it has stopped, so it must stay in the watch.
        return
    if is_left_over(pod, run):
        # It holds a run slot, so it stays in the watch too. With a finalizer, it could hold up its namespace's end.
        if names.FINALIZER in pod["metadata"].get("finalizers", ()):
            cluster.pods.refresh(await client.patch(PODS, namespace, name, unpin_patch(pod)), own=False)
        return
    between_checks = task is not None and task.checks > 0 and task.phase not in FINAL
    stays_for_its_log = between_checks and services.archiver.lacks_log(pod["metadata"])
    if between_checks and not stays_for_its_log:
        await client.delete(PODS, namespace, name, uid=pod["metadata"]["uid"])
    if any(volume["name"] == INPUT_VOLUME for volume in pod["spec"].get("volumes", ())):
        await client.delete(CONFIG_MAPS, namespace, f"{name}-input")
    if task and not between_checks and not has_passed(pod, task) and may_keep_log(pod):
        await keep_log_tail(cluster, pod, passed=False)
        await _forget_old_tail(cluster, pod)
    if (released := await _let_go(cluster, pod, task, CHECKED if stays_for_its_log else None)) is None:
        cluster.pods.remove(pod)
    cluster.pods.refresh(released)
    if stays_for_its_log:
        services.finished_pods.delete_once_copied(pod["metadata"])
    services.finished_pods.count_one()


async def _let_go(cluster: Cluster, pod: Json, task: TaskStatus | None, outcome: str | None) -> Json | None:
    """If a quota or a policy denies the patch that would stop a sidecar, the pod is deleted instead."""
    try:
        return await cluster.client.patch(PODS, *key_of(pod), release_patch(pod, task, cluster.now(), outcome))
    except ApiError as error:
        if not (is_lingering(pod) and is_denied(error.code, str(error))):
            raise
    if task:
        await keep_log_tail(cluster, pod, passed=has_passed(pod, task))
    deleted = await cluster.client.delete(PODS, *key_of(pod), uid=pod["metadata"]["uid"])
    return deleted and await cluster.client.patch(PODS, *key_of(pod), release_patch(deleted, task, cluster.now()))


async def _forget_old_tail(cluster: Cluster, pod: Json) -> None:
    if (forgotten := int(labels(pod)[names.ATTEMPT]) - HISTORY - 1) > 0:
        path, run = Path.of_pod(pod), (annotations(pod)[names.RUN], annotations(pod)[names.RUN_UID])
        for old in (path.pod_name(*run, forgotten), path.name_ahead(*run, forgotten)):
            with contextlib.suppress(ApiError):
                await cluster.client.delete(CONFIG_MAPS, pod["metadata"]["namespace"], f"{old}-log")
