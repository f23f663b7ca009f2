"""Builds the pod that checks an output for secrets, and reads its answer.

The controller may not read Secrets, and a `container` task or `bash` in the user's image has no runner to check.
"""

from dagwright.api import names
from dagwright.api.fields import Json, map_at
from dagwright.api.quantities import exactly
from dagwright.api.task import Task
from dagwright.engine.definition.merge import POD_SPEC, merge, without_unset
from dagwright.engine.task.observations import Ended
from dagwright.pods.delivery import literal
from dagwright.pods.manifest import CONTAINER_SECURITY, PodSetting
from dagwright.pods.observe import main_container
from dagwright.pods.platform import EVICTION_MARKS
from dagwright.pods.secrets import secrets_of
from dagwright.runner import output_check
from dagwright.tasks.results import is_unchecked

# These decide where a pod may run, and what it may mount and read.
_AS_THE_TASKS = (
    "serviceAccountName",
    "securityContext",
    "imagePullSecrets",
    "tolerations",
    "nodeSelector",
    "priorityClassName",
)
# A quota can insist that a pod asks for these. The check asks for what the task did, within these bounds.
_BOUNDS = {"cpu": ("0", "500m"), "memory": ("64Mi", "256Mi")}


def _modest(resources: Json) -> Json:
    return {
        part: {
            name: sorted((given[name], *bounds), key=exactly)[1] for name, bounds in _BOUNDS.items() if name in given
        }
        for part, given in resources.items()
        if part != "claims"
    }


def _same(resources: Json) -> Json:
    return {
        part: {name: given[name] for name in given if name in (*_BOUNDS, "ephemeral-storage")}
        for part, given in resources.items()
        if part != "claims"
    }


def needs_check(pod: Json, task: Task, ended: Ended) -> bool:
    if task.has_python or not is_unchecked(task, ended):
        return False
    main = main_container(pod)
    may_have_some = (
        "envFrom" in main or "volumeMounts" in main or any("valueFrom" in each for each in main.get("env", ()))
    )
    return may_have_some and secrets_of({}, pod["spec"]).reach_the_task


def check_name(pod: Json) -> str:
    return f"{pod['metadata']['name'][:46].rstrip('-')}-check-{names.digest(pod['metadata']['uid'])}"


def check_pod(pod: Json, output: str, setting: PodSetting, *, modest: bool = True) -> Json:
    """Returns a pod with only the Secrets of the task's pod, which owns it.

    A namespace's rules can refuse a `modest` one. The other asks for just what they have allowed the task.
    """
    sized = _modest if modest else _same
    metadata, spec, main = pod["metadata"], pod["spec"], main_container(pod)
    secrets = secrets_of({}, spec)
    mounts = [
        mount
        for mount in main.get("volumeMounts", ())
        if any(f"{path}/".startswith(f"{mount['mountPath']}/") for path in secrets.known["paths"])
    ]
    asked = output_check.variables_for(secrets.known, output)
    container = CONTAINER_SECURITY | {
        "name": names.MAIN,
        "image": setting.default_image,
        "command": ["python3", *output_check.ARGS],
        "env": [each for each in main.get("env", ()) if "secretKeyRef" in each.get("valueFrom", {})]
        + [{"name": name, "value": literal(value)} for name, value in asked.items()],
        "envFrom": [each for each in main.get("envFrom", ()) if "secretRef" in each] + secrets.copies,
        "volumeMounts": mounts,
        "resources": sized(main.get("resources", {})),
    }
    own = {key: spec[key] for key in _AS_THE_TASKS if key in spec} | {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": [each for each in spec.get("volumes", ()) if any(each["name"] == m["name"] for m in mounts)],
    }
    own |= {"resources": sized(spec["resources"])} if "resources" in spec else {}
    theirs = {key: value for key, value in metadata.get("labels", {}).items() if not key.startswith(names.GROUP)}
    marks = {key: value for key, value in metadata.get("annotations", {}).items() if key in EVICTION_MARKS}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    return {
        "metadata": {
            "name": check_name(pod),
            "labels": theirs | {key: metadata["labels"][key] for key in (names.PIPELINE, names.RUN)},
            "annotations": without_unset(map_at(setting.template, "metadata", "annotations")) | marks,
            "ownerReferences": [owner],
        },
        "spec": without_unset(merge(setting.template.get("spec", {}), own, POD_SPEC)),
    }
