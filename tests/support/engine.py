"""Drives the real plan with made-up observations and a clock that the test moves."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from dagwright.api.requests import Request
from dagwright.api.run import PipelineRunStatus, RunPhase
from dagwright.engine.agenda import open_attempts
from dagwright.engine.definition.compile import define
from dagwright.engine.requests.clear import operate
from dagwright.engine.run.decide import plan
from dagwright.engine.run.facts import Facts
from dagwright.engine.run.verdict import started
from dagwright.engine.schedule.run_dates import dated
from dagwright.engine.scopes import task_to_start
from dagwright.engine.status.encode import StatusWriter
from dagwright.engine.task.observations import Ended, Outcome, Running
from dagwright.engine.task.path import GROUPS, Instance
from dagwright.engine.templating.rendering import RunIdentity
from dagwright.local.environment import Sources
from dagwright.local.world import LocalWorld

START = datetime(2025, 1, 5, 6, 30, 0, 1, tzinfo=UTC)


def succeeded(output=None, **fields):
    return Ended(Outcome.SUCCEEDED, output=None if output is None else json.dumps(output), **fields)


FAILED = Ended(Outcome.FAILED, "Error", "exit code 1")
SKIPPED = Ended(Outcome.SKIPPED, "SkippedItself", "exit code 99")
EVICTED = Ended(Outcome.INTERRUPTED, "Evicted", "the pod was evicted")


class Simulation:
    """Items and callbacks go by their titles, such as `load[3]` and `load on failure`."""

    def __init__(self, *tasks, run=None, variables=None, labels=None, previous=None, world=None, **spec):
        self.now = START
        definition = define({"tasks": list(tasks), **spec})
        body = {"metadata": {"creationTimestamp": START.isoformat(), "labels": labels or {}}, "spec": run or {}}
        status = dated(PipelineRunStatus(), body, definition.timetable, definition.zone)
        status = started(status, definition, body["spec"].get("params", {}), START)
        identity, world = (
            RunIdentity("p", "p-1", "uid", START, "http://runs/p-1"),
            world or LocalWorld(Sources(), {}, {}),
        )
        self.facts = Facts(identity, definition, variables or {}, status, world, previous=previous)
        self.seen, self._writer = {}, StatusWriter()
        self.created = []
        self.step()

    @property
    def status(self):
        return self.facts.status

    @property
    def open(self):
        return [instance.title for instance, _ in open_attempts(self.facts.definition, self.status, {})]

    @property
    def phases(self):
        return {name: str(task.phase) for name, task in self.status.tasks.items()}

    def _find(self, title):
        every = (Instance(group, key) for group in GROUPS for key in getattr(self.status, group))
        return [instance for instance in every if instance.title == title][-1]

    def __getitem__(self, title):
        return self._find(title).status_in(self.status)

    def step(self, seconds=0, **seen):
        self.now += timedelta(seconds=seconds)
        self.seen |= seen
        observations = {
            instance: self.seen[instance.title] for instance, _ in open_attempts(self.facts.definition, self.status, {})
        }
        self.plan = plan(facts := replace(self.facts, observations=observations), self.now)
        assert self.plan == plan(replace(facts, memo={}), self.now), "what was kept from the last plan misled this one"
        self.written = self._writer.json_of(self.plan.status)
        # Through JSON, as the controller may restart between any two plans.
        status = PipelineRunStatus.model_validate(self.written)
        self.facts = replace(self.facts, status=status, stored_outputs={**self.facts.stored_outputs, **self.plan.store})
        self.starts, self.stops = ([instance.title for instance in each] for each in (self.plan.create, self.plan.stop))
        self.created += self.starts
        self.seen |= {title: Running(f"uid-{title}", "node", self.now) for title in self.starts}
        return self

    def ask(self, **request):
        request = Request.model_validate({"id": f"r{len(self.facts.requests)}", "runUid": "uid"} | request)
        if request.action in ("Approve", "Reject"):
            self.facts = replace(self.facts, requests=[*self.facts.requests, request])
            return self.step().status.requests[request.id]
        status, answer = operate(self.status, self.facts.definition, request, "uid", self.now)
        # The controller admits a reopened run when its turn comes, which here is at once.
        phase = RunPhase.RUNNING if status.phase is RunPhase.QUEUED else status.phase
        self.facts = replace(self.facts, status=status.model_copy(update={"phase": phase}))
        self.step()
        return answer

    def finish(self, endings=None, pick=lambda names: names[0]):
        while self.open:
            name = pick(self.open)
            self.seen[name] = (endings or {}).get(name, succeeded())
            self.step()
        return self

    def rendered(self, title):
        return task_to_start(self.facts, self._find(title))
