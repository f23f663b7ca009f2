"""Turns an attempt into a pod with one container, no init container, and no volume that it does not need."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from dagwright.api import names
from dagwright.api.fields import Json, map_at
from dagwright.api.pipeline import Workspace
from dagwright.api.task import UNSET, EnvVar, Task
from dagwright.engine.definition.merge import POD, POD_SPEC, merge, without_unset
from dagwright.engine.run.view import RunView
from dagwright.engine.task.instance import Instance
from dagwright.engine.templating.rendering import Rendered, RunIdentity
from dagwright.pods.code import with_cluster_template, with_unpacker, with_uv
from dagwright.pods.delivery import delivery, literal, mounted, with_main
from dagwright.pods.objects import for_follow_up, object_has_secrets, order_for
from dagwright.pods.platform import Platform
from dagwright.pods.reports import is_worth_a_report
from dagwright.pods.resources import with_memory
from dagwright.pods.secrets import mentions_secret, secrets_of
from dagwright.pods.store import StoreAddress, store_parts
from dagwright.pods.store_keys import StoreKeys, keys_of
from dagwright.runner.protocol import WORKSPACE_VARIABLE, TaskError
from dagwright.tasks.kinds import process_for
from dagwright.tasks.outputs import store_orders
from dagwright.tasks.prepared import code_of, prepared_process
from dagwright.tasks.process import Process

# The `restricted` Pod Security level asks for these.
CONTAINER_SECURITY = {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}


@dataclass(frozen=True)
class Launch:
    pod: Json
    # This ConfigMap is to be created first, if the job is too large for the pod's environment.
    input: Json | None
    # This is the job of a pod that was started ahead.
    job: Json | None = None


@dataclass(frozen=True)
class PodSetting:
    """This is what a pod gets from the controller, and not from its Pipeline."""

    default_image: str
    # Every task's own template is merged over this one.
    template: Json = field(default_factory=dict)
    # This is what the pod needs to send a report.
    report: Json | None = None
    # This is an owner reference for what must outlast a foreground deletion of the run.
    anchor: Json | None = None
    platform: Platform = field(default_factory=Platform)
    store: StoreAddress | None = None
    namespace: str = ""


def child_metadata(run: RunIdentity, name: str, anchor: Json | None = None) -> Json:
    """Returns metadata for what is deleted with the run. A label copied from the run would have Argo CD prune it."""
    owner = {"apiVersion": names.API_VERSION, "kind": "PipelineRun", "name": run.name, "uid": run.uid}
    return {
        "name": name,
        "labels": {names.PIPELINE: names.label_value(run.pipeline), names.RUN: names.label_value(run.name)},
        "ownerReferences": [(anchor or owner) | {"controller": True}],
    }


def config_map(run: RunIdentity, name: str, anchor: Json | None, **content: Json) -> Json:
    metadata = child_metadata(run, name, anchor)
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True} | content


def anchor_of(run: RunIdentity) -> Json:
    """Returns the empty ConfigMap that owns what the run's teardowns need."""
    anchor = config_map(run, f"{names.slug(run.name, 40)}-teardown-{names.digest(run.uid)}", None)
    marks = {"labels": {names.ANCHOR: "true"}, "annotations": {names.RUN: run.name, names.RUN_UID: run.uid}}
    return anchor | {"metadata": merge(anchor["metadata"], marks)}


def workspace_claim(run: RunIdentity, workspace: Workspace, freed: Sequence[str] = ()) -> Json:
    """Its name is not among the run's claims that were freed, which may still be there."""
    spec = {"accessModes": [workspace.access_mode], "resources": {"requests": {"storage": workspace.size}}}
    name = f"{names.slug(run.name, 40)}-workspace-{names.digest(run.uid, *freed[-1:])}"
    return {"metadata": child_metadata(run, name), "spec": spec | {"storageClassName": workspace.storage_class_name}}


def _metadata(view: RunView, instance: Instance, anchor: Json | None) -> Json:
    status, path = view[instance], instance.path
    labels = {
        names.TASK: path.task and names.label_value(path.task),
        names.INDEX: ".".join(map(str, instance.indexes)),
        names.CALLBACK: instance.is_callback and path.event,
        names.POOL: status.pool and names.label_value(status.pool),
        names.ATTEMPT: str(status.attempt),
        names.ACTIVE: "true",
        names.NO_BACKUP: "true",
    }
    date = view.status.logical_date if view.run.claims_date else None
    ours = {
        "labels": {key: value for key, value in labels.items() if value},
        "annotations": {
            names.PIPELINE: view.run.pipeline,
            names.RUN: view.run.name,
            names.RUN_UID: view.run.uid,
            names.TASK: path.task,
            names.INSTANCE: "/".join(path),
            "kubectl.kubernetes.io/default-container": names.MAIN,
            # With these, the pod can stand in for its run once that is deleted.
            **view.run.ties,
            **({names.LOGICAL_DATE: date.isoformat()} if date else {}),
        },
        "finalizers": [names.FINALIZER],
    }
    metadata: Json = merge(child_metadata(view.run, str(status.pod), anchor), ours)
    return metadata


def _variable(variable: EnvVar) -> Json:
    if variable.value_from is not None:
        return {"name": variable.name, "valueFrom": variable.value_from}
    return {"name": variable.name, "value": literal(variable.value or "")}


def _base_spec(task: Task, process: Process, setting: PodSetting, *, has_workspace: bool) -> Json:
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": bool(task.resource)
        or "serviceAccountName" in task.pod_template.get("spec", {}),
        "enableServiceLinks": False,
        "securityContext": setting.platform.security_context(has_workspace=has_workspace),
    } | with_main(
        image=task.image or setting.default_image,
        env=[*map(_variable, process.env)],
        envFrom=[{"secretRef": {"name": name}, "prefix": prefix} for name, prefix in process.connections],
        resources=task.resources.model_dump(exclude_defaults=True),
    )


def _workspace(view: RunView, instance: Instance, task: Task) -> list[Json]:
    """An alert is worth more than the files, so a callback goes without a workspace that was freed."""
    claim, workspace = view.status.workspace, view.definition.spec.workspace
    if instance.is_preparation or not (workspace and task.body.uses_the_workspace):
        return []
    if not claim:
        if view.status.freed_workspaces and not instance.is_callback:
            raise TaskError("the run's workspace was freed; clear all of the run")
        return []
    parts = mounted(
        "dagwright-workspace", view.run.workspace, {"persistentVolumeClaim": {"claimName": claim}}, WORKSPACE_VARIABLE
    )
    if workspace.access_mode == "ReadWriteOnce":
        # Only one node at a time can have the volume, so pods that run together must share that node.
        term = {"labelSelector": {"matchLabels": {names.WORKSPACE: claim}}, "topologyKey": "kubernetes.io/hostname"}
        parts.append({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
    return parts


def _way_to_store(keys: StoreKeys, setting: PodSetting, pod: str) -> Json | None:
    if setting.store is None and keys.needed_as:
        raise TaskError(f"{keys.needed_as}, and Dagwright is installed without its store")
    if setting.store is None or not (keys.reads or keys.writes):
        return None
    return store_parts(setting.store, setting.namespace, pod, keys.reads, keys.writes)


def _secured(container: Json) -> Json:
    given = {key: value for key, value in container.items() if value not in ([], {})}
    # The API server refuses a privileged container that may not gain privileges.
    secured: Json = (
        given if without_unset(given).get("securityContext", {}).get("privileged") else merge(CONTAINER_SECURITY, given)
    )
    return {"name": container["name"]} | secured


def _merged(spec: Json, *parts: Json | None) -> Json:
    for part in parts:
        spec = merge(spec, part, POD_SPEC)
    return spec


def launch_for(view: RunView, instance: Instance, setting: PodSetting) -> Launch:
    """Returns the pod of an open attempt. Raises Invalid, TaskError or a Need."""
    follows_up = view[instance].follow_up is not None
    rendered = view.with_inputs(instance, for_follow_up(instance.task) if follows_up else None)
    return launch_of(view, instance, rendered, setting)


def launch_of(
    view: RunView, instance: Instance, rendered: Rendered, setting: PodSetting, *, is_early: bool = False
) -> Launch:
    """A pod that `is_early` is made before its turn, when its code and its inputs are not known yet."""
    by_hand = view[instance].ahead is not None
    outlasts_deletion = instance.is_outside_graph or any(each.task.teardown for each in instance.node.with_groups())
    anchor = setting.anchor if outlasts_deletion or view[instance].follow_up else None
    task, metadata = rendered.task, _metadata(view, instance, anchor)
    if instance.is_preparation:
        task, setting = with_cluster_template(task, setting.template), replace(setting, template={})
    written = task.pod_template.get("spec")
    template = merge(setting.template, task.pod_template, POD)
    task = task.model_copy(update={"pod_template": without_unset(template)})
    marks_for = partial(setting.platform.eviction_marks, overridden=map_at(template, "metadata", "annotations"))
    process = process_for(task, {}) if is_early else prepared_process(view, instance, task)
    relays_secrets = object_has_secrets(instance.task)
    if process.job and task.resource:
        order = order_for(view, instance, task, metadata, marks_for(task.resource.pod_spec), has_secrets=relays_secrets)
        process.job["python"]["kwargs"] = order.model_dump()
    if workspace := _workspace(view, instance, task):
        metadata["labels"][names.WORKSPACE] = view.status.workspace
    spec = _base_spec(task, process, setting, has_workspace=bool(workspace))
    own_fields = ("env", "resources", *("image",) * bool(task.image))
    own = with_main(**{key: value for key, value in spec["containers"][0].items() if key in own_fields})
    way_to_store = None if is_early else _way_to_store(keys_of(view, instance, rendered), setting, metadata["name"])
    if process.job and way_to_store:
        process.job.update(store_orders(rendered, view.run.uid, instance, metadata["name"]))
    # The task's own fields win over the cluster's template, and its own template wins over all.
    asked = setting.report if by_hand or is_worth_a_report(view.definition, instance, task) else None
    theirs = setting.template.get("spec"), own, written
    # Merging twice is needed only where a template could change which Secrets there are.
    may_differ = task.names_secrets or mentions_secret(task.pod_template) or process.connections
    whole = without_unset(_merged(spec, *theirs)) if may_differ else spec
    secrets = secrets_of(task.pod_template.get("metadata", {}), whole)
    work = delivery(task, process, view, metadata["name"], secrets, by_hand=by_hand)
    spec = _merged(spec, *work.parts, *workspace, asked, way_to_store if task.has_python else None, *theirs)
    if way_to_store and not task.has_python and (code := code_of(view, instance)):
        spec = with_unpacker(spec, code, setting.default_image, way_to_store)
    elif instance.is_preparation and task.image and view.recipe(instance).work["lock"]:
        spec = with_uv(spec, setting.default_image)
    # The end of the log explains a failure in the run's status, unless it could hold a secret.
    if not (secrets.has_unknown or relays_secrets) and (work.masked or not secrets.reach_the_task):
        spec = merge(with_main(terminationMessagePolicy="FallbackToLogsOnError"), spec, POD_SPEC)
    for group in ("containers", "initContainers"):
        if isinstance(spec.get(group), list):
            spec[group] = [_secured(container) for container in spec[group]]
    spec = without_unset(spec) if UNSET in str([written, setting.template]) else spec
    if size := view[instance].memory:
        spec["containers"] = [with_memory(c, size) if c["name"] == names.MAIN else c for c in spec["containers"]]
    metadata["annotations"] |= marks_for(spec)
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": merge(task.pod_template.get("metadata", {}), metadata),
        "spec": spec,
    }
    stored = work.input and config_map(view.run, f"{metadata['name']}-input", anchor, binaryData=work.input)
    return Launch(pod, stored, work.job)
