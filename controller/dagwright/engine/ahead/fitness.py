"""Tells whether a task does the same in a pod that has started before its turn."""

import re

from dagwright.api import names
from dagwright.api.fields import Json, map_at, maps_at
from dagwright.api.task import EnvVar, Task
from dagwright.engine.definition.graph import Node
from dagwright.engine.definition.merge import POD, merge, without_unset
from dagwright.kinds.base import ServiceKind
from dagwright.runner.protocol import AIRFLOW_CALLABLE

# Python, the C library or a library that the runner loads while it waits reads these when it starts.
READ_AT_START = re.compile(r"(PYTHON|LD_|LC_|MALLOC_|GLIBC_|OPENSSL_|_?AIRFLOW_).*|LANG|LANGUAGE|TZ|PATH|HOME|TMPDIR")
# A task with one of these rules is not expected to run.
_FOR_FAILURES = ("all_failed", "one_failed", "all_skipped")
# A volume of another kind is attached to a node, or is filled, when the pod starts.
_PLAIN_VOLUMES = {"name", "emptyDir", "configMap", "secret", "projected", "downwardAPI"}
# These fields of the task's container do nothing before the task does.
_INERT = {"name", "image", "imagePullPolicy", "env", "envFrom", "resources", "securityContext", "volumeMounts", "ports"}


def reads_an_output(variable: EnvVar) -> bool:
    return "outputs" in (variable.value or "").partition("{{")[2]


def loads_airflow(task: Task) -> bool:
    return task.python is not None and task.python.callable == AIRFLOW_CALLABLE


def _template(task: Task, clusters: Json) -> Json:
    return without_unset(merge(clusters, task.pod_template, POD)) if clusters or task.pod_template else {}


def may_change_secrets(task: Task, clusters: Json) -> bool:
    """Tells whether the task has a token for the API server. `clusters` is the pod template of the cluster."""
    spec = map_at(_template(task, clusters), "spec")
    is_mounted = spec.get("automountServiceAccountToken", "serviceAccountName" in spec)
    return bool(task.resource or is_mounted or "serviceAccountToken" in str(spec.get("volumes")))


def reads_secrets(task: Task, clusters: Json) -> bool:
    """A pod reads its Secrets and ConfigMaps when it starts."""
    has_own = task.connections or any(each.value_from for each in task.env)
    in_template = re.search("(?i)secret|configmap", str(_template(task, clusters)))
    return bool(has_own or in_template or (isinstance(task.body, ServiceKind) and task.body.secret))


def _is_pulled_each_time(image: str | None, main: Json) -> bool:
    """An earlier task may be building such an image."""
    if not (image := main.get("image", image)) or "@" in (name := str(image).rpartition("/")[2]):
        return False
    is_latest = name.partition(":")[2] in ("", "latest")
    return bool(main.get("imagePullPolicy", "Always" if is_latest else None) == "Always")


def can_wait(node: Node, clusters: Json) -> bool:
    task = node.task
    if not (task.start_ahead and node.has_pod and task.has_python) or task.resource or task.for_each:
        return False
    if any(each.task.teardown or each.task.trigger_rule in _FOR_FAILURES for each in node.with_groups()):
        return False
    if isinstance(task.body, ServiceKind) and "{{" in task.body.secret:
        return False
    if any(reads_an_output(each) and READ_AT_START.fullmatch(each.name) for each in task.env):
        return False
    spec = map_at(_template(task, clusters), "spec")
    containers = {each.get("name"): each for each in maps_at(spec, "containers")}
    main = containers.pop(names.MAIN, {})
    # These run, or count, from the pod's start.
    begins_early = spec.keys() & {"initContainers", "activeDeadlineSeconds", "resourceClaims"} or main.keys() - _INERT
    # These would look into the workspace, or make folders there, before the earlier tasks have filled it.
    variables = [*(each.model_dump() for each in task.env), *maps_at(main, "env")]
    read_early = [each for each in variables if READ_AT_START.fullmatch(str(each.get("name")))]
    if "workspace" in str([read_early, main.get("volumeMounts")]):
        return False
    has_claims = any(volume.keys() - _PLAIN_VOLUMES for volume in maps_at(spec, "volumes"))
    return not (containers or begins_early or has_claims or _is_pulled_each_time(task.image, main))
