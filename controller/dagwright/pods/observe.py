"""Reads what a pod says about its attempt. The main container's state decides, as the pod's phase lags it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.run import Awaited
from dagwright.api.task import Task
from dagwright.engine.status.reasons import Reason
from dagwright.engine.task.observations import Ended, NotCreated, Observation, Outcome, Running, Starting, Stopping
from dagwright.pods.resources import with_requests
from dagwright.pods.secrets import log_may_hold_secret, mentions_secret
from dagwright.runner.protocol import ALL_MESSAGES_BYTES, MESSAGE_BYTES, Report
from dagwright.tasks.results import Exit, result_of, unprepared

_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_STARTING = NotCreated()


@dataclass(frozen=True)
class NodeState:
    # It was deleted or marked out of service, so nothing runs there any more.
    gone: bool = False
    responds: bool = True


def node_state(node: Json | None) -> NodeState:
    if node is None or any(t["key"] == "node.kubernetes.io/out-of-service" for t in node["spec"].get("taints", ())):
        return NodeState(gone=True)
    return NodeState(responds=_condition(node, "Ready").get("status") in ("True", "False"))


def _condition(owner: Json, kind: str) -> Json:
    return next((c for c in owner.get("status", {}).get("conditions", ()) if c["type"] == kind), {})


def _time(text: str | None) -> datetime | None:
    # A container that never started has the zero time.
    return datetime.fromisoformat(text) if text and not text.startswith("1970") else None


def main_container(pod: Json) -> Json:
    found: Json = next(container for container in pod["spec"]["containers"] if container["name"] == names.MAIN)
    return found


def main_state(pod: Json) -> Json:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    state: Json = next((status["state"] for status in statuses if status["name"] == names.MAIN), {})
    return state


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def disruption(pod: Json) -> tuple[str, str] | None:
    """Returns the reason and message, if something other than the task is ending the pod."""
    status, target = pod.get("status", {}), _condition(pod, "DisruptionTarget")
    if target.get("status") == "True":
        return "Evicted", f"the pod was evicted: {target.get('message') or target.get('reason')}"
    if "deletionTimestamp" in pod["metadata"]:
        return "PodDeleted", "the pod was deleted"
    if status.get("reason") and has_ended(pod):
        return status["reason"], status.get("message", "the kubelet stopped the pod")
    deadline, since = pod["spec"].get("activeDeadlineSeconds"), _time(status.get("startTime"))
    until = _time(main_state(pod).get("terminated", {}).get("finishedAt"))
    if deadline and since and until and until >= since + timedelta(seconds=deadline):
        return "DeadlineExceeded", "the pod passed its activeDeadlineSeconds"
    return None


def _of_the_runtime(pod: Json, message: str) -> str:
    """Returns why a container could not start, unless that could quote a variable that comes from a Secret."""
    spec = pod["spec"]
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    expanded = (word for each in containers for word in (*each.get("command", ())[:1], *each.get("args", ())[:1]))
    paths = (mount.get("subPathExpr", "") for each in containers for mount in each.get("volumeMounts", ()))
    quotes_a_variable = re.search(r"(?i)environment|setenv|\benv\b.*=", message) or any(
        "$(" in text.replace("$$", "") for text in (*expanded, *paths)
    )
    if quotes_a_variable and mentions_secret(containers):
        return "the container could not start; see kubectl describe pod, as the reason could hold a secret"
    return message


def _exited(pod: Json, task: Task, terminated: Json, cause: tuple[str, str] | None, log_tail: bytes) -> Ended:
    spec, code, reason = pod["spec"], terminated["exitCode"], terminated.get("reason")
    containers = sum(len(spec.get(group, ())) for group in ("containers", "initContainers", "ephemeralContainers"))
    message = terminated.get("message", "")
    main = main_container(pod)
    if reason == "StartError":
        message = _of_the_runtime(pod, message)
    elif code and log_may_hold_secret(pod) and (task.container or not Report(message).from_runner):
        message = ""
    limit_bytes = min(MESSAGE_BYTES, ALL_MESSAGES_BYTES // containers)
    told = ended = result_of(task, Exit(code, message, limit_bytes, log_tail))
    was_killed = reason == Reason.OUT_OF_MEMORY or (not task.container and Report(message).out_of_memory)
    if was_killed and (not code or ended.outcome is Outcome.SKIPPED):
        # The task has overlooked the death of one of its processes, so its result is not to be trusted.
        ended, code = Ended(Outcome.FAILED), 1
    if not ended.vouched:
        if cause:
            ended = Ended(Outcome.INTERRUPTED, *cause)
        elif reason == "ContainerStatusUnknown":
            ended = Ended(Outcome.INTERRUPTED, "PodLost", "the kubelet lost track of the container")
        elif (reason, code) == ("Unknown", 255):
            # containerd says this of a container that has gone when it starts again, as after a reboot.
            ended = Ended(Outcome.INTERRUPTED, "PodLost", "the node restarted, or its runtime lost the container")
        elif code and was_killed:
            limit = main.get("resources", {}).get("limits", {}).get("memory")
            remedy = (
                f"its limit is {limit}; raise resources.limits.memory" if limit else "set resources.requests.memory"
            )
            ended = Ended(Outcome.FAILED, Reason.OUT_OF_MEMORY, f"the task ran out of memory; {remedy}")
        elif reason == "StartError":
            remedy = (
                ""
                if task.container
                else f"; the image needs {'bash' if task.bash else 'Python'}, unlike for a container task"
            )
            # Only a failure to execute the command lasts. The runtime's own trouble may pass.
            _, of_the_command, detail = message.rpartition("unable to start container process: ")
            lasts = bool(task.sensor and of_the_command and detail.startswith("exec"))
            ended = Ended(Outcome.FAILED, reason, detail + remedy, final=lasts)
    return replace(
        ended,
        started_at=_time(terminated.get("startedAt")),
        finished_at=_time(terminated.get("finishedAt")),
        branch=pod["metadata"].get("annotations", {}).get(names.BRANCH),
        usage=with_requests(told.usage, main),
        ready_at=told.ready_at,
        checks=told.checks,
        lack=ended.lack and ended.lack._replace(node=spec.get("nodeName")),
    )


def sidecars_of(pod: Json) -> set[str]:
    return {each["name"] for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy") == "Always"}


def _failed_init(pod: Json) -> Ended | None:
    sidecars = sidecars_of(pod)
    for status in pod["status"].get("initContainerStatuses", ()):
        if (code := status["state"].get("terminated", {}).get("exitCode")) and status["name"] not in sidecars:
            report = Report(status["state"]["terminated"].get("message", ""))
            if status["name"] == names.UNPACKER and report.from_runner:
                return unprepared(report)
            log = f"kubectl logs {pod['metadata']['name']} -c {status['name']}"
            return Ended(
                Outcome.FAILED, "InitContainerFailed", f"{status['name']} ended with exit code {code}; see {log}"
            )
    return None


def why_not_started(pod: Json) -> tuple[str, str]:
    if (scheduled := _condition(pod, "PodScheduled")).get("status") == "False":
        return scheduled.get("reason", "Unschedulable"), scheduled.get("message", "no node was found")
    for group in ("initContainerStatuses", "containerStatuses"):
        for status in pod.get("status", {}).get(group, ()):
            waiting = status["state"].get("waiting", {})
            if waiting.get("reason") not in (None, *_ORDINARY_WAITS):
                message = waiting.get("message", "")
                # These come from the container runtime. The kubelet's own messages name keys, and no values.
                is_the_runtimes = waiting["reason"] in ("CreateContainerError", "RunContainerError", "CrashLoopBackOff")
                return waiting["reason"], _of_the_runtime(pod, message) if is_the_runtimes else message
    return _STARTING.reason, _STARTING.message


def waits_for_workspace_node(pod: Json) -> bool:
    """Tells whether the scheduler last kept a workspace's pod off some node by the affinity that Dagwright gave it."""
    terms = pod["spec"].get("affinity", {}).get("podAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    selected_by = [list(term.get("labelSelector", {}).get("matchLabels", ())) for term in terms or ()]
    has_only_ours = selected_by == [[names.WORKSPACE]]
    is_waiting = "nodeName" not in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
    return has_only_ours and is_waiting and "pod affinity rules" in _condition(pod, "PodScheduled").get("message", "")


def needs_events(pod: Json, task: Task) -> bool:
    """Tells whether only the pod's events can tell an eviction from an ordinary end.

    A kubelet that evicts a pod leaves no mark on it if the container then exits 0. But it tears the sandbox down in
    the same step, whereas after an ordinary end the sandbox stays for another second.
    """
    terminated = main_state(pod).get("terminated")
    if not terminated or disruption(pod) or _condition(pod, "PodReadyToStartContainers").get("status") != "False":
        return False
    return task.container is not None or Report(terminated.get("message", "")).interrupted


def _eviction(events: Iterable[Json]) -> tuple[str, str] | None:
    told = (event["message"] for event in events if event.get("reason") in ("Evicted", "Preempting"))
    return next((("Evicted", f"the pod was evicted: {message}") for message in told), None)


def observe(pod: Json, task: Task, node: NodeState, log_tail: bytes = b"", events: Iterable[Json] = ()) -> Observation:
    uid, node_name = pod["metadata"]["uid"], pod["spec"].get("nodeName")
    state, cause = main_state(pod), disruption(pod) or _eviction(events)
    if has_ended(pod) and not cause and (failed := _failed_init(pod)):
        return failed
    if terminated := state.get("terminated"):
        return _exited(pod, task, terminated, cause, log_tail)
    if cause and (node_name is None or (cause[1].startswith("Pod was rejected") and "running" not in state)):
        # A pod that is only marked for eviction can still be bound.
        if node_name or has_ended(pod) or "deletionTimestamp" in pod["metadata"]:
            return Ended(Outcome.NEVER_RAN, *cause)
    elif cause or has_ended(pod):
        reason, message = cause or ("PodLost", "the pod ended with no word of its container")
        # When a node is lost, the control plane fails the pod and leaves the container's state as it was.
        kubelet_said_so = has_ended(pod) and "running" not in state and node.responds
        if node.gone or kubelet_said_so:
            return Ended(Outcome.INTERRUPTED, "NodeLost" if node.gone else reason, message)
        if not node.responds:
            advice = "delete the Node, or taint it node.kubernetes.io/out-of-service, once it is certainly off"
            return Stopping(uid, node_name, "NodeUnreachable", f"{message}, but {node_name} does not respond; {advice}")
        return Stopping(uid, node_name, reason, message)
    if "running" in state:
        return Running(uid, node_name, _time(state["running"].get("startedAt")) or _created(pod))
    return starting(pod)


def starting(pod: Json) -> Starting:
    reason, message = why_not_started(pod)
    awaited = (secret := re.search(r'secret "([^"]+)" not found', message)) and Awaited(secret=secret[1])
    return Starting(pod["metadata"]["uid"], pod["spec"].get("nodeName"), _created(pod), reason, message, awaited)


def _created(pod: Json) -> datetime:
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
