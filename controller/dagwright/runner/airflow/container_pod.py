"""Creates, follows and removes the pod in which a task's Docker container runs."""

from __future__ import annotations

import base64
import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from typing import Any

from dagwright.runner.airflow.names import GROUP
from dagwright.runner.airflow.namespace import Json, Refused, namespace
from dagwright.runner.airflow.pod_security import create_within_policy
from dagwright.runner.naming import digest, slug
from dagwright.runner.protocol import TaskError

# This label is the same on the containers of all tries of a task.
_OF_TASK = f"{GROUP}/container-of"
_CANNOT_START = (
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
)
_SECONDS_TO_FIND_A_NODE = 900
# Docker gives a container this long to stop.
_STOP_SECONDS = 10
_STAMP_TO_THE_SECOND = len("2025-01-05T06:30:00")


def _owned_by(name: str, uid: str) -> Json:
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}]}


def _waits() -> Iterator[None]:
    """Yields for ever, at first quickly."""
    seconds = 0.1
    while True:
        yield
        time.sleep(seconds := min(seconds * 1.3, 3))


class ContainerPod:
    def __init__(self, ti: Any) -> None:
        self._ti, self._api, self._exists = ti, namespace(), False
        self.name = f"{slug(ti.run_name, 26)}-{slug(ti.task_id, 26)}-{os.urandom(4).hex()}"

    def _delete(self, name: str) -> None:
        try:
            self._api.request("DELETE", self._api.path("pods", name))
        except Refused as refusal:
            if refusal.code != 404:
                raise

    def _post(self, kind: str, manifest: Json) -> None:
        try:
            self._api.request("POST", self._api.path(kind), {"apiVersion": "v1"} | manifest)
        except Refused as refusal:
            # The name is random, so only a request that was sent twice finds it taken.
            if refusal.code != 409:
                raise

    def _remove_earlier(self, label: str) -> None:
        for _ in _waits():
            if not (earlier := self._api.find("pods", _OF_TASK, label)):
                return
            for pod in earlier:
                if "deletionTimestamp" not in pod["metadata"]:
                    print(f"removing the pod {pod['metadata']['name']} of an earlier try", flush=True)
                    self._delete(pod["metadata"]["name"])

    def create(self, spec: Json, words: Mapping[str, list[str]], environment: Mapping[str, str], logins: Json) -> None:
        """Creates the pod, which does not start yet, and the Secrets that go when it goes.

        `words` has the container's `command` and `args`.
        """
        ti, variables = self._ti, dict(environment)

        def spelt(word: str) -> str:
            if not ti.holds_secret(word):
                # Kubernetes would expand $(NAME), which Docker does not.
                return word.replace("$", "$$")
            name = f"DAGWRIGHT_WORD_{len(variables)}"
            variables[name] = word
            return f"$({name})"

        container = {"name": "main"} | spec["containers"][0]
        container |= {field: [spelt(word) for word in given] for field, given in words.items() if given}
        container["env"] = [
            {"name": name, "valueFrom": {"secretKeyRef": {"name": self.name, "key": str(n)}}}
            for n, name in enumerate(variables)
        ]
        fixed = {
            "containers": [container],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": _STOP_SECONDS,
            "schedulingGates": [{"name": f"{GROUP}/secrets"}],
            "imagePullSecrets": [{"name": f"{self.name}-login"}] * bool(logins),
        }
        self._remove_earlier(label := digest(ti.run_name, ti.task_id, ti.map_index, length=32))
        owner = _owned_by(os.environ["DAGWRIGHT_POD_NAME"], os.environ["DAGWRIGHT_POD_UID"])
        metadata, self._exists = {"name": self.name, "labels": {_OF_TASK: label}} | owner, True
        create_within_policy(partial(self._post, "pods"), {"kind": "Pod", "metadata": metadata, "spec": spec | fixed})
        owner = _owned_by(self.name, self._read()["metadata"]["uid"])
        if variables:
            self._secret(self.name, "Opaque", {str(n): text for n, text in enumerate(variables.values())}, owner)
        if logins:
            config = {".dockerconfigjson": json.dumps({"auths": logins})}
            self._secret(f"{self.name}-login", "kubernetes.io/dockerconfigjson", config, owner)

    def _secret(self, name: str, kind: str, keys: Mapping[str, str], owner: Json) -> None:
        data = {key: base64.b64encode(os.fsencode(text)).decode() for key, text in keys.items()}
        self._post("secrets", {"kind": "Secret", "metadata": {"name": name} | owner, "type": kind, "data": data})

    def _read(self) -> Json:
        if (pod := self._api.get("pods", self.name)) is None:
            raise TaskError(f"the container's pod {self.name} was deleted")
        return pod

    def _state(self) -> Json:
        """Returns the container's state, with `unscheduled` if it has no node. Raises TaskError if it is lost."""
        status = self._read()["status"]
        state: Json = status.get("containerStatuses", [{}])[0].get("state", {})
        # The code of a container that Kubernetes stopped must not be taken for its own.
        for each in status.get("conditions", ()):
            if each["type"] == "DisruptionTarget" and status["phase"] == "Failed":
                raise TaskError(f"the container's pod was stopped: {each.get('message')}")
            if each["type"] == "PodScheduled" and each.get("reason") == "Unschedulable":
                state["unscheduled"] = each.get("message")
        if status["phase"] == "Failed" and "terminated" not in state:
            raise TaskError(f"the container's pod failed: {status.get('message')}")
        return state

    def start(self) -> None:
        """Returns once the container has started."""
        ungated, began, said = {"spec": {"schedulingGates": None}}, time.monotonic(), None
        self._api.request("PATCH", self._api.path("pods", self.name), ungated, "application/merge-patch+json")
        print(f"the container runs in the pod {self.name}", flush=True)
        for _ in _waits():
            if "running" in (state := self._state()) or "terminated" in state:
                return
            waiting = state.get("waiting", {})
            trouble = state.get("unscheduled") or waiting.get("message")
            has_no_node = "unscheduled" in state and time.monotonic() - began > _SECONDS_TO_FIND_A_NODE
            if has_no_node or waiting.get("reason") in _CANNOT_START:
                raise TaskError(f"the container cannot start: {trouble}")
            if trouble and trouble != said:
                print(f"the container has not started yet: {(said := trouble)}", flush=True)

    def lines(self) -> Iterator[bytes]:
        """Yields each line of the log once, until the container has ended. A broken stream is opened again."""
        second, given = b"", Counter[bytes]()
        for _ in _waits():
            has_ended, repeated = "terminated" in self._state(), given.copy()
            query = {"timestamps": "true", "follow": str(not has_ended).lower()}
            query |= {"sinceTime": f"{second.decode()}Z"} if second else {}
            path = self._api.path("pods", self.name, **query).replace("?", "/log?")
            with suppress(OSError, HTTPException), self._api.open("GET", path) as log:
                for line in log:
                    if repeated[line]:
                        repeated[line] -= 1
                    elif line[:4].isdigit() and (has_ended or line.endswith(b"\n")):
                        if (stamp := line[:_STAMP_TO_THE_SECOND]) > second:
                            second, given = stamp, Counter()
                        given[line] += 1
                        yield line.partition(b" ")[2]
                if has_ended:
                    return

    def exit_code(self) -> int:
        ended = next(state for state in (self._state() for _ in _waits()) if "terminated" in state)["terminated"]
        if ended.get("reason") in ("StartError", "ContainerCannotRun"):
            raise TaskError(f"the container cannot start: {ended.get('message')}")
        if ended.get("reason") == "OOMKilled":
            print("the container ran out of memory", flush=True)
        return int(ended["exitCode"])

    def remove(self) -> None:
        if self._exists:
            self._delete(self.name)
            self._exists = False
