"""Reads and writes the objects of the task's namespace, with the rights of its pod.

A task's image may have no Kubernetes client, so this needs only Python's own library.
"""

from __future__ import annotations

import base64
import fcntl
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from dagwright.runner.airflow.names import GROUP
from dagwright.runner.protocol import OBJECTS_VARIABLE, TaskError

Json = dict[str, Any]
_ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
_KINDS = {"secrets": "Secret", "configmaps": "ConfigMap"}
# The API server's restart takes less than these waits together.
_WAITS = (0.2, 1, 2, 5, 10, 15)


class Refused(TaskError):
    """Reports an answer of the API server that asking again would not change."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def _account_file(name: str) -> str:
    try:
        with open(f"{_ACCOUNT_FOLDER}/{name}") as file:
            return file.read()
    except FileNotFoundError:
        raise TaskError("the task's pod has no token; keep the serviceAccountName that the import gave it") from None


class Namespace:
    """`kind` is a resource's plural, such as `secrets` or `pipelineruns`."""

    is_local = False

    def __init__(self) -> None:
        import ssl

        self.name, self._tls = _account_file("namespace"), ssl.create_default_context(cadata=_account_file("ca.crt"))
        self._server = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])

    def path(self, kind: str, name: str = "", **query: str) -> str:
        api = f"apis/{GROUP}/v1alpha1" if kind.startswith("pipeline") else "api/v1"
        return f"/{api}/namespaces/{self.name}/{kind}{name and '/'}{quote(name)}?{urlencode(query)}"

    @contextmanager
    def open(self, method: str, path: str, body: Any = None, content_type: str = "application/json") -> Iterator[Any]:
        """Yields the reply, to be read as a file. Raises Refused.

        A request is sent again after a failure, so each must be safe to repeat.
        """
        from http.client import HTTPException, HTTPSConnection

        for wait in (*_WAITS, None):
            line = HTTPSConnection(*self._server, context=self._tls, timeout=60)
            headers = {"Authorization": f"Bearer {_account_file('token')}", "Content-Type": content_type}
            try:
                line.request(method, path, None if body is None else json.dumps(body), headers)
                if (reply := line.getresponse()).status < 300:
                    break
                trouble = reply.read().decode(errors="replace")
                if reply.status < 500 and reply.status != 429:
                    raise Refused(reply.status, json.loads(trouble)["message"] if trouble[:1] == "{" else trouble)
            except (OSError, HTTPException) as error:
                trouble = str(error)
            line.close()
            if wait is None:
                raise TaskError(f"Kubernetes' API server does not answer: {trouble:.300}")
            time.sleep(wait)
        try:
            yield reply
        finally:
            line.close()

    def request(self, method: str, path: str, body: Any = None, content_type: str = "application/json") -> Json:
        with self.open(method, path, body, content_type) as reply:
            found: Json = json.load(reply)
        return found

    def get(self, kind: str, name: str) -> Json | None:
        try:
            return self.request("GET", self.path(kind, name))
        except Refused as refusal:
            if refusal.code != 404:
                raise
            return None

    def find(self, kind: str, label: str, value: str) -> list[Json]:
        return list(self.request("GET", self.path(kind, labelSelector=f"{label}={value}"))["items"])

    def _patch(self, kind: str, name: str, data: Mapping[str, str | None]) -> None:
        if self.get(kind, name) is None:
            # A Role can allow this way of creating an object for one name alone.
            empty = {"apiVersion": "v1", "kind": _KINDS[kind], "metadata": {"name": name}}
            self.request(
                "PATCH", self.path(kind, name, fieldManager="dagwright"), empty, "application/apply-patch+yaml"
            )
        self.request("PATCH", self.path(kind, name), {"data": data}, "application/merge-patch+json")

    def keys(self, kind: str, name: str) -> dict[str, str] | None:
        """Returns the keys of a Secret or a ConfigMap as text, or None if there is none."""
        if (found := self.get(kind, name)) is None:
            return None
        data: dict[str, str] = found.get("data") or {}
        return {k: os.fsdecode(base64.b64decode(v)) for k, v in data.items()} if kind == "secrets" else data

    def set_keys(self, secret: str, keys: Mapping[str, str | None]) -> None:
        """Changes only these keys of a Secret, which is created if need be. None removes a key."""
        encoded = {key: text and base64.b64encode(text.encode()).decode() for key, text in keys.items()}
        self._patch("secrets", secret, encoded)


class Folder(Namespace):
    """Stands in for the namespace in a local run. Each object is the file KIND/NAME, in JSON."""

    is_local = True

    def __init__(self, folder: str) -> None:
        self.name, self._folder = "local", folder

    def open(self, method: str, path: str, body: Any = None, content_type: str = "") -> Any:
        raise TaskError("this task needs a cluster; stand in for it with --mock")

    def get(self, kind: str, name: str) -> Json | None:
        try:
            with open(f"{self._folder}/{kind}/{name}") as file:
                found: Json = json.load(file)
        except FileNotFoundError:
            return None
        return found

    def find(self, kind: str, label: str, value: str) -> list[Json]:
        names = os.listdir(folder) if os.path.isdir(folder := f"{self._folder}/{kind}") else []
        every = (self.get(kind, name) or {} for name in names)
        return [each for each in every if each["metadata"].get("labels", {}).get(label) == value]

    def put(self, kind: str, manifest: Json) -> None:
        os.makedirs(f"{self._folder}/{kind}", exist_ok=True)
        with open(draft := f"{self._folder}/draft-{os.urandom(6).hex()}", "w") as file:
            json.dump(manifest, file)
        os.replace(draft, f"{self._folder}/{kind}/{manifest['metadata']['name']}")

    def _patch(self, kind: str, name: str, data: Mapping[str, str | None]) -> None:
        with open(f"{self._folder}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            old = self.get(kind, name) or {"apiVersion": "v1", "kind": _KINDS[kind], "metadata": {"name": name}}
            merged = {**old.get("data", {}), **data}
            self.put(kind, old | {"data": {key: text for key, text in merged.items() if text is not None}})


@cache
def namespace() -> Namespace:
    return Folder(folder) if (folder := os.environ.get(OBJECTS_VARIABLE)) else Namespace()
