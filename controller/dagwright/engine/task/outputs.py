"""Where an output is kept, and the decisions that branches and short circuits make with theirs."""

import json
from collections.abc import Mapping
from typing import Any

from dagwright.api import limits
from dagwright.api.fields import compact_json
from dagwright.api.names import digest, slug
from dagwright.api.problems import listing, suggestion
from dagwright.api.run import FINAL, TaskStatus
from dagwright.engine.agenda import ENTRY_BYTES, Agenda
from dagwright.engine.definition.compile import Definition
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.runner.protocol import TaskError

# In the memo: the ConfigMaps that the API server would not create, each with its answer.
REFUSED = "refused"
OUTPUT_KEY = "output.json"


def places_of(status: TaskStatus) -> list[str]:
    """The ConfigMaps that hold a task's output."""
    return status.for_each.stored if status.for_each else [status.output_config_map] if status.output_config_map else []


def output_of(name: str, status: TaskStatus, stored: Mapping[str, str]) -> Any:
    if not all(place in stored for place in places_of(status)):
        raise TaskError(f"the output of {name} is gone, as its ConfigMap was deleted")
    parts = [json.loads(stored[place]) for place in places_of(status)]
    if (fan := status.for_each) is None:
        return parts[0] if parts else json.loads(status.output or "null")
    gathered = {position: value for part in parts for position, value in part.items()}
    gathered |= {position: json.loads(text) for position, text in fan.outputs.items()}
    return [gathered.get(str(position)) for position in range(fan.count)]


class Outputs:
    """A run's outputs during one pass. `stored` has the text of large ones, by the name of their ConfigMap."""

    def __init__(self, run: RunIdentity, tasks: Agenda, stored: Mapping[str, str], memo: dict[Any, Any]) -> None:
        self._run, self._tasks, self._stored, self._memo = run, tasks, stored, memo
        self.to_store: dict[str, str] = {}

    def version(self, name: str) -> Any:
        """Changes when the output does."""
        status = self._tasks.get(name)
        if status is None or status.phase not in FINAL:
            return None
        gathered = status.for_each and (status.for_each.count, *status.for_each.outputs.items())
        return status.output, gathered, *places_of(status)

    def read(self, name: str) -> Any:
        if (version := self.version(name)) is None:
            return None
        if (key := ("output", name, version)) not in self._memo:
            self._memo[key] = self._parse(name, self._tasks[name])
        return self._memo[key]

    def _parse(self, name: str, status: TaskStatus) -> Any:
        return output_of(name, status, {**self._stored, **self.to_store})

    def _fits_inline(self, size: int) -> bool:
        return size <= min(limits.INLINE_OUTPUT_BYTES, limits.ALL_INLINE_OUTPUTS_BYTES - self._tasks.inline_bytes)

    def _store(self, text: str) -> str:
        size = len(text.encode())
        if size > limits.INPUT_BYTES:
            raise TaskError("the output is over 1,000 KiB as JSON; write the data to the workspace")
        if self._tasks.stored_bytes + size > limits.ALL_STORED_OUTPUTS_BYTES:
            raise TaskError(
                f"the outputs of this run would pass their limit of {limits.ALL_STORED_OUTPUTS_BYTES // limits.MIB} "
                "MiB; write the data to the workspace or a bucket, and output where it is"
            )
        # Named by its content, as a plan that is made again after a crash may gather other items.
        place = f"{slug(self._run.name, 20)}-output-{digest(self._run.uid, text, length=14)}"
        if place in self._memo.get(REFUSED, ()):
            raise TaskError(f"the output could not be stored: {self._memo[REFUSED][place]}")
        self.to_store[place] = text
        return place

    def keep(self, text: str) -> dict[str, Any]:
        """The fields of a task's status that hold or refer to the output."""
        size = len(text.encode())
        return (
            {"output": text}
            if self._fits_inline(size)
            else {"output_config_map": self._store(text), "output_bytes": size}
        )

    def gather(self, name: str, position: int, text: str) -> None:
        """Adds an item's output to its task's. They collect in status, and are stored many at a time."""
        status = self._tasks[name]
        assert status.for_each
        fan, outputs = status.for_each, status.for_each.outputs | {str(position): text}
        size = sum(len(each.encode()) + ENTRY_BYTES for each in outputs.values())
        if size <= limits.GATHERED_INLINE_BYTES and self._fits_inline(len(text.encode())):
            self._tasks[name] = status.model_copy(update={"for_each": fan.model_copy(update={"outputs": outputs})})
            return
        if len(fan.stored) >= limits.GATHERED_PARTS:
            raise TaskError(f"the items' outputs need over {limits.GATHERED_PARTS} ConfigMaps; use the workspace")
        place = self._store("{" + ",".join(f'"{key}":{each}' for key, each in outputs.items()) + "}")
        fan = fan.model_copy(update={"outputs": {}, "stored": [*fan.stored, place]})
        self._tasks[name] = status.model_copy(update={"for_each": fan, "output_bytes": status.output_bytes + size})

    def seal(self, name: str) -> None:
        """Shows a small gathered output like any other."""
        status = self._tasks[name]
        if status.for_each and not status.for_each.stored and status.for_each.count < limits.INLINE_OUTPUT_BYTES:
            text = compact_json(self._parse(name, status))
            if self._fits_inline(len(text.encode())):
                self._tasks[name] = status.model_copy(update={"output": text})


def _names_in(decision: Any, definition: Definition) -> Any:
    if isinstance(decision, dict) and "branch" in decision:
        decision = decision["branch"]
    if decision is None:
        return []
    if not isinstance(decision, str):
        return decision
    if decision in definition.tasks:
        return [decision]
    if decision.lstrip().startswith("["):
        try:
            return json.loads(decision)
        except (ValueError, RecursionError):
            return [decision]
    return [line.strip() for line in decision.splitlines() if line.strip()]


def branch_choice(definition: Definition, branch: str, decision: Any) -> list[str]:
    """The tasks chosen by a name, a list, or one name a line."""
    names = _names_in(decision, definition)
    options = definition.graph.children[branch]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise TaskError(f"a branch must give a task's name or a list of names, not {compact_json(decision):.100}")
    for name in names:
        if name not in definition.tasks or not definition.graph.is_upstream(branch, name):
            hint = suggestion(name[:300], options) or f"; it can choose {listing(options, 5) or 'no task'}"
            raise TaskError(f"the branch chose {name!r:.260}, which is not a task downstream of it{hint}")
    return list(dict.fromkeys(names))


def branch_annotation(chosen: list[str]) -> str:
    return chosen[0] if len(chosen) == 1 else compact_json(chosen)
