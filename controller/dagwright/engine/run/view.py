"""Reads a run as its templates see it."""

from collections.abc import Callable
from typing import Any

from dagwright.api import limits
from dagwright.api.problems import Invalid, Problem
from dagwright.api.run import FINAL, PipelineRunStatus, TaskStatus, TeardownStatus
from dagwright.api.task import Task
from dagwright.engine import effort
from dagwright.engine.code.recipes import Recipe
from dagwright.engine.definition.graph import Node
from dagwright.engine.definition.revision import Revision
from dagwright.engine.run.cache import RunCache
from dagwright.engine.task import outputs
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.outputs import Entries, Source, Stored
from dagwright.engine.templating.rendering import (
    Rendered,
    RunIdentity,
    Scope,
    build_scope,
    condition_holds,
    render_items,
    render_task,
)
from dagwright.runner.protocol import TaskError


class RunView:
    """Whatever renders a template can raise Invalid, TaskError or a Need."""

    def __init__(
        self,
        run: RunIdentity,
        revision: Revision,
        status: PipelineRunStatus,
        stored: Stored,
        cache: RunCache | None = None,
        entries: Entries | None = None,
    ) -> None:
        self.run, self.revision, self.definition, self.status = run, revision, revision.definition, status
        self.stored, self.cache = stored, cache or RunCache()
        self.get: Entries = entries or (lambda path: path.entry_in(status))

    def __getitem__(self, instance: Instance) -> TaskStatus:
        entry = self.get(instance.path)
        assert entry, f"{instance} has no entry"
        return entry

    def _pinning(self, reader: Instance, source: Instance) -> TeardownStatus | None:
        """Returns the status of a teardown around the reader that has pinned this output."""
        for each in (reader, *reader.ancestors) if self.definition.has_teardowns else ():
            if each.is_teardown and (owed := self[each].teardown) and source.node.name in owed.pinned:
                return owed
        return None

    def input_version(self, reader: Instance, node: Node) -> int | None:
        """Returns the attempt whose output the reader would get from that task, or None if it has not ended."""
        if owed := self._pinning(reader, source := reader.near(node)):
            return owed.inputs[node.name]
        return outputs.version_of(entry) if (entry := self[source]).phase in FINAL else None

    def inputs(self, reader: Instance) -> dict[str, int]:
        reads = {} if reader.is_callback else reader.node.list_reads if reader.is_for_each else reader.node.reads
        return {name: self.input_version(reader, node) or 0 for name, node in reads.items()}

    def inputs_have_changed(self, reader: Instance) -> bool:
        recorded = self[reader].inputs
        current = {name: self.input_version(reader, node) for name, node in reader.node.reads.items()}
        return any(version is None or recorded.get(name, version) != version for name, version in current.items())

    def output(self, instance: Instance, entries: Entries | None = None) -> Any:
        return self._value(instance, outputs.source_of(instance.path, entries or self.get))

    def _value(self, instance: Instance, source: Source) -> Any:
        what = f"the output of {instance}"
        return self.cache.value(("output", instance.path), source, lambda: outputs.value_of(source, self.stored, what))

    def _source(self, reader: Instance, node: Node) -> Source:
        if owed := self._pinning(reader, source := reader.near(node)):
            return owed.pinned[node.name]
        return outputs.source_of(source.path, self.get)

    def input(self, reader: Instance, node: Node) -> Any:
        """Returns the output of that task as the reader gets it."""
        return self._value(reader.near(node), self._source(reader, node))

    def items(self, for_each: Instance) -> list[Any] | None:
        """Returns the list that a `forEach` has pinned."""
        fan = self[for_each].for_each
        if (saved := fan.items if fan else None) is None:
            return None
        what = f"the list of {for_each}"
        found: list[Any] | None = self.cache.value(
            ("items", for_each.path), saved, lambda: outputs.saved_value(saved, self.stored, what)
        )
        return found

    def item_scope(self, instance: Instance) -> Scope:
        """Returns `item` and `item_index` of the innermost item that the instance is or lies in."""
        if (item := next((each for each in (instance, *instance.ancestors) if each.is_item), None)) is None:
            return {}
        if (items := self.items(item.whole)) is None:
            raise Invalid([Problem(("forEach",), "the list that it started with is not known")])
        return {"item": items[item.indexes[-1]], "item_index": item.indexes[-1]}

    def _evaluate(self, what: str, instance: Instance, evaluate: Callable[[Scope], Any]) -> Any:
        entry, status, run = self[instance], self.status, self.run
        times = status.logical_date, status.data_interval, status.previous_success
        shared = *times, status.params, status.state, run, self.revision
        base = self.cache.value(
            "scope", shared, lambda: build_scope(run, status, self.definition.zone, self.revision.variables)
        )
        own = {"task": instance.node.name, "attempt": entry.attempt or 1, **self.item_scope(instance)}
        if about := entry.about:
            own = {"task": about.task, "attempt": about.attempt, "error": about.error}
            own |= outputs.saved_value(about.scope, self.stored, "the item") if about.scope else {}
        own |= run.given
        given = own.pop("outputs", {})
        reads = instance.node.list_reads if instance.is_for_each else instance.node.reads
        sources = {name: self._source(instance, node) for name, node in reads.items() if name not in given}
        values = {name: self._value(instance.near(reads[name]), source) for name, source in sources.items()}
        effort.spend(100)
        scope = base | own | {"outputs": values | given}
        version = shared, own, sources, entry.pod
        return self.cache.value((what, instance.path), version, lambda: evaluate(scope), keep=False)

    def with_inputs(self, instance: Instance, part: Task | None = None) -> Rendered:
        """Returns the task as its latest attempt runs it, with what that reads from the store.

        `part` is a copy of the task that leaves something out.
        """
        if instance.is_preparation and not part:
            return Rendered(self.recipe(instance).as_task())
        task, folder = part or instance.task, f"{self.run.inputs}/{self[instance].pod or 'pod'}-inputs"
        found: Rendered = self._evaluate("part" if part else "task", instance, lambda s: render_task(task, s, folder))
        if search := found.task.elasticsearch:
            own = search.for_instance(f"{self.run.uid}/{tuple(instance.path)}")
            return found._replace(task=found.task.model_copy(update={"elasticsearch": own}))
        return found

    def rendered(self, instance: Instance) -> Task:
        """Returns the task alone. A field that its pod fills from the store keeps its template."""
        return self.with_inputs(instance).task

    def recipe(self, preparation: Instance) -> Recipe:
        """Returns what the pod of a preparation is to do. Raises TaskError."""
        if (saved := self[preparation].recipe) is None:
            raise TaskError(f"{preparation} has nothing left to do")
        return Recipe(**outputs.saved_value(saved, self.stored, f"the recipe of {preparation}"))

    def condition_holds(self, instance: Instance) -> bool:
        return bool(self._evaluate("when", instance, lambda scope: condition_holds(str(instance.task.when), scope)))

    def current_list(self, for_each: Instance) -> list[Any]:
        """Works out the list of a `forEach` from the outputs as they are now."""
        items: list[Any] | None = self._evaluate("list", for_each, lambda scope: render_items(for_each.task, scope))
        if items is None:
            # A task that was skipped has no output, and so no items.
            sources = for_each.node.list_reads.values()
            if sources and all(self[for_each.near(each)].phase == "Skipped" for each in sources):
                return []
            raise Invalid([Problem(("forEach",), "must be a list, not null; if that means none, add | default([])")])
        if len(items) > limits.ITEMS:
            raise Invalid([Problem(("forEach",), f"has {len(items):,} items, and the limit is {limits.ITEMS:,}")])
        return items
