"""A draft is a run's status while one decision is being made. Nothing outside that decision sees it change."""

from collections import ChainMap
from datetime import datetime
from typing import Any

from dagwright.api.fields import Json
from dagwright.api.run import PipelineRunStatus, Stop, TaskStatus
from dagwright.engine.definition.revision import Revision
from dagwright.engine.run.facts import Facts
from dagwright.engine.run.table import Table
from dagwright.engine.run.view import RunView
from dagwright.engine.status.reasons import Hold, Reason
from dagwright.engine.status.waiting import with_waits
from dagwright.engine.task.attempts import changed, clipped
from dagwright.engine.task.instance import Instance
from dagwright.engine.task.path import SECTIONS, Path
from dagwright.runner.protocol import TaskError


class Draft(RunView):
    def __init__(self, facts: Facts, revision: Revision, table: Table, now: datetime) -> None:
        self.store: dict[str, str] = {}
        stored = ChainMap[str, Any](self.store, facts.stored)  # type: ignore[arg-type]
        super().__init__(facts.run, revision, facts.status, stored, facts.cache, table.get)
        self.facts, self.world, self.table, self.now = facts, facts.world, table, now
        # This is set while the whole run is being stopped.
        self.halt: Stop | None = None
        self.create: dict[Path, Instance] = {}
        self.stop: dict[Path, Instance] = {}
        self.ask: dict[str, Json] = {}
        # These are the changes that callbacks have not yet been fired for.
        self.changes: list[tuple[Instance, TaskStatus, TaskStatus]] = []
        self._looked_up: dict[tuple[str, str], Any] = {}

    @property
    def second(self) -> datetime:
        """Returns the time as Kubernetes would write it."""
        return self.now.replace(microsecond=0)

    def __setitem__(self, instance: Instance, entry: TaskStatus) -> None:
        # Keeping the old object if nothing differs makes comparing large runs cheap.
        if (old := self.get(instance.path)) is entry:
            return
        if old != (entry := with_waits(old, entry, self.now) if old else entry):
            self.table.set(instance, entry)
            if old and self.definition.callbacks and not instance.is_outside_graph:
                self.changes.append((instance, old, entry))

    def remove_within(self, instance: Instance) -> None:
        for each in reversed(self.table.descendants(instance)):
            self.table.set(each, None)

    def remove(self, instance: Instance) -> None:
        self.remove_within(instance)
        self.table.set(instance, None)

    def note(self, instance: Instance, entry: TaskStatus | None = None, /, **fields: Any) -> None:
        """Changes the entry that is being visited in a way that calls for no second visit."""
        old = self[instance]
        if (new := changed(entry or old, **fields)) is not old and new != old:
            self.table.set(instance, with_waits(old, new, self.now), wake=False)

    def hold(self, instance: Instance, hold: Hold, entry: TaskStatus | None = None) -> None:
        self.note(instance, entry, reason=hold.reason, message=clipped(hold.message), waits_for=hold.awaited)

    def wake_at(self, instance: Instance, moment: datetime) -> bool:
        """Asks for the instance to be visited again at this moment. Returns False if that has come already."""
        if moment > self.now:
            self.table.work.add_at(instance, moment)
        return moment > self.now

    def act(self, actions: dict[Path, Instance], instance: Instance) -> None:
        """Asks for an action. The next decision looks again, in case it was never carried out."""
        actions[instance.path] = instance
        self.table.work.add_next_round(instance)

    def look_up(self, key: tuple[str, str]) -> Any:
        kind, name = key
        if kind == "observation":
            return self.facts.observations.get(name)
        if key not in self._looked_up:
            self._looked_up[key] = self._ask_world(kind, name)
        return self._looked_up[key]

    def _ask_world(self, kind: str, name: str) -> Any:
        if kind == "run":
            return self.world.run(name)
        if kind == "store":
            return self.world.store_trouble()
        if kind == "room":
            return self.world.has_room_to_spare()
        if kind == "shared":
            return self.world.shared(name)
        if kind == "pipeline":
            try:
                return self.world.neighbour(name)
            except TaskError as error:
                return str(error)
        # A run that waits only for the past has lent its slot, and must get it back before it goes on.
        hold = self.world.run_slot_hold() if self.status.reason == Reason.WAITING_FOR_PAST else None
        date = self.status.logical_date
        return date and self.world.previous(date, self.definition.timetable), hold

    def watch(self, instance: Instance, kind: str, name: str) -> Any:
        """Reads an "observation", a "run", a "pipeline", the "store", the "past", the "room" or what is "shared".

        A change wakes the instance.
        """
        value = self.look_up((kind, name))
        self.table.work.add_on_change(instance, (kind, name), value)
        return value

    @property
    def fetches_unasked(self) -> bool:
        """Tells whether the code is fetched although no task waits for it, so that the run pins its commit early."""
        return self.status.phase == "Running" and not (self.halt or self.facts.mocks)

    def stop_from_outside(self, instance: Instance) -> Stop | None:
        """Returns why a container or the run stops this instance. Teardowns and callbacks outlast that."""
        if instance.is_preparation:
            is_wanted = instance.path.key in self.table.waiting_for or (
                instance.node is self.definition.checkout and self.fetches_unasked
            )
            return None if is_wanted else Stop(reason=Reason.CANCELLED, message="nothing needs it now", since=self.now)
        if instance.is_callback or (instance.is_teardown and self.status.phase == "Running"):
            return None
        stop = self.halt
        for each in instance.ancestors:
            if stopping := self[each].stopping:
                stop = stopping
                break
            if each.is_teardown and self.status.phase == "Running":
                return None
        return stop.model_copy(update={"reason": Reason.CANCELLED}) if stop and instance.parent else stop

    def update(self, **fields: Any) -> None:
        """Changes the fields of the run's status that are not entries."""
        self.status = self.status.model_copy(update=fields)

    def result(self) -> PipelineRunStatus:
        return self.status.model_copy(update={section: self.table.section(section) for section in SECTIONS})
