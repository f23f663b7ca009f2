"""Translates the Docker and Kubernetes operators, whose container becomes the task's own."""

import ast
import shlex
from typing import Any

from dagwright.airflow.natives import Operator, native
from dagwright.airflow.secrets import is_sensitive
from dagwright.airflow.source import NotNative, marked
from dagwright.api import names
from dagwright.api.fields import Json
from dagwright.runner.airflow.setup import SECRETS

_OF_THE_POD = {
    "node_selector": "nodeSelector",
    "tolerations": "tolerations",
    "affinity": "affinity",
    "volumes": "volumes",
    "service_account_name": "serviceAccountName",
    "image_pull_secrets": "imagePullSecrets",
    "init_containers": "initContainers",
    "security_context": "securityContext",
    "priority_class_name": "priorityClassName",
    "hostnetwork": "hostNetwork",
    "host_aliases": "hostAliases",
    "dnspolicy": "dnsPolicy",
    "dns_config": "dnsConfig",
    "schedulername": "schedulerName",
    "runtime_class_name": "runtimeClassName",
    "termination_grace_period": "terminationGracePeriodSeconds",
}
_OF_THE_CONTAINER = {
    "volume_mounts": "volumeMounts",
    "env_from": "envFrom",
    "ports": "ports",
    "image_pull_policy": "imagePullPolicy",
    "container_security_context": "securityContext",
    "working_dir": "workingDir",
}
_ONLY_DOCKER = (
    "mounts",
    "privileged",
    "cap_add",
    "device_requests",
    "extra_hosts",
    "env_file",
    "user",
    "docker_conn_id",
)
_USER_REMARK = "it runs as user 65532; if its image needs another, set podTemplate.spec.securityContext"


def _variable(op: Operator, name: str, value: Any) -> Json:
    if isinstance(value, dict) and "$" not in value:
        return {"name": name, "valueFrom": value}
    if is_sensitive(name) or op.batch.secrets.found_in(str(value)):
        op.notes.needs[f"Secret {SECRETS}"].add(key := names.slug(f"{op.task['id']} {name}", 200).replace("-", "_"))
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": SECRETS, "key": key}}}
    return {"name": name, "value": op.templates.text(value)}


def _words(op: Operator, given: Any) -> list[str]:
    if isinstance(given, str):
        if given.strip().startswith("["):
            return _words(op, ast.literal_eval(given.strip()))
        # A template is one word, whatever spaces it has.
        pieces = op.templates.text(given).replace("}}", "{{").split("{{")
        safe = "".join(f"{{{{{piece.encode().hex()}}}}}" if n % 2 else piece for n, piece in enumerate(pieces))
        words = (word.replace("}}", "{{").split("{{") for word in shlex.split(safe))
        return [
            "".join(f"{{{{{bytes.fromhex(p).decode()}}}}}" if n % 2 else p for n, p in enumerate(word))
            for word in words
        ]
    if not isinstance(given or [], list):
        raise NotNative("its command is not plain")
    return [op.templates.text(word) for word in given or ()]


def _task(op: Operator, command: Any, args: Any, env: list[Json], resources: Json, metadata: Json) -> Json:
    def picked(spellings: dict[str, str]) -> Json:
        return {spelt: op.templates.value(op.fields[name]) for name, spelt in spellings.items() if op.fields.get(name)}

    if op.task["id"] in op.source.read_by_others:
        op.lose("its XCom: have the container write it to /dev/termination-log")
    if "security_context" not in op.fields or not op.fields["security_context"]:
        op.notes.remarks.append((op.task["id"], _USER_REMARK))
    spec = picked(_OF_THE_POD) | (
        {"containers": [{"name": names.MAIN} | main]} if (main := picked(_OF_THE_CONTAINER)) else {}
    )
    pod = {key: part for key, part in (("metadata", metadata), ("spec", spec)) if part}
    words = {key: found for key, given in (("command", command), ("args", args)) if (found := _words(op, given))}
    more = {key: value for key, value in (("env", env), ("resources", resources), ("podTemplate", pod)) if value}
    return {"image": op.templates.text(op.fields.get("image"))} | more | {"container": words}


@native("DockerOperator")
def _docker(op: Operator) -> Json:
    fields = op.fields
    for name in filter(fields.get, _ONLY_DOCKER):
        op.lose(f"{name}, which is Docker's own; give the task a podTemplate")
    if not isinstance(given := fields.get("environment") or {}, dict) or "$" in given:
        raise NotNative("its environment is not a plain map")
    memory = str(fields.get("mem_limit") or "").upper().removesuffix("B")
    resources = {"limits": {"memory": memory + "i" * memory[-1].isalpha()}} if memory else {}
    env = [_variable(op, name, value) for name, value in given.items()]
    return _task(op, fields.get("entrypoint"), fields.get("command"), env, resources, {})


@native("KubernetesPodOperator")
def _pod(op: Operator) -> Json:
    op.refuse("pod_template_file", "pod_template_dict", "full_pod_spec", "callbacks", "skip_on_exit_code")
    op.refuse_if_read()
    fields, given = op.fields, op.fields.get("env_vars") or []
    if isinstance(given, dict):
        given = [{"name": name, "value": value} for name, value in given.items()]
    env = [_variable(op, each["name"], each.get("valueFrom") or each.get("value", "")) for each in given]
    for secret in fields.get("secrets") or ():
        if not (marked(secret, "secret") and secret["deploy_type"] == "env" and secret.get("key")):
            raise NotNative("it takes a whole Secret")
        env.append(
            _variable(
                op, secret["deploy_target"].upper(), {"secretKeyRef": {"name": secret["secret"], "key": secret["key"]}}
            )
        )
    if elsewhere := fields.get("namespace") or fields.get("cluster_context"):
        op.notes.remarks.append((op.task["id"], f"its pod runs in the Pipeline's namespace, not in {elsewhere}"))
    metadata = {key: op.templates.value(fields[key]) for key in ("labels", "annotations") if fields.get(key)}
    resources = op.templates.value(fields.get("container_resources") or {})
    return _task(op, fields.get("cmds"), fields.get("arguments"), env, resources, metadata)
