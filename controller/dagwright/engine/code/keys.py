"""Lists the code and the environments that a run uses. It reads a status as it is written, and needs no definition."""

import json

from dagwright.api.fields import Json
from dagwright.api.run import OPEN
from dagwright.engine.task.path import CODE
from dagwright.runner.code import UNSTORED


def prepared_keys(status: Json) -> set[str]:
    """Returns the keys that the store must keep for the run, each with all that lies below it."""
    outputs = (entry.get("output") for entry in status.get("preparations", {}).values())
    keys = {json.loads(output)["key"] for output in outputs if output}
    return keys | ({status["code"]["key"]} if "code" in status else set())


def shared_by(status: Json) -> dict[str, str | None]:
    """Returns what other runs can use, by `Recipe.shared_as`: each output, or None while a pod is building it."""
    found: dict[str, str | None] = {}
    for name, entry in status.get("preparations", {}).items():
        if output := entry.get("output"):
            if not (key := json.loads(output)["key"]).endswith(UNSTORED):
                found[key if name == CODE else name] = output
        elif name != CODE and entry["phase"] in OPEN and "stopping" not in entry:
            found[name] = None
    return found
