"""Starts the server of `in_pod.py` in a namespace of its own."""

import base64
import contextlib
import json
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trustme

from dagwright.api.fields import Json
from dagwright.kube.client import PODS, Client, Resource
from hack.bench.support import namespace

_NAME = "server"
PORT = 8080


@dataclass(frozen=True)
class Server:
    client: Client
    space: str
    address: str
    authority: bytes

    def url(self, path: str) -> str:
        return f"http://{self.address}:{PORT}/{path}"

    async def get(self, path: str) -> Any:
        return json.loads(await self.client.request("GET", f"{PODS.path(self.space)}/{_NAME}:{PORT}/proxy/{path}"))

    def webhook(self, delay: int) -> Json:
        """Returns the `clientConfig` of a webhook that admits everything after a delay."""
        service = {"namespace": self.space, "name": _NAME, "path": f"/{delay}"}
        return {"service": service, "caBundle": base64.b64encode(self.authority).decode()}


def python_pod(name: str, *arguments: str, **container: Any) -> Json:
    main = {"name": "main", "image": os.environ["STACK_IMAGE"], "command": ["python3", "-c", *arguments]} | container
    spec = {"restartPolicy": "Never", "automountServiceAccountToken": False, "containers": [main]}
    return {"metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


@contextlib.asynccontextmanager
async def serving(client: Client) -> AsyncIterator[Server]:
    async with namespace(client) as space:
        authority, source = trustme.CA(), Path(__file__).with_name("in_pod.py").read_text()
        pem = authority.issue_cert(f"{_NAME}.{space}.svc").private_key_and_cert_chain_pem.bytes().decode()
        probe = {"tcpSocket": {"port": PORT}, "periodSeconds": 1}
        pod = python_pod(_NAME, source, env=[{"name": "PEM", "value": pem}], readinessProbe=probe)
        service = {"selector": {"app": _NAME}, "ports": [{"port": 443, "targetPort": 8443}]}
        await client.create(Resource("v1", "services"), space, {"metadata": {"name": _NAME}, "spec": service})
        async for seen in client.follow(PODS, await client.create(PODS, space, pod)):
            assert seen["status"]["phase"] != "Failed", await client.log(space, _NAME, "main")
            if any(each["ready"] for each in seen["status"].get("containerStatuses", ())):
                break
        yield Server(client, space, seen["status"]["podIP"], authority.cert_pem.bytes())
