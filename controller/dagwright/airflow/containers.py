"""Translates the Docker and Kubernetes operators, whose container becomes the task's own."""

import json
import re
from typing import Any

from dagwright.airflow.natives import Operator, native
from dagwright.airflow.source import NotNative, marked, texts_in
from dagwright.airflow.templates import literal, split
from dagwright.api import names
from dagwright.api.fields import Json

_OF_THE_POD = {
    "node_selector": "nodeSelector",
    "tolerations": "tolerations",
    "affinity": "affinity",
    "volumes": "volumes",
    "service_account_name": "serviceAccountName",
    "image_pull_secrets": "imagePullSecrets",
    "security_context": "securityContext",
    "priority_class_name": "priorityClassName",
    "hostnetwork": "hostNetwork",
    "host_aliases": "hostAliases",
    "dnspolicy": "dnsPolicy",
    "dns_config": "dnsConfig",
    "schedulername": "schedulerName",
    "runtime_class_name": "runtimeClassName",
    "termination_grace_period": "terminationGracePeriodSeconds",
    "automount_service_account_token": "automountServiceAccountToken",
}
_OF_THE_CONTAINER = {
    "volume_mounts": "volumeMounts",
    "env_from": "envFrom",
    "ports": "ports",
    "image_pull_policy": "imagePullPolicy",
    "container_security_context": "securityContext",
}
_OF_THE_METADATA = {"labels": "labels", "annotations": "annotations"}
# These say how Airflow watches the container and tidies up, and not what the container does.
_WATCHING_A_POD = (
    "name in_cluster get_logs log_events_on_failure log_events_on_startup log_pod_spec_on_failure on_finish_action "
    "is_delete_operator_pod reattach_on_restart durable deferrable poll_interval startup_check_interval_seconds"
)
_WATCHING_DOCKER = "api_version docker_url auto_remove container_name host_tmp_dir timeout xcom_all"
_UNSET = "$unset"
# Under Airflow a container has its image's own user, and the capabilities that its runtime gives.
_OWN_USER = dict.fromkeys(("runAsUser", "runAsGroup", "runAsNonRoot"), _UNSET)
_OWN_RIGHTS = dict.fromkeys(("allowPrivilegeEscalation", "capabilities"), _UNSET)
_UNITS = {"": "", "b": "", "k": "Ki", "m": "Mi", "g": "Gi"}


def _task(op: Operator, body: Json, spec: Json, main: Json, metadata: Json) -> Json:
    op.refuse_if_read()
    op.remark("it runs as its image's own user, which the Pod Security level `restricted` does not allow")
    rights = _OWN_RIGHTS | main.get("securityContext", {})
    if isinstance(capabilities := rights["capabilities"], dict):
        rights["capabilities"] = {"drop": _UNSET} | capabilities
    spec = spec | {
        "securityContext": _OWN_USER | spec.get("securityContext", {}),
        "containers": [{"name": names.MAIN} | main | {"securityContext": rights}],
    }
    words = {key: each for key, each in body.pop("container").items() if each}
    pod = ({"metadata": metadata} if metadata else {}) | {"spec": spec}
    task = {"image": op.templates.text(op.fields.get("image"))} | {key: each for key, each in body.items() if each}
    task |= op.exit_codes() | {"podTemplate": pod, "container": words}
    op.templates.refuse_secrets(json.dumps(task).replace('\\"', '"'))
    return task


def _list(given: Any) -> list[str]:
    if not isinstance(given, list) or not all(isinstance(each, str) for each in given):
        raise NotNative("its command is not a list of words")
    return given


def _memory(limit: Any) -> Json:
    if not (found := re.fullmatch(r"([1-9]\d*)([kmg]?)b?", str(limit).lower())):
        raise NotNative("its mem_limit is not a plain size")
    return {"limits": {"memory": found[1] + _UNITS[found[2]]}}


@native(
    "DockerOperator",
    "image command entrypoint environment mem_limit working_dir force_pull mount_tmp_dir tmp_dir network_mode "
    f"skip_on_exit_code {_WATCHING_DOCKER}",
)
def _docker(op: Operator) -> Json:
    fields = op.fields
    if fields.get("network_mode", "bridge") != "bridge":
        raise NotNative("it sets network_mode")
    command, entrypoint = fields.get("command", []), fields.get("entrypoint", [])
    if "entrypoint" in fields and not entrypoint:
        raise NotNative("it clears the image's entrypoint")
    words = {
        "command": [*map(literal, split(entrypoint) if isinstance(entrypoint, str) else _list(entrypoint))],
        "args": op.templates.words(command) if isinstance(command, str) else [*map(op.templates.text, _list(command))],
    }
    env, spec = op.variables(fields["environment"]), {}
    main: Json = {"imagePullPolicy": "Always" if fields.get("force_pull") else "IfNotPresent"}
    main |= _as_written({"workingDir": fields["working_dir"]}) if fields.get("working_dir") else {}
    if fields.get("mount_tmp_dir"):
        env.append({"name": "AIRFLOW_TMP_DIR", "value": (folder := _as_written(fields["tmp_dir"]))})
        spec["volumes"] = [{"name": "airflow-tmp", "emptyDir": {}}]
        main["volumeMounts"] = [{"name": "airflow-tmp", "mountPath": folder}]
    resources = _memory(fields["mem_limit"]) if fields.get("mem_limit") else {}
    return _task(op, {"env": env, "resources": resources, "container": words}, spec, main, {})


def _as_written(value: Any) -> Any:
    """Returns a part of a pod that is plain data. Airflow renders only some of the templates in such parts."""
    if re.search(r'{[{%#]|"\$', json.dumps(value, indent=0)):
        raise NotNative("a part of its pod has a template, or is not plain data")
    return value


def _picked(op: Operator, spellings: dict[str, str]) -> Json:
    given = {spelt: op.fields[name] for name, spelt in spellings.items() if name in op.task["given"]}
    if any("_" in key for key in given.get("securityContext", ())):
        raise NotNative("its security context is not spelt as Kubernetes spells it")
    return dict(_as_written(given))


def _environment(op: Operator) -> list[Json]:
    if isinstance(given := op.fields["env_vars"], dict):
        env = op.variables(given)
    else:
        env = [entry for each in given for entry in _variable(op, each)]
    for secret in op.fields["secrets"]:
        if not (marked(secret, "secret") and secret["deploy_type"] == "env" and secret.get("key")):
            raise NotNative("it takes a whole Secret")
        source = {"secretKeyRef": {"name": secret["secret"], "key": secret["key"]}}
        env.append(_as_written({"name": secret["deploy_target"].upper(), "valueFrom": source}))
    if len({each["name"] for each in env}) < len(env):
        raise NotNative("it sets a variable twice")
    return env


def _variable(op: Operator, entry: Any) -> list[Json]:
    if not isinstance(entry, dict) or "name" not in entry or "resourceFieldRef" in entry.get("valueFrom", ()):
        raise NotNative("its env_vars are not plain")
    return [_as_written(entry)] if "valueFrom" in entry else op.variables({entry["name"]: entry.get("value", "")})


@native(
    "KubernetesPodOperator",
    " ".join([*_OF_THE_POD, *_OF_THE_CONTAINER, *_OF_THE_METADATA, _WATCHING_A_POD])
    + " image cmds arguments env_vars secrets container_resources skip_on_exit_code",
)
def _pod(op: Operator) -> Json:
    op.refuse("do_xcom_push")
    fields = op.fields
    if fields.get("in_cluster") is False or op.source.dag["has_policy"]:
        raise NotNative("its pod is in another cluster, or a policy may change it")
    if any(
        "$(" in text or "$$" in text for text in texts_in([fields["cmds"], fields["arguments"], fields["env_vars"]])
    ):
        raise NotNative("Kubernetes expands $(NAME) in its command or its env_vars")
    words = {"command": fields["cmds"], "args": fields["arguments"]}
    body = {
        "env": _environment(op),
        "resources": _as_written(fields.get("container_resources")),
        "container": {key: [*map(op.templates.text, _list(given))] for key, given in words.items()},
    }
    spec = dict.fromkeys(("automountServiceAccountToken", "enableServiceLinks"), _UNSET) | _picked(op, _OF_THE_POD)
    return _task(op, body, spec, _picked(op, _OF_THE_CONTAINER), _picked(op, _OF_THE_METADATA))
