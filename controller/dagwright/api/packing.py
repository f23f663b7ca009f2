"""Stores the tasks of a large run as compressed pages in `status.packedTasks`.

The API server's cost for a write grows with each entry of a map, but hardly with the length of a string. A page is
base64 of zlib of a JSON map of tasks. A task that is null there has its entry in `status.tasks`.
"""

import base64
import json
import zlib

from dagwright.api.fields import Json, compact_json

PACKED = "packedTasks"


def page_of(entries: Json) -> str:
    return base64.b64encode(zlib.compress(compact_json(entries).encode())).decode()


def tasks_in(status: Json) -> Json:
    """Returns every task of a run's status, packed or not."""
    tasks: Json = {}
    for page in status.get(PACKED, ()):
        tasks |= json.loads(zlib.decompress(base64.b64decode(page)))
    plain: Json = status.get("tasks", {})
    return tasks | plain if tasks else plain


def unpacked(status: Json) -> Json:
    if PACKED not in status:
        return status
    return {key: value for key, value in status.items() if key != PACKED} | {"tasks": tasks_in(status)}
