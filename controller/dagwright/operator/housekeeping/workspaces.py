"""Frees the workspaces of finished runs: first in the run's status, and then by deleting the claim."""

import asyncio
import logging
from collections.abc import Iterable

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.engine.requests.restore import is_restored
from dagwright.engine.run import workspace
from dagwright.engine.schedule.retention import is_older
from dagwright.kube.cache import Key, key_of
from dagwright.kube.client import CLAIMS, PODS, RUNS, ApiError
from dagwright.operator.archiver.archiver import Archiver
from dagwright.operator.caches.cluster import Cluster, alone, is_unfinished, labels, needs_work
from dagwright.operator.housekeeping.finished_pods import FinishedPods

log = logging.getLogger(__name__)


def _is_of(claim: Json, run: Json) -> bool:
    return labels(claim).get(names.RUN) == names.label_value(run["metadata"]["name"])


class Workspaces:
    def __init__(self, cluster: Cluster, finished_pods: FinishedPods, archiver: Archiver) -> None:
        self._cluster, self._client, self._finished_pods = cluster, cluster.client, finished_pods
        self._archiver = archiver
        self._by_claim = cluster.runs.index(lambda run: run.get("status", {}).get("workspace"))
        # This is set when the next pass should start early. The first takes up what an earlier leader has left.
        self.due = asyncio.Event()
        self.due.set()
        cluster.runs.listeners.append(self._run_changed)
        cluster.pods.listeners.append(self._pod_changed)
        archiver.listeners.append(self._notice)

    def _run_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        before, after = ((run or {}).get("status", {}) for run in (old, new))
        # A clear has given up the claim for one of another size or class.
        if (
            "workspace" in before
            and "workspaceFreedAt" not in after
            and after.get("freedWorkspaces", [])[-1:] == [before["workspace"]]
        ):
            self.due.set()
        self._notice(new)

    def _pod_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if (key := self._cluster.run_pods.key_for(old)) and not self._cluster.run_pods.key_for(new):
            self._notice(self._cluster.runs.get(key))

    def _notice(self, run: Json | None) -> None:
        if run and self._is_expired(run) and self._is_idle(run):
            self.due.set()

    def _start_a_pass(self, _: Key) -> None:
        self.due.set()

    def _is_idle(self, run: Json) -> bool:
        """Tells whether the run has ended, and nothing is left that could use its workspace."""
        if needs_work(run) or is_restored(run) or "deletionTimestamp" in run["metadata"]:
            return False
        # A parent may still retry what has failed in it.
        parent = self._cluster.parent_of(run) if run["status"]["phase"] != "Succeeded" else None
        return not (self._cluster.run_pods.count(key_of(run)) or (parent and is_unfinished(parent)))

    def _is_expired(self, run: Json) -> bool:
        return workspace.is_expired(run.get("status", {}), self._cluster.now()) and not self._archiver.lacks_logs_of(
            run
        )

    async def spare(self, namespace: str, claims: Iterable[Json]) -> list[tuple[Json, Json]]:
        """Returns the claims that may give way to a quota, each with its run. The first goes first."""
        await self._archiver.settle(namespace)
        now = self._cluster.now()
        found = [
            (claim, run)
            for claim in claims
            for run in self._by_claim[key_of(claim)]
            if _is_of(claim, run) and workspace.may_give_way(run["status"], now) and self._is_idle(run)
            if not self._archiver.is_at_work_on_logs_of(run)
            or is_older(run["status"]["finishedAt"], limits.ARCHIVE_PATIENCE, now)
        ]
        return sorted(found, key=lambda each: workspace.order_of_giving_way(each[1]["status"]))

    async def free(self, claim: Json | None, run: Json, why: str) -> Json:
        """Returns the new run. Fails with 409, and deletes nothing, if it has changed meanwhile, as by a clear."""
        status = workspace.freed(run["status"], self._cluster.now())
        self._cluster.runs.refresh(written := await self._client.put_status(RUNS, run, status))
        self._cluster.events.post(run, "WorkspaceFreed", f"{run['status']['workspace']} is freed, as {why}")
        if claim:
            await self._delete(claim)
        return written

    async def free_if_deleted(self, run: Json) -> Json:
        """Returns a finished run, whose status says so if someone has deleted its claim."""
        claim = await self._client.get(CLAIMS, run["metadata"]["namespace"], run["status"]["workspace"])
        if claim and "deletionTimestamp" not in claim["metadata"]:
            return run
        return await self.free(claim, run, "someone has deleted the claim")

    async def _delete(self, claim: Json) -> None:
        """Kubernetes keeps a claim while any pod refers to it, even one that has ended. So those go too."""
        namespace, name = key_of(claim)
        if "deletionTimestamp" not in claim["metadata"]:
            await self._client.delete(CLAIMS, namespace, name, uid=claim["metadata"]["uid"])
        await self._archiver.settle(namespace)
        selector = f"{names.WORKSPACE}={name},{names.OUTCOME}"
        pods = self._client.list(PODS, namespace, metadata_only=True, labelSelector=selector)
        await self._finished_pods.delete_early([pod["metadata"] async for pod in pods])

    async def _clean_up(self, run: Json, claims: dict[tuple[str, str], Json], *, is_idle: bool) -> None:
        namespace, status = run["metadata"]["namespace"], run["status"]
        for name in status.get("freedWorkspaces", ()):
            if (left := claims.get((namespace, name))) and _is_of(left, run):
                await self._delete(left)
        if not (is_idle and "workspace" in status):
            return
        claim = claims.get((namespace, status["workspace"]))
        if claim is None or "deletionTimestamp" in claim["metadata"]:
            await self.free_if_deleted(run)
        elif self._is_expired(run) and _is_of(claim, run):
            await self.free(claim, run, "the run has succeeded")

    async def clean_up(self) -> None:
        """Frees what has expired, and deletes the claims that are freed and still there."""
        self.due.clear()
        watches = self._cluster.watches
        current = [namespace for namespace in self._cluster.namespaces if watches.are_current(namespace)]
        for namespace in set(self._cluster.namespaces).difference(current):
            watches.put_off((namespace or "", ""), self._start_a_pass)
        # The runs are looked at first, so the claim of one that is idle was made before the list.
        runs = [
            (run, self._is_idle(run))
            for run in self._cluster.runs.all()
            if run.get("status", {}).keys() & {"workspace", "freedWorkspaces"}
        ]
        spaces = {run["metadata"]["namespace"] for run, _ in runs}
        for namespace in (each for each in current if spaces and each in (None, *spaces)):
            try:
                listed = self._client.list(CLAIMS, namespace, metadata_only=True, labelSelector=names.RUN)
                claims = {key_of(claim): claim async for claim in listed}
            except ApiError as error:
                log.warning("freeing workspaces is put off: %s", error)
                continue
            for run, is_idle in (each for each in runs if namespace in (None, each[0]["metadata"]["namespace"])):
                with alone(run["metadata"]):
                    try:
                        await self._clean_up(run, claims, is_idle=is_idle)
                    except ApiError as error:
                        if error.code not in (404, 409):
                            self._cluster.events.post(run, "WorkspaceNotFreed", str(error)[:1000], warning=True)
