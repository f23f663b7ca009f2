"""A run's status while one plan is being made, and what that plan has decided so far."""

from datetime import datetime
from typing import Any

from dagwright.api.run import PipelineRunStatus, Stop, TaskStatus
from dagwright.api.task import Task
from dagwright.engine.agenda import Agenda
from dagwright.engine.orders import CANCELLED
from dagwright.engine.run.facts import Facts
from dagwright.engine.scopes import Scopes, task_of
from dagwright.engine.task.outputs import Outputs
from dagwright.engine.task.path import Group, Instance


class Board:
    def __init__(self, facts: Facts, now: datetime) -> None:
        self.facts, self.definition, self.now = facts, facts.definition, now
        status = facts.status
        self.tasks = Agenda.of(facts.definition, status.tasks, facts.memo)
        self.entries: dict[Group, dict[str, TaskStatus]] = {
            "tasks": self.tasks,
            "items": dict(status.items),
            "callbacks": dict(status.callbacks),
        }
        # Changes to the status that are not to its entries.
        self.updates: dict[str, Any] = {}
        self.outputs = Outputs(facts.run, self.tasks, facts.stored_outputs, facts.memo)
        self.scopes = Scopes(facts, self.outputs)
        self.halt: Stop | None = None
        self.due: list[Instance] = []
        self.create: list[Instance] = []
        self.spawn: list[Instance] = []
        self.stop: list[Instance] = []
        self.wants: dict[str, list[int]] = {}
        self.wake_at: datetime | None = None

    def __getitem__(self, instance: Instance) -> TaskStatus:
        return self.entries[instance.group][instance.key]

    def __setitem__(self, instance: Instance, status: TaskStatus) -> None:
        # Keeping the old object if nothing differs makes comparing large runs cheap.
        if (old := self.entries[instance.group].get(instance.key)) is not status and old != status:
            self.entries[instance.group][instance.key] = status

    def task(self, instance: Instance) -> Task:
        return task_of(self.definition, instance)

    def halt_for(self, instance: Instance) -> Stop | None:
        """What stops it from outside. A callback tells of a halt, so it must outlast one."""
        if instance.group == "items" and (stop := self.halt or self.tasks[instance.task].stopping):
            return stop.model_copy(update={"reason": CANCELLED})
        return self.halt if instance.group == "tasks" else None

    def has_come(self, moment: datetime) -> bool:
        """If not, the run is planned again then."""
        if moment > self.now:
            self.wake_at = min(moment, self.wake_at or moment)
        return moment <= self.now

    @property
    def status(self) -> PipelineRunStatus:
        groups = {str(group): entries for group, entries in self.entries.items()}
        return self.facts.status.model_copy(update=self.updates | groups | {"tasks": self.tasks.snapshot()})
