"""Finds the cluster and its credentials, as the official client does."""

import importlib
import importlib.util
import os
import ssl
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class NoCluster(Exception):
    pass


def _import_official(module: str) -> Any:
    """Imports a module of the official client without running its packages' __init__.

    Those would import every typed model and a second HTTP stack, which takes a second.
    """
    for package in ("kubernetes", "kubernetes.aio"):
        if package not in sys.modules and (spec := importlib.util.find_spec(package)):
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"kubernetes.aio.{module}")


@dataclass(frozen=True)
class Credentials:
    settings: Any
    tls: ssl.SSLContext
    namespace: str


def _kubeconfig_files() -> str:
    """Returns the kubeconfig files that exist. kubectl silently skips the others, but the official client does not."""
    named = map(os.path.expanduser, (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep))
    return os.pathsep.join(filter(os.path.exists, named)) or os.devnull


async def _from_kubeconfig(config: Any, settings: Any, context: str | None) -> str:
    files = _kubeconfig_files()
    try:
        contexts, current = config.list_kube_config_contexts(files)
    except (config.ConfigException, TypeError, OSError, yaml.YAMLError):
        raise NoCluster(
            "no cluster is configured; set KUBECONFIG, or pick one with kubectl config use-context"
        ) from None
    known = {each["name"]: each for each in contexts}
    if context is not None and context not in known:
        raise NoCluster(f"the kubeconfig has no context {context!r}; pass --context one of {', '.join(known)}")
    await config.load_kube_config(files, context=context, client_configuration=settings, persist_config=False)
    return str((known[context] if context else current)["context"].get("namespace", "default"))


async def log_in(context: str | None, *, anonymous: bool = False) -> Credentials:
    config, settings = _import_official("config"), _import_official("client").Configuration()
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ and context is None:
            config.load_incluster_config(settings)
            namespace = _OWN_NAMESPACE.read_text()  # noqa: ASYNC240
        else:
            namespace = await _from_kubeconfig(config, settings, context)
        if anonymous:
            settings.cert_file = settings.key_file = None
        return Credentials(settings, _import_official("client.rest").RESTClientObject(settings).ssl_context, namespace)
    except (config.ConfigException, OSError) as error:
        raise NoCluster(f"the cluster's credentials cannot be read: {error}") from None
