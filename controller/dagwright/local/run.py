"""Runs a whole pipeline on this machine, by the same decisions as on a cluster."""

import contextlib
import threading
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from dagwright.api import names
from dagwright.api.dataset import DatasetStateSpec
from dagwright.api.fields import Json
from dagwright.api.problems import Invalid
from dagwright.api.run import FINAL, PipelineRunStatus, TaskStatus
from dagwright.engine.requests.listing import unanswered
from dagwright.engine.run.decide import decide
from dagwright.engine.run.facts import Decision, Facts
from dagwright.engine.run.memory import change_to_state
from dagwright.engine.task.children import child_run, too_many
from dagwright.engine.task.instance import Instance, instance_at, of_node
from dagwright.engine.task.observations import Ended
from dagwright.engine.task.parts import in_words, text_of
from dagwright.engine.task.path import SECTIONS
from dagwright.engine.task.path import Path as TaskPath
from dagwright.engine.task.results import invalid
from dagwright.local.code import from_working_tree, keep_environments
from dagwright.local.objects import write_objects
from dagwright.local.process import LocalAttempt
from dagwright.local.world import LocalWorld
from dagwright.runner.protocol import TaskError
from dagwright.tasks.outputs import store_orders


class Watcher(Protocol):
    def changed(self, old: PipelineRunStatus, new: PipelineRunStatus) -> None: ...

    def logged(self, task: str, line: str) -> None: ...

    def within(self, task: str) -> "Watcher":
        """Returns the watcher of the run that the task starts."""


class LocalRun:
    def __init__(self, facts: Facts, world: LocalWorld, watcher: Watcher, folder: Path) -> None:
        """The run and its children keep their files in the folder."""
        self._world, self._watcher, self._folder = world, watcher, folder
        world.store = world.store or folder / "store"
        if facts.view.definition.has_preparations:
            keep_environments(world.store)
        if facts.view.definition.runs_airflow and not world.objects:
            world.objects = folder / "objects"
            write_objects(world.objects, world.sources)
        workspace = (not facts.run.depth and world.workspace) or folder / facts.run.uid
        workspace.mkdir(parents=True, exist_ok=True)
        self._facts = replace(
            facts, run=replace(facts.run, workspace=str(workspace.resolve()), inputs=str(folder.resolve()))
        )
        # These are by the name of the pod, or of a child that could not be started.
        self._attempts: dict[str, LocalAttempt | Ended] = {}
        self._children: dict[str, LocalRun] = {}
        self._threads: list[threading.Thread] = []
        self._requests: list[Json] = []
        self._interrupts = 0
        # Unlike an Event, it can be used from a signal handler.
        self._wakeups: SimpleQueue[None] = SimpleQueue()

    def _ask(self, request: Json) -> None:
        if request not in self._requests:
            self._requests.append(request)
            self._wakeups.put(None)

    def interrupt(self) -> None:
        """Cancels the run. A second interrupt does not wait for its teardowns."""
        self._interrupts += 1
        self._ask({"id": "interrupt", "action": "Cancel", "comment": "the run was interrupted"})
        self._wakeups.put(None)
        for child in list(self._children.values()):
            child.interrupt()

    @property
    def _body(self) -> Json:
        return self._facts.body | {"spec": self._facts.body["spec"] | {"requests": list(self._requests)}}

    @property
    def _is_over(self) -> bool:
        status = self._facts.status
        if self._interrupts > 1 and self._facts.view.definition.has_teardowns:
            return True
        outside = (*status.callbacks.values(), *status.preparations.values())
        is_calling = any(entry.phase not in FINAL for entry in outside)
        return bool(status.finished_at) and not (is_calling or unanswered(self._body["spec"], status.requests))

    def run(self) -> PipelineRunStatus:
        try:
            while not self._is_over:
                self._step()
        finally:
            for name in self._attempts:
                self._stop(name)
        for child in self._children.values() if self._facts.status.stopping else ():
            child._ask({"id": "parent-stopped", "action": "Cancel"})
        for thread in self._threads:
            thread.join()
        return self._for_display()

    def _step(self) -> None:
        before = self._facts.status
        seen = {name: each if isinstance(each, Ended) else each.observation for name, each in self._attempts.items()}
        facts = replace(self._facts, body=self._body, observations=seen)
        decision = decide(facts, datetime.now(UTC))
        assert isinstance(decision, Decision)
        self._facts = facts.after(decision)
        self._watcher.changed(before, decision.status)
        if not facts.run.depth:
            self._remember(before, decision.status)
        view = self._facts.view
        if decision.open is not None and not decision.is_partial:
            self._attempts = {
                name: self._attempts[name] for name in (str(view[each].pod) for each in decision.open) if name in seen
            }
        for instance in decision.create:
            (self._create if instance.node.has_pod else self._start_child)(instance)
        for entry in map(view.__getitem__, decision.stop):
            if entry.pod:
                self._stop(entry.pod)
            else:
                self._children[str(entry.child)]._ask({"id": f"parent-stop-{entry.attempt}", "action": "Cancel"})
        for name, request in decision.ask.items():
            self._children[name]._ask(request)
            self._run_child(name)
        if not (decision.create or decision.is_partial or self._is_over):
            self._wait(decision.wake_at)

    def _remember(self, before: PipelineRunStatus, after: PipelineRunStatus) -> None:
        definition, now = self._facts.view.definition, datetime.now(UTC)
        if change := change_to_state(self._body, before, after, definition, lambda _: DatasetStateSpec(), now):
            self._world.past = change(self._world.past)

    def _wait(self, until: datetime | None) -> None:
        with contextlib.suppress(Empty):
            self._wakeups.get(timeout=max(0, (until - datetime.now(UTC)).total_seconds()) if until else None)
            while True:
                self._wakeups.get_nowait()

    def _stop(self, pod: str) -> None:
        if isinstance(attempt := self._attempts[pod], LocalAttempt):
            attempt.stop()

    def _create(self, instance: Instance) -> None:
        view, log = self._facts.view, partial(self._watcher.logged, str(instance))
        pod, spec = str(view[instance].pod), view.definition.spec
        try:
            task = (rendered := view.with_inputs(instance)).task
            if instance.node is view.definition.checkout:
                task = from_working_tree(task, self._world.working_trees.get(view.run.pipeline))
            if task.image:
                log(f"(running on this machine, not in the image {task.image})")
            attempt = LocalAttempt(task, self._folder / pod, log, lambda: self._wakeups.put(None))
            workspace = view.run.workspace if spec.workspace else None
            orders = store_orders(rendered, view.run.uid, instance, pod)
            attempt.start(view, instance, orders, self._world, workspace)
            self._attempts[pod] = attempt
        except (Invalid, TaskError) as error:
            self._attempts[pod] = invalid(error)

    def _start_child(self, instance: Instance) -> None:
        name, runs = str(self._facts.view[instance].child), list(self._world.children.values())
        try:
            wanted = child_run(self._facts.view, self._facts.body, instance)
            if refusal := too_many(wanted, sum(run["metadata"]["annotations"][names.DEPTH] != "1" for run in runs)):
                self._attempts[name] = refusal
                return
            facts = self._world.admitted(wanted)
        except (Invalid, TaskError) as error:
            self._attempts[name] = invalid(error)
            return
        self._children[name] = LocalRun(facts, self._world, self._watcher.within(str(instance)), self._folder)
        self._run_child(name)

    def _run_child(self, name: str) -> None:
        child = self._children[name]
        self._world.children[name] = child._body | {"status": {}}

        def run_to_its_end() -> None:
            status = child.run().to_json()
            self._world.children[name] = child._facts.body | {"status": status}
            self._wakeups.put(None)

        self._threads.append(thread := threading.Thread(target=run_to_its_end, daemon=True))
        thread.start()

    def outputs(self) -> dict[str, Any]:
        """Returns the output of each task that has one. A group's are those of its tasks, unless it has items."""
        view = self._facts.view
        tasks = (of_node(view.definition.nodes[name]) for name in view.status.tasks)
        found = {str(each): view.output(each) for each in tasks if not view[each].members}
        return {name: value for name, value in found.items() if value is not None}

    def _for_display(self) -> PipelineRunStatus:
        """There are no pods or ConfigMaps to refer to, so every output that is not in the store is shown in place."""
        view = self._facts.view

        def shown(path: TaskPath, entry: TaskStatus) -> TaskStatus:
            history = [attempt.model_copy(update={"pod": None}) for attempt in entry.history]
            update: dict[str, object] = {"pod": None, "history": history, "output_config_map": None, "output_bytes": 0}
            is_elsewhere = entry.for_each or entry.output_config_map or entry.members or entry.output_in_store
            if is_elsewhere and (instance := instance_at(view.definition, path)):
                fan = entry.for_each and entry.for_each.model_copy(update={"outputs": {}, "stored": [], "items": None})
                text, has_parts = text_of(value := view.output(instance))
                update |= {"output": None, "output_in_store": in_words(value)} if has_parts else {"output": text}
                update["for_each"] = fan
            return entry.model_copy(update=update)

        sections = {
            str(section): {
                key: shown(TaskPath(section, key), entry) for key, entry in getattr(view.status, section).items()
            }
            for section in SECTIONS
        }
        return view.status.model_copy(update=sections | {"revision": None})
