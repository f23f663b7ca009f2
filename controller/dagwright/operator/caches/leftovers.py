"""Knows the deleted runs that may still have a process, and so keep their run slot and their date."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.kube.cache import Key, key_of
from dagwright.operator.caches.cluster import (
    Cluster,
    annotations,
    has_teardown_finalizer,
    is_active,
    labels,
    pipeline_key,
)
from dagwright.pods.release import is_live

# This stands for any pod that was being created as its run was deleted.
_UNSEEN_POD = ""


def _uid_unless_gone(run: Json | None) -> str | None:
    if run is None or ("deletionTimestamp" in run["metadata"] and not has_teardown_finalizer(run)):
        return None
    return str(run["metadata"]["uid"])


def is_left_over(pod: Json, run: Json | None) -> bool:
    """Tells whether a task's pod has outlived its run. `run` is the one that has that name now."""
    marks = annotations(pod)
    is_of_a_task = marks.keys() >= {names.PIPELINE, names.RUN, names.RUN_UID} and names.CALLBACK not in labels(pod)
    return is_of_a_task and marks[names.RUN_UID] != _uid_unless_gone(run) and is_active(pod) and is_live(pod)


class Leftover(NamedTuple):
    """This is what is known of a deleted run."""

    name: str
    uid: str
    # It is None if the run was not given its date.
    date: datetime | None
    backfill: str
    parent: str

    @classmethod
    def of(cls, name: str, uid: str, date: str, marks: Mapping[str, str]) -> "Leftover":
        try:
            moment = datetime.fromisoformat(date).astimezone(UTC)
        except (ValueError, OverflowError):
            moment = None
        return cls(name, uid, moment, marks.get(names.BACKFILL_UID, ""), marks.get(names.PARENT_UID, ""))


class Leftovers:
    """Works them out from the cached pods, so a restart loses none, and none outlasts its pods."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # These are by pipeline and UID. Each comes with the names of its live pods.
        self._found: dict[Key, dict[str, tuple[Leftover, set[str]]]] = {}
        # These have the pipeline and UID under which each pod is listed, and each run whose pods may yet be created.
        self._pods: dict[Key, tuple[Key, str]] = {}
        self._unsettled: dict[Key, list[tuple[Key, str]]] = {}
        # Each is called with a pipeline, one of its deleted runs, and whether that has come or gone.
        self.listeners: list[Callable[[Key, Leftover, bool], None]] = []
        cluster.runs.listeners.append(self._run_changed)
        cluster.pods.listeners.append(self._pod_changed)

    def __getitem__(self, pipeline: Key) -> list[Leftover]:
        return [leftover for leftover, _ in self._found.get(pipeline, {}).values()]

    def settle(self, run: Key) -> None:
        """Is told that a run has been reconciled, so that no pod of a deleted one is still being created."""
        for pipeline, uid in self._unsettled.pop(run, ()):
            self._drop(pipeline, uid, _UNSEEN_POD)

    def _run_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        if (uid := _uid_unless_gone(old)) == _uid_unless_gone(new):
            return
        key = key_of(new or old or {})
        if old and uid and (status := old.get("status", {})).get("phase") == "Running":
            date = status.get("logicalDate", "") if "logicalDate" in old["spec"] else ""
            self._unsettled.setdefault(key, []).append((pipeline_key(old), uid))
            self._add(pipeline_key(old), Leftover.of(key[1], uid, date, annotations(old)), _UNSEEN_POD)
        for pod in self._cluster.run_pods[key]:
            self._pod_changed(pod, pod, False)

    def _pod_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        namespace, name = key = key_of(new or old or {})
        before, marks = self._pods.pop(key, None), annotations(new) if new else {}
        if new and is_left_over(new, self._cluster.runs.get((namespace, marks.get(names.RUN, "")))):
            pipeline, uid = self._pods[key] = (namespace, marks[names.PIPELINE]), marks[names.RUN_UID]
            self._add(pipeline, Leftover.of(marks[names.RUN], uid, marks.get(names.LOGICAL_DATE, ""), marks), name)
        if before and before != self._pods.get(key):
            self._drop(*before, name)

    def _add(self, pipeline: Key, leftover: Leftover, pod: str) -> None:
        found = self._found.setdefault(pipeline, {})
        if leftover.uid in found:
            found[leftover.uid][1].add(pod)
            return
        found[leftover.uid] = leftover, {pod}
        for listener in self.listeners:
            listener(pipeline, leftover, True)

    def _drop(self, pipeline: Key, uid: str, pod: str) -> None:
        leftover, pods = self._found.get(pipeline, {}).get(uid, (None, set()))
        pods.discard(pod)
        if leftover is None or pods:
            return
        del self._found[pipeline][uid]
        if not self._found[pipeline]:
            del self._found[pipeline]
        for listener in self.listeners:
            listener(pipeline, leftover, False)
