"""The things in a run that have attempts: tasks, the items of a `forEach`, and callbacks."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from dagwright.api.fields import Json
from dagwright.api.names import INSTANCE, pod_name
from dagwright.api.run import OPEN, PipelineRunStatus, TaskStatus

Group = Literal["tasks", "items", "callbacks"]
GROUPS: tuple[Group, ...] = ("tasks", "items", "callbacks")


class Instance(NamedTuple):
    """An entry of one of the maps in a run's status. The task's name comes last in a key, as it can be any text."""

    group: Group
    key: str

    @classmethod
    def of_task(cls, name: str) -> "Instance":
        return cls("tasks", name)

    @classmethod
    def of_item(cls, task: str, position: int) -> "Instance":
        return cls("items", f"{position}/{task}")

    @classmethod
    def of_callback(cls, event: str, attempt: int, task: str) -> "Instance":
        """The task is empty for a callback of the run as a whole."""
        return cls("callbacks", f"{event}/{attempt}/{task}")

    @classmethod
    def of_pod(cls, pod: Json) -> "Instance":
        group, _, key = pod["metadata"]["annotations"].get(INSTANCE, "").partition("/")
        return cls(group, key)

    @property
    def task(self) -> str:
        return self.key.split("/", GROUPS.index(self.group))[-1]

    @property
    def position(self) -> int:
        return int(self.key.partition("/")[0])

    @property
    def event(self) -> str:
        return self.key.partition("/")[0]

    @property
    def title(self) -> str:
        if self.group == "callbacks":
            return f"{self.task} on {self.event}".strip()
        return f"{self.task}[{self.position}]" if self.group == "items" else self.key

    def pod_name(self, run_name: str, run_uid: str, attempt: int) -> str:
        return pod_name(run_name, run_uid, self.title, attempt, "" if self.group == "tasks" else str(tuple(self)))

    def status_in(self, status: PipelineRunStatus) -> TaskStatus:
        found: TaskStatus = getattr(status, self.group)[self.key]
        return found


def has_pod(entry: TaskStatus) -> bool:
    """Whether an attempt is open. A `forEach` is running while its items are, but has none itself."""
    return entry.phase in OPEN and entry.for_each is None


def open_in(group: Group, entries: Mapping[str, TaskStatus]) -> list[tuple[Instance, TaskStatus]]:
    return [(Instance(group, key), entry) for key, entry in entries.items() if has_pod(entry)]
