"""Keeps the Secrets and ConfigMaps of a local run in a folder, where imported tasks read and change them."""

import base64
from pathlib import Path

from dagwright.api.fields import Json
from dagwright.local.environment import Sources
from dagwright.runner.airflow.names import SET_VARIABLES, XCOMS_PREFIX
from dagwright.runner.airflow.namespace import Folder


def write_objects(folder: Path, sources: Sources) -> None:
    folder.mkdir(mode=0o700, parents=True)
    objects = Folder(str(folder))
    for name, keys in sources.secrets.items():
        data = {key: base64.b64encode(text.encode()).decode() for key, text in keys.items()}
        objects.put("secrets", {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data})
    for name, keys in sources.config_maps.items():
        objects.put("configmaps", {"metadata": {"name": name}, "data": dict(keys)})


def written_by_tasks(folder: Path) -> list[Json]:
    """Returns the Secrets that hold what tasks have set or kept."""
    names = (each.name for each in sorted(folder.glob("secrets/*")))
    own = (name for name in names if name == SET_VARIABLES or name.startswith(XCOMS_PREFIX))
    return [found for name in own if (found := Folder(str(folder)).get("secrets", name))]
