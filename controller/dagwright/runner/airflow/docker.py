"""Runs the container of a DockerOperator as a pod. Airflow's own code runs, over a stand-in for Docker's client."""

from __future__ import annotations

import base64
import io
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from dagwright.runner.airflow.classes import airflow_class
from dagwright.runner.airflow.names import object_name
from dagwright.runner.protocol import Fail

_TLS = ("tls_ca_cert", "tls_client_cert", "tls_client_key")
_NEVER = ("device_requests", "ipc_mode", "port_bindings", "ulimits")
_USER = re.compile(r"(\d+|root)(:(\d+|root))?")
_MOUNT_KEYS = {"target", "source", "type", "readonly"}
# A line of the log that starts with this holds a piece of the result of `@task.docker`.
_RESULT = b"::dagwright-result::"


def _plain_mount(mount: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a mount with the same keys, whether it was given as a Mount or as its arguments."""
    return {"type": "volume"} | {key.lower().replace("_", ""): value for key, value in mount.items() if value}


def _fits(mount: Any) -> bool:
    if not isinstance(mount, Mapping):
        return False
    plain = _plain_mount(mount)
    return plain["type"] in ("volume", "tmpfs") and set(plain) <= _MOUNT_KEYS


def unsupported(fields: Mapping[str, Any]) -> list[str]:
    """Returns the names of the arguments that a pod cannot honour."""
    mounts, hosts = fields.get("mounts") or [], fields.get("extra_hosts") or {}
    refused = {name: bool(fields.get(name)) for name in _NEVER} | {
        "network_mode": fields.get("network_mode") not in (None, "", "bridge", "default"),
        "user": not _USER.fullmatch(str(fields.get("user") or 0)),
        "mounts": not (isinstance(mounts, (list, tuple)) and all(map(_fits, mounts))),
        "extra_hosts": not isinstance(hosts, Mapping) or "host-gateway" in hosts.values(),
        # A pod's files are gone when it ends, and only the command of `@task.docker` is known to be a script.
        "retrieve_output": bool(fields.get("retrieve_output")) and "python_command" not in fields,
        # Only DockerSwarmOperator has this one.
        "enable_logging": "enable_logging" in fields,
    }
    return sorted(name for name, is_refused in refused.items() if is_refused)


def claims(fields: Mapping[str, Any]) -> list[str]:
    """Returns the PersistentVolumeClaims that stand in for the named volumes in `mounts`."""
    mounts = map(_plain_mount, filter(_fits, fields.get("mounts") or []))
    return sorted({object_name(each["source"]) for each in mounts if each["type"] == "volume" and "source" in each})


def _words(given: Any) -> list[str]:
    return shlex.split(given) if isinstance(given, str) else [str(word) for word in given or ()]


def _bytes(size: Any) -> str:
    return str(sys.modules["docker.utils"].parse_bytes(size))


def _volume(mount: Mapping[str, Any]) -> dict[str, Any]:
    if mount["type"] == "volume" and "source" in mount:
        return {"persistentVolumeClaim": {"claimName": object_name(mount["source"])}}
    size = {"sizeLimit": _bytes(mount["size"])} if "size" in mount else {}
    return {"emptyDir": {"medium": "Memory"} | size if mount["type"] == "tmpfs" else {}}


def _security(user: Any, host: Mapping[str, Any]) -> dict[str, Any]:
    ids = [] if user in (None, "") else str(user).replace("root", "0").split(":")
    added = [name.upper().removeprefix("CAP_") for name in host.get("cap_add") or ()]
    rights = {"privileged": host.get("privileged"), "capabilities": added and {"add": added}}
    return dict(zip(("runAsUser", "runAsGroup"), map(int, ids))) | _set(rights)


def _set(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _spec(given: Mapping[str, Any], *, always_pulls: bool) -> dict[str, Any]:
    """Returns a pod's spec for the arguments of `create_container`, all but the command and the environment."""
    host = given["host_config"]
    mounts = [_plain_mount(each) for each in host.get("mounts") or ()]
    mounts += [{"type": "tmpfs", "target": "/dev/shm", "size": host["shm_size"]}] if host.get("shm_size") else []
    container = {
        "image": given["image"],
        "imagePullPolicy": "Always" if always_pulls else "IfNotPresent",
        "workingDir": given.get("working_dir"),
        "tty": given.get("tty"),
        "securityContext": _security(given.get("user"), host),
        "resources": host.get("mem_limit") and {"limits": {"memory": _bytes(host["mem_limit"])}},
        "volumeMounts": [
            {"name": f"mount-{n}", "mountPath": each["target"], "readOnly": "readonly" in each}
            for n, each in enumerate(mounts)
        ],
    }
    spec = {
        "containers": [_set(container)],
        "volumes": [{"name": f"mount-{n}"} | _volume(each) for n, each in enumerate(mounts)],
        "hostname": given.get("hostname"),
        "hostAliases": [{"ip": ip, "hostnames": [name]} for name, ip in (host.get("extra_hosts") or {}).items()],
        "dnsPolicy": host.get("dns") and "None",
        "dnsConfig": _set({"nameservers": host.get("dns"), "searches": host.get("dns_search")}),
    }
    return _set(spec)


class _Client:
    """Stands in for `docker.APIClient`, for one container at a time."""

    def __init__(self, task: Any, ti: Any) -> None:
        self._task, self._ti, self._result = task, ti, b""
        self._logins: dict[str, dict[str, str]] = {}
        self._pod: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Fail(f"the task calls {name} of Docker's client, but its container runs as a pod, with no Docker engine")

    def ping(self) -> bool:
        return True

    def login(self, username: str, password: str | None = None, registry: str = "", **_: Any) -> None:
        is_hub = re.fullmatch(r"(https?://)?([\w-]+\.)*docker\.(io|com)(:443)?(/.*)?", registry or "docker.io")
        self._logins["docker.io" if is_hub else registry] = {"username": username, "password": password or ""}

    def images(self, name: str, **_: Any) -> list[str]:
        """The kubelet pulls the image if its node lacks it."""
        return [name]

    def pull(self, *_: Any, **__: Any) -> list[str]:
        return []

    def create_host_config(self, **given: Any) -> dict[str, Any]:
        return given

    def create_container(self, **given: Any) -> dict[str, str]:
        from dagwright.runner.airflow.container_pod import ContainerPod

        task = self._task
        # A subclass may have set an argument since the task was adapted.
        _refuse_unsupported(task)
        args = _words(given.get("command"))
        if getattr(task, "retrieve_output", False):
            printing = f'base64 {task.retrieve_output_path} | while read -r l; do echo "{_RESULT.decode()}$l"; done'
            args[-1] += f" && set +x -o pipefail && {printing}"
        environment = {name: value for name, value in (given.get("environment") or {}).items() if value is not None}
        self._result, self._pod = b"", ContainerPod(self._ti)
        self._pod.create(
            _spec(given, always_pulls=task.force_pull),
            {"command": _words(given.get("entrypoint")), "args": args},
            {name: value.decode() if isinstance(value, bytes) else str(value) for name, value in environment.items()},
            self._logins,
        )
        return {"Id": self._pod.name}

    def start(self, *_: Any, **__: Any) -> None:
        self._pod.start()

    def attach(self, *_: Any, **__: Any) -> Iterator[bytes]:
        for line in self._pod.lines():
            shown, mark, piece = line.partition(_RESULT)
            self._result += base64.b64decode(piece)
            if shown or not mark:
                yield shown + b"\n" * bool(mark)

    def wait(self, *_: Any, **__: Any) -> dict[str, int]:
        return {"StatusCode": self._pod.exit_code()}

    def get_archive(self, *_: Any, **__: Any) -> tuple[list[bytes], dict[str, Any]]:
        import tarfile

        entry = tarfile.TarInfo("result")
        entry.size = len(self._result)
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            tar.addfile(entry, io.BytesIO(self._result))
        return [archive.getvalue()], {"name": entry.name, "size": entry.size}

    def stop(self, *_: Any, **__: Any) -> None:
        if self._pod:
            self._pod.remove()

    remove_container = stop


def _refuse_unsupported(task: Any) -> None:
    if refused := unsupported(vars(task)):
        raise Fail(f"the container runs as a pod, which cannot honour this value of {', '.join(refused)}")


def adapt(task: Any, ti: Any) -> None:
    if not (base := airflow_class(task, "DockerOperator")):
        return
    _refuse_unsupported(task)
    client, execute = _Client(task, ti), task.execute
    for module in (base.__module__, "airflow.providers.docker.hooks.docker"):
        vars(sys.modules[module])["APIClient"] = lambda *_, **__: client

    def execute_and_remove(*args: Any, **kwargs: Any) -> Any:
        try:
            return execute(*args, **kwargs)
        finally:
            client.stop()

    # The files for TLS lead to a Docker engine, and need not be in the image.
    vars(task).update(dict.fromkeys(_TLS), execute=execute_and_remove)
