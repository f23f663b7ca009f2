"""Builds the changes that stop a pod and that let go of it."""

from datetime import datetime

from dagwright.api import limits, names
from dagwright.api.fields import Json
from dagwright.api.run import Phase, TaskStatus
from dagwright.engine.schedule.dates import shown
from dagwright.engine.task.branches import branch_annotation
from dagwright.pods.observe import has_ended, main_state
from dagwright.pods.secrets import log_may_hold_secret
from dagwright.runner.protocol import without_frame

# Unlike deleting the pod, this keeps its log.
STOP_PATCH: Json = {"spec": {"activeDeadlineSeconds": 1}}
SUCCEEDED = "succeeded"
# The kubelet answers 200 with this when the container has been cleaned up.
_NO_LOG = b"unable to retrieve container logs"


def is_live(pod: Json) -> bool:
    never_will_be = "deletionTimestamp" in pod["metadata"] and "nodeName" not in pod["spec"]
    return not (has_ended(pod) or never_will_be or "terminated" in main_state(pod))


def has_passed(pod: Json, task: TaskStatus | None) -> bool:
    return task is not None and task.pod == pod["metadata"]["name"] and task.phase in (Phase.SUCCEEDED, Phase.SKIPPED)


def is_lingering(pod: Json) -> bool:
    """Tells whether a sidecar may still run, with nothing to stop it."""
    return len(pod["spec"]["containers"]) > 1 and not (has_ended(pod) or "deletionTimestamp" in pod["metadata"])


def may_keep_log(pod: Json) -> bool:
    return not log_may_hold_secret(pod) and "terminated" in main_state(pod)


def log_tail_map(pod: Json, log: bytes, now: datetime, *, passed: bool) -> Json | None:
    """Returns a ConfigMap for the end of a log, if there is one. It has the pod's owner, so it outlives the pod.

    That of a success is marked like its pod, and expires when that would have.
    """
    if log.startswith(_NO_LOG) or not (tail := without_frame(log).encode()[-limits.LOG_TAIL_BYTES :]):
        return None
    metadata = pod["metadata"]
    kept = (names.PIPELINE, names.RUN, names.TASK, names.INDEX, names.ATTEMPT)
    labels = {key: metadata["labels"][key] for key in kept if key in metadata["labels"]}
    return {
        "metadata": {
            "name": f"{metadata['name']}-log",
            "labels": labels | ({names.OUTCOME: SUCCEEDED} if passed else {}),
            "annotations": {names.RELEASED_AT: metadata.get("annotations", {}).get(names.RELEASED_AT, shown(now))},
            "ownerReferences": metadata.get("ownerReferences"),
        },
        "immutable": True,
        "data": {"log": tail.decode(errors="replace")},
    }


def unpin_patch(pod: Json) -> Json:
    """Returns a strategic merge patch that takes the finalizer off, and leaves the pod in the controller's watch."""
    return {"metadata": {"uid": pod["metadata"]["uid"], "$deleteFromPrimitiveList/finalizers": [names.FINALIZER]}}


def release_patch(pod: Json, task: TaskStatus | None, now: datetime, outcome: str | None = None) -> Json:
    """Returns a strategic merge patch that takes the pod out of the controller's watch and stops any sidecar."""
    annotations, passed = {names.RELEASED_AT: shown(now)}, has_passed(pod, task)
    if passed and task and task.chosen is not None and names.BRANCH not in pod["metadata"].get("annotations", {}):
        annotations[names.BRANCH] = branch_annotation(task.chosen)
    metadata = {
        "uid": pod["metadata"]["uid"],
        "labels": {names.ACTIVE: None, names.OUTCOME: outcome or (SUCCEEDED if passed else "failed")},
        "annotations": annotations,
        # Half of a pod's size in etcd, and of the cost of this write.
        "managedFields": [{}],
        "$deleteFromPrimitiveList/finalizers": [names.FINALIZER],
    }
    return {"metadata": metadata} | (STOP_PATCH if is_lingering(pod) else {})
