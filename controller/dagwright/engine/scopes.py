"""What the templates of a task, an item or a callback can see."""

from typing import Any

from dagwright.api import limits
from dagwright.api.problems import Invalid, Problem
from dagwright.api.run import PipelineRunStatus, TaskStatus
from dagwright.api.task import Task
from dagwright.engine.agenda import Agenda
from dagwright.engine.definition.compile import Definition
from dagwright.engine.run.facts import Facts
from dagwright.engine.task.outputs import Outputs, places_of
from dagwright.engine.task.path import Instance
from dagwright.engine.templating.rendering import Scope, build_scope, render_items, render_task


def task_of(definition: Definition, instance: Instance) -> Task:
    if instance.group == "callbacks":
        return definition.callbacks[instance.task, instance.event].task
    return definition.tasks[instance.task]


def is_defined(definition: Definition, instance: Instance) -> bool:
    if instance.group == "callbacks":
        return (instance.task, instance.event) in definition.callbacks
    return instance.task in definition.tasks


def reads_of(definition: Definition, instance: Instance) -> tuple[str, ...]:
    if instance.group == "callbacks":
        return definition.callbacks[instance.task, instance.event].reads
    return definition.reads[instance.task]


class Scopes:
    def __init__(self, facts: Facts, outputs: Outputs) -> None:
        self._facts, self._outputs = facts, outputs

    def of(self, instance: Instance, entry: TaskStatus) -> Scope:
        facts = self._facts
        read = {source: self._outputs.read(source) for source in reads_of(facts.definition, instance)}
        scope = build_scope(facts.run, facts.status, facts.definition.zone, facts.variables, read)
        if about := entry.about:
            return scope | {"task": about.task, "attempt": about.attempt, "error": about.error}
        scope |= {"task": instance.task, "attempt": entry.attempt or 1}
        if instance.group == "items":
            scope |= {"item": self.items(instance.task)[instance.position], "item_index": instance.position}
        return scope

    def items(self, name: str) -> list[Any]:
        """Raises Invalid or TaskError."""
        facts = self._facts
        key = "items", name, *(self._outputs.version(source) for source in facts.definition.reads[name])
        if key not in facts.memo:
            items = render_items(facts.definition.tasks[name], self.of(Instance.of_task(name), TaskStatus.waiting()))
            if len(items) > limits.ITEMS:
                raise Invalid([Problem(("forEach",), f"has {len(items):,} items, and the limit is {limits.ITEMS:,}")])
            facts.memo[key] = items
        found: list[Any] = facts.memo[key]
        return found

    def rendered(self, instance: Instance, entry: TaskStatus) -> Task:
        """Raises Invalid or TaskError."""
        return render_task(task_of(self._facts.definition, instance), self.of(instance, entry))


def task_to_start(facts: Facts, instance: Instance) -> Task:
    """The task as its open attempt is to run it. Raises Invalid or TaskError."""
    tasks = Agenda.of(facts.definition, facts.status.tasks, facts.memo)
    outputs = Outputs(facts.run, tasks, facts.stored_outputs, facts.memo)
    return Scopes(facts, outputs).rendered(instance, instance.status_in(facts.status))


def outputs_needed(definition: Definition, status: PipelineRunStatus, memo: dict[Any, Any]) -> set[str]:
    """The ConfigMaps that belong in `Facts.stored_outputs`."""
    tasks = Agenda.of(definition, status.tasks, memo)
    return {place for source in tasks.stored_and_awaited() for place in places_of(tasks[source])}
