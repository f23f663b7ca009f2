"""A whole run on this machine, by the same plan as on a cluster."""

import contextlib
import tempfile
import threading
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Protocol

from dagwright.api.fields import compact_json
from dagwright.api.problems import Invalid
from dagwright.api.run import FINAL, PipelineRunStatus, Stop, TaskStatus
from dagwright.engine.agenda import Agenda, open_attempts
from dagwright.engine.orders import CANCELLED
from dagwright.engine.run.decide import plan
from dagwright.engine.run.facts import Facts
from dagwright.engine.scopes import task_to_start
from dagwright.engine.task.observations import Ended, Observation
from dagwright.engine.task.outputs import Outputs
from dagwright.engine.task.path import GROUPS, Instance
from dagwright.engine.task.results import invalid
from dagwright.engine.task.waits import child_run
from dagwright.local.process import LocalAttempt
from dagwright.local.world import LocalWorld
from dagwright.runner.protocol import TaskError


class Watcher(Protocol):
    def changed(self, old: PipelineRunStatus, new: PipelineRunStatus) -> None: ...

    def logged(self, task: str, line: str) -> None: ...

    def within(self, task: str) -> "Watcher":
        """For the run that the task starts."""


class LocalRun:
    def __init__(self, facts: Facts, world: LocalWorld, watcher: Watcher) -> None:
        self._facts, self._world, self._watcher = facts, world, watcher
        self._attempts: dict[Instance, LocalAttempt | Ended] = {}
        self._children: list[tuple[LocalRun, threading.Thread]] = []
        self._stored: dict[str, str] = {}
        self._halt: Stop | None = None
        # Unlike an Event, it can be used from a signal handler.
        self._news: SimpleQueue[None] = SimpleQueue()

    def interrupt(self) -> None:
        self._halt = Stop(reason=CANCELLED, message="the run was interrupted", since=datetime.now(UTC))
        self._news.put(None)
        for child, _ in self._children:
            child.interrupt()

    @property
    def _is_over(self) -> bool:
        status = self._facts.status
        return bool(status.finished_at) and all(entry.phase in FINAL for entry in status.callbacks.values())

    def run(self) -> PipelineRunStatus:
        with tempfile.TemporaryDirectory(prefix="dagwright-", ignore_cleanup_errors=True) as folder:
            workspace = (not self._facts.run.depth and self._world.workspace) or Path(folder, "workspace")
            workspace.mkdir(parents=True, exist_ok=True)
            self._facts = replace(self._facts, run=replace(self._facts.run, workspace=str(workspace.resolve())))
            try:
                while not self._is_over:
                    self._step(Path(folder))
            finally:
                for instance in self._attempts:
                    self._stop(instance)
        for child, thread in self._children:
            if self._facts.status.stopping:
                child.interrupt()
            thread.join()
        return self._for_display()

    def _step(self, folder: Path) -> None:
        before = self._facts.status
        seen = {
            instance: self._observe(instance)
            for instance, _ in open_attempts(self._facts.definition, before, self._facts.memo)
        }
        facts = replace(self._facts, observations=seen, stored_outputs=self._stored, halt=self._halt)
        steps = plan(facts, datetime.now(UTC))
        self._stored |= steps.store
        self._facts = replace(facts, status=steps.status)
        self._watcher.changed(before, steps.status)
        self._attempts = {instance: self._attempts[instance] for instance in seen}
        for instance in steps.create:
            self._attempts[instance] = self._create(instance, folder)
        for instance in steps.spawn:
            self._spawn(instance)
        for instance in steps.stop:
            self._stop(instance)
        if not (steps.create or steps.spawn or self._is_over):
            self._wait(steps.wake_at)

    def _wait(self, until: datetime | None) -> None:
        with contextlib.suppress(Empty):
            self._news.get(timeout=max(0, (until - datetime.now(UTC)).total_seconds()) if until else None)
            while True:
                self._news.get_nowait()

    def _observe(self, instance: Instance) -> Observation:
        attempt = self._attempts[instance]
        return attempt if isinstance(attempt, Ended) else attempt.observation

    def _stop(self, instance: Instance) -> None:
        if isinstance(attempt := self._attempts[instance], LocalAttempt):
            attempt.stop()

    def _create(self, instance: Instance, folder: Path) -> LocalAttempt | Ended:
        facts, log = self._facts, partial(self._watcher.logged, instance.title)
        try:
            task = task_to_start(facts, instance)
            if task.image:
                log(f"(running on this machine, not in the image {task.image})")
            attempt = LocalAttempt(
                task, folder / str(instance.status_in(facts.status).pod), log, lambda: self._news.put(None)
            )
            workspace = facts.run.workspace if facts.definition.spec.workspace else None
            attempt.start(facts.definition.spec.files, self._world.sources, workspace, self._world.python)
        except (Invalid, TaskError) as error:
            return invalid(error)
        return attempt

    def _spawn(self, instance: Instance) -> None:
        wanted, statuses = child_run(self._facts, instance), self._world.children
        name = wanted["metadata"]["name"]
        try:
            facts = self._world.facts_for(wanted["spec"], name, self._facts.run.depth + 1)
        except (Invalid, TaskError) as error:
            statuses[name] = {"phase": "Failed", "message": str(error), "finishedAt": None}
            return
        child, statuses[name] = LocalRun(facts, self._world, self._watcher.within(instance.title)), {}

        def run_child() -> None:
            statuses[name] = child.run().to_json()
            self._news.put(None)

        self._children.append((child, thread := threading.Thread(target=run_child, daemon=True)))
        thread.start()

    def _for_display(self) -> PipelineRunStatus:
        """There are no pods or ConfigMaps to refer to, so every output is shown in place."""
        status = self._facts.status
        outputs = Outputs(self._facts.run, Agenda(self._facts.definition, status.tasks), self._stored, {})

        def shown(group: str, key: str, entry: TaskStatus) -> TaskStatus:
            history = [attempt.model_copy(update={"pod": None}) for attempt in entry.history]
            update: dict[str, object] = {"pod": None, "history": history, "output_config_map": None, "output_bytes": 0}
            if group == "tasks" and (entry.for_each or entry.output_config_map):
                fan = entry.for_each and entry.for_each.model_copy(update={"outputs": {}, "stored": []})
                update |= {"output": compact_json(outputs.read(key)), "for_each": fan}
            return entry.model_copy(update=update)

        groups = {
            str(group): {key: shown(group, key, e) for key, e in getattr(status, group).items()} for group in GROUPS
        }
        return status.model_copy(update=groups)
