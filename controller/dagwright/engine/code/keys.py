"""Lists the code and the environments that a run uses. It reads a status as it is written, and needs no definition."""

import json

from dagwright.api.fields import Json


def prepared_keys(status: Json) -> set[str]:
    """Returns the keys that the store must keep for the run, each with all that lies below it."""
    outputs = (entry.get("output") for entry in status.get("preparations", {}).values())
    keys = {json.loads(output)["key"] for output in outputs if output}
    return keys | ({status["code"]["key"]} if "code" in status else set())
