"""Reads a Pipeline together with its bases."""

from dagwright.api import limits
from dagwright.api.fields import Json
from dagwright.kube.client import PIPELINES, Client


async def with_bases(client: Client, namespace: str, name: str) -> dict[str, Json]:
    """Returns the Pipeline and its bases by name, as far as they exist."""
    found: dict[str, Json] = {}
    while name and name not in found and len(found) <= limits.BASES:
        if (pipeline := await client.get(PIPELINES, namespace, name)) is None:
            break
        found[name], name = pipeline, pipeline["spec"].get("extends")
    return found
