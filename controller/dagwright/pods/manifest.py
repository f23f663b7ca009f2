"""An attempt as a pod: one container, no init container, and no volume that it does not need."""

from dataclasses import dataclass
from typing import Any

from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.api.pipeline import Workspace
from dagwright.api.task import EnvVar, Task
from dagwright.engine.definition.merge import merge
from dagwright.engine.run.facts import Facts
from dagwright.engine.scopes import task_to_start
from dagwright.engine.task.path import Instance
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.kinds.base import ServiceKind
from dagwright.pods.delivery import delivery, literal, mounted, with_main
from dagwright.pods.reports import is_worth_a_report
from dagwright.runner.protocol import WORKSPACE_VARIABLE
from dagwright.tasks.kinds import process_for
from dagwright.tasks.process import Process

_NOBODY_IN_PARTICULAR = 65532

# What the `restricted` Pod Security level asks for.
_POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": _NOBODY_IN_PARTICULAR,
    "runAsGroup": _NOBODY_IN_PARTICULAR,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_CONTAINER_SECURITY = {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}


@dataclass(frozen=True)
class Launch:
    pod: Json
    # A ConfigMap to create first, if the job is too large for the pod's environment.
    input: Json | None


def child_metadata(run: RunIdentity, name: str) -> Json:
    """For what is deleted with the run. Nothing is copied from it: a tracking label would have Argo CD prune it."""
    owner = {"apiVersion": names.API_VERSION, "kind": "PipelineRun", "name": run.name, "uid": run.uid}
    return {
        "name": name,
        "labels": {names.PIPELINE: names.label_value(run.pipeline), names.RUN: names.label_value(run.name)},
        "ownerReferences": [owner | {"controller": True}],
    }


def config_map(run: RunIdentity, name: str, **content: Json) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": child_metadata(run, name), "immutable": True} | content


def workspace_claim(run: RunIdentity, workspace: Workspace) -> Json:
    spec = {"accessModes": [workspace.access_mode], "resources": {"requests": {"storage": workspace.size}}}
    name = f"{names.slug(run.name, 40)}-workspace-{names.digest(run.uid)}"
    return {"metadata": child_metadata(run, name), "spec": spec | {"storageClassName": workspace.storage_class_name}}


def _metadata(facts: Facts, instance: Instance) -> Json:
    status = instance.status_in(facts.status)
    labels = {
        names.TASK: instance.task and names.label_value(instance.task),
        names.INDEX: instance.group == "items" and str(instance.position),
        names.CALLBACK: instance.group == "callbacks" and instance.event,
        names.POOL: status.pool and names.label_value(status.pool),
        names.ATTEMPT: str(status.attempt),
        names.ACTIVE: "true",
        # A restored pod would run again.
        "velero.io/exclude-from-backup": "true",
    }
    ours = {
        "labels": {key: value for key, value in labels.items() if value},
        "annotations": {
            names.PIPELINE: facts.run.pipeline,
            names.RUN: facts.run.name,
            names.RUN_UID: facts.run.uid,
            names.TASK: instance.task,
            names.INSTANCE: "/".join(instance),
            "kubectl.kubernetes.io/default-container": names.MAIN,
        },
        "finalizers": [names.FINALIZER],
    }
    metadata: Json = merge(child_metadata(facts.run, str(status.pod)), ours)
    return metadata


def _mentions_secret(value: Any) -> bool:
    if isinstance(value, dict):
        named = any("secret" in key.lower() and key != "imagePullSecrets" for key in value)
        return named or _mentions_secret(list(value.values()))
    return isinstance(value, list) and any(map(_mentions_secret, value))


def _variable(variable: EnvVar) -> Json:
    if variable.value_from is not None:
        return {"name": variable.name, "valueFrom": variable.value_from}
    return {"name": variable.name, "value": literal(variable.value or "")}


def _base_spec(task: Task, process: Process, default_image: str) -> Json:
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": "serviceAccountName" in task.pod_template.get("spec", {}),
        "enableServiceLinks": False,
        "securityContext": _POD_SECURITY,
    } | with_main(
        image=task.image or default_image,
        env=[*map(_variable, process.env)],
        envFrom=[{"secretRef": {"name": name}, "prefix": prefix} for name, prefix in process.connections.items()],
        resources=task.resources.model_dump(exclude_defaults=True),
    )


def _workspace(facts: Facts, task: Task) -> list[Json]:
    claim, workspace = facts.status.workspace, facts.definition.spec.workspace
    has_no_use_for_it = isinstance(task.body, ServiceKind) and not task.body.names_a_workspace_file
    if not (claim and workspace) or has_no_use_for_it:
        return []
    parts = mounted(
        "dagwright-workspace", facts.run.workspace, {"persistentVolumeClaim": {"claimName": claim}}, WORKSPACE_VARIABLE
    )
    parts.append({"securityContext": {"fsGroup": _NOBODY_IN_PARTICULAR, "fsGroupChangePolicy": "OnRootMismatch"}})
    if workspace.access_mode == "ReadWriteOnce":
        # Only one node at a time can have the volume, so pods that run together must share that node.
        term = {"labelSelector": {"matchLabels": {names.WORKSPACE: claim}}, "topologyKey": "kubernetes.io/hostname"}
        parts.append({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
    return parts


def _secured(container: Json) -> Json:
    given = {key: value for key, value in container.items() if value not in ([], {})}
    # The API server refuses a privileged container that may not gain privileges.
    secured: Json = given if given.get("securityContext", {}).get("privileged") else merge(_CONTAINER_SECURITY, given)
    return {"name": container["name"]} | secured


def launch_for(facts: Facts, instance: Instance, default_image: str, under: Json, report: Json | None = None) -> Launch:
    """`under` is the pod template that every task's own is merged over. Raises Invalid or TaskError.

    `report` is what the pod needs to send one.
    """
    task, metadata = task_to_start(facts, instance), _metadata(facts, instance)
    written = task.pod_template.get("spec")
    task = task.model_copy(update={"pod_template": merge(under, task.pod_template)})
    process, unknown_secrets = process_for(task, facts.definition.spec.files), _mentions_secret(task.pod_template)
    work = delivery(task, process, facts, metadata["name"], unknown_secrets=unknown_secrets)
    if workspace := _workspace(facts, task):
        metadata["labels"][names.WORKSPACE] = facts.status.workspace
    spec = _base_spec(task, process, default_image)
    own = with_main(**{key: value for key, value in spec["containers"][0].items() if key in ("env", "resources")})
    # The task's own env and resources win over the cluster's template, and its own template wins over all.
    asked = report if is_worth_a_report(facts.definition, instance, task) else None
    for part in (*work.parts, *workspace, asked, under.get("spec"), own, written):
        spec = merge(spec, part)
    # The end of the log explains a failure in the run's status, unless it could hold a secret.
    if not (unknown_secrets if work.masked else _mentions_secret(spec)):
        spec = merge(with_main(terminationMessagePolicy="FallbackToLogsOnError"), spec)
    for group in ("containers", "initContainers"):
        if group in spec:
            spec[group] = [_secured(container) for container in spec[group]]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": merge(task.pod_template.get("metadata", {}), metadata),
        "spec": spec,
    }
    return Launch(pod, work.input and config_map(facts.run, f"{metadata['name']}-input", binaryData=work.input))
