"""Takes in what the pod of a preparation says that it has made."""

import contextlib
import json

from pydantic import ValidationError

from dagwright.api.code import PinnedCode
from dagwright.api.fields import Json, compact_json
from dagwright.engine.code.recipes import is_directly_below
from dagwright.engine.run.draft import Draft
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.path import CODE
from dagwright.runner.protocol import TaskError


def what_was_made(draft: Draft, instance: Instance, output: str | None) -> Json:
    """Returns the fields of the entry, and pins the code. Raises TaskError.

    A build runs the code of packages, so it may not send tasks to a key that it could not write.
    """
    made = json.loads(output or "{}")
    if isinstance(made, dict) and is_directly_below(str(made.get("key")), draft.recipe(instance).key):
        fields = {"output": compact_json({"key": made["key"]}), "recipe": None}
        if instance.path.key != CODE:
            return fields
        with contextlib.suppress(ValidationError):
            draft.update(code=(pinned := PinnedCode.model_validate(made)))
            others = ", ".join(each[:12] for each in draft.status.earlier_commits if each != pinned.commit)
            message = f"commit {pinned.commit}" + f"; what ran before clear --latest had {others}" * bool(others)
            return fields | {"output": compact_json(pinned.to_json()), "message": message}
    raise TaskError("the pod did not say what it has made")
