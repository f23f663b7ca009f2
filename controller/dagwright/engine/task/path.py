"""Names each thing in a run that has attempts: a task, an item, a task of an item, a callback, or a preparation."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from dagwright.api.fields import Json
from dagwright.api.names import INSTANCE, pod_name
from dagwright.api.run import PipelineRunStatus, TaskStatus

Section = Literal["tasks", "items", "callbacks", "preparations"]
SECTIONS: tuple[Section, ...] = ("tasks", "items", "callbacks", "preparations")
# This is the key of the preparation that fetches the code.
CODE = "@code"

INDEX = re.compile(r"\[(\d{1,9})\]", re.ASCII)


class Path(NamedTuple):
    """A path is the place of an entry in a run's status. People write it like `customer[3].load`.

    A task outside any group can have any name, so its name comes last in the keys `3/customer` and `failure/1/load`.
    The names of groups and of their tasks are plain, so deeper keys are the written path itself.
    """

    section: Section
    key: str

    @classmethod
    def of_task(cls, name: str) -> "Path":
        return cls("tasks", name)

    @classmethod
    def of_callback(cls, event: str, number: int, owner: str) -> "Path":
        """The owner is a written path, or empty for a callback of the whole run."""
        return cls("callbacks", f"{event}/{number}/{owner}")

    @classmethod
    def of_pod(cls, pod: Json) -> "Path":
        section, _, key = pod["metadata"]["annotations"].get(INSTANCE, "").partition("/")
        return cls(section, key)

    def item(self, index: int) -> "Path":
        return Path("items", f"{index}/{self.key}" if self.section == "tasks" else f"{self}[{index}]")

    def member(self, name: str) -> "Path":
        return Path(self.section, f"{self}.{name}")

    def step(self, step: int | str) -> "Path":
        return self.item(step) if isinstance(step, int) else self.member(step)

    def steps(self) -> tuple[str, list[int | str]]:
        """Returns the entry of `status.tasks` that an item lies in, and the indexes and names that lead on from it."""
        if self.section != "items":
            return self.key, []
        index, slash, name = self.key.partition("/")
        if slash:
            return name, [int(index)]
        name, _, rest = self.key.partition("[")
        return name, [int(index) if index else word for index, word in re.findall(r"(\d+)\]|\.([^.\[]+)", rest)]

    @property
    def task(self) -> str:
        """Returns the name with no indexes, such as `customer.load`. For a callback it is that of its owner."""
        if self.section == "callbacks":
            return self.key.split("/", 2)[2]
        name, steps = self.steps()
        return ".".join([name, *(step for step in steps if isinstance(step, str))])

    @property
    def indexes(self) -> tuple[int, ...]:
        return tuple(step for step in self.steps()[1] if isinstance(step, int))

    @property
    def event(self) -> str:
        return self.key.partition("/")[0]

    @property
    def number(self) -> int:
        """Tells the firings of one callback apart."""
        return int(self.key.split("/")[1])

    def __str__(self) -> str:
        if self.section == "callbacks":
            return f"{self.task} on {self.event}".strip()
        index, slash, name = self.key.partition("/")
        return f"{name}[{index}]" if slash and self.section == "items" else self.key

    def pod_name(self, run_name: str, run_uid: str, attempt: int, follow_up: int = 0) -> str:
        salt = ("" if self.section == "tasks" else str(tuple(self))) + str(follow_up or "")
        return pod_name(run_name, run_uid, str(self), attempt, salt)

    def name_ahead(self, run_name: str, run_uid: str, attempt: int) -> str:
        """Names a pod that is started ahead. It leaves the ordinary name free, in case it has to be replaced."""
        return pod_name(run_name, run_uid, str(self), attempt, "ahead")

    def entry_in(self, status: PipelineRunStatus) -> TaskStatus | None:
        found: TaskStatus | None = getattr(status, self.section).get(self.key)
        return found


def entries_of(status: PipelineRunStatus) -> Iterator[tuple[Path, TaskStatus]]:
    return ((Path(section, key), entry) for section in SECTIONS for key, entry in getattr(status, section).items())
