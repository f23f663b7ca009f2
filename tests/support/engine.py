"""Drives the real `decide` with made-up observations and a clock that the test moves."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from dagwright.api.run import PipelineRunStatus
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.outline import outline_of
from dagwright.engine.definition.revision import Revision
from dagwright.engine.requests.listing import with_request
from dagwright.engine.run.cache import RunCache
from dagwright.engine.run.decide import decide
from dagwright.engine.run.facts import Facts, Pinned, World
from dagwright.engine.run.needs import Need, NeedsTime
from dagwright.engine.status.encode import StatusWriter
from dagwright.engine.task.instance import instance_at, open_attempts
from dagwright.engine.task.observations import Ended, Idle, Outcome, Running
from dagwright.engine.task.path import entries_of
from dagwright.engine.templating.rendering import RunIdentity

START = datetime(2025, 1, 5, 6, 30, 0, 1, tzinfo=UTC)


def succeeded(output=None, **fields):
    return Ended(Outcome.SUCCEEDED, output=None if output is None else json.dumps(output), **fields)


FAILED = Ended(Outcome.FAILED, "Error", "exit code 1")
SKIPPED = Ended(Outcome.SKIPPED, "SkippedItself", "exit code 99")
EVICTED = Ended(Outcome.INTERRUPTED, "Evicted", "the pod was evicted")


class MadeUpWorld(World):
    """Every pipeline that is asked for exists, and is like the run's own."""

    def __init__(self, previous=None):
        self.own, self.runs, self._previous = None, {}, previous

    def outline(self, pipeline):
        return self.own

    def run(self, name):
        return self.runs.get(name)

    def previous(self, date, timetable):
        return self._previous


def settled(facts, now):
    """Joins decisions as the controller does, until one is whole and asks for no other at once."""
    joined = {"store": {}, "create": {}, "stop": {}, "ask": {}}
    while True:
        if isinstance(decision := decide(facts, now), NeedsTime):
            decision.work()
            continue
        assert not isinstance(decision, Need), decision
        facts = facts.after(decision)
        for field, found in joined.items():
            given = getattr(decision, field)
            found |= given if field in ("store", "ask") else {str(each): each for each in given}
        if not decision.is_partial and decision.status.reason != "Reopened":
            return facts, replace(decision, **joined)


class Simulation:
    """Instances go by their written paths, such as `customer[3].load` and `load on failure`."""

    def __init__(self, *tasks, run=None, variables=None, labels=None, previous=None, world=None, **spec):
        self.now, self._variables = START, variables or {}
        metadata = {"name": "p-1", "uid": "uid", "creationTimestamp": START.isoformat(), "labels": labels or {}}
        body = {"metadata": metadata, "spec": {"pipeline": "p"} | (run or {})}
        self.world = world or MadeUpWorld(previous)
        identity = RunIdentity.of(body, "http://runs/p-1")
        self.facts = Facts(body, identity, PipelineRunStatus(), self.world, cache=RunCache(hurried=True))
        self.seen, self._writer, self.created, self._asked = {}, StatusWriter(), [], 0
        self.apply(*tasks, **spec).step()

    def apply(self, *tasks, **spec):
        """Changes the Pipeline, which the run sees only if it is cleared with `latest`."""
        self.definition = define(spec := {"tasks": list(tasks), **spec})
        self.world.own = outline_of(spec, self.definition)
        revision = Revision(f"revision-{id(self.definition)}", self.definition, self._variables)
        self.facts = replace(self.facts, latest=Pinned(revision))
        return self

    @property
    def status(self):
        return self.facts.status

    @property
    def open(self):
        found = open_attempts(self.facts.definition, self.status) if self.facts.definition else []
        return [str(each) for each in found if self.facts.view[each].has_open_pod]

    @property
    def ahead(self):
        return [name for name, entry in self.status.tasks.items() if entry.waiting_pod]

    @property
    def phases(self):
        return {name: str(task.phase) for name, task in self.status.tasks.items()}

    def instance(self, title):
        return instance_at(
            self.facts.definition, [path for path, _ in entries_of(self.status) if str(path) == title][-1]
        )

    def __getitem__(self, title):
        return self.facts.view[self.instance(title)]

    def output(self, title):
        return self.facts.view.output(self.instance(title))

    def step(self, seconds=0, **seen):
        self.now += timedelta(seconds=seconds)
        self.seen |= seen
        observations = {
            entry.pod: self.seen[str(path)] for path, entry in entries_of(self.status) if entry.has_open_pod
        }
        waiting = {entry.waiting_pod: str(path) for path, entry in entries_of(self.status) if entry.waiting_pod}
        observations |= {pod: self.seen.get(title, Idle(f"uid-{title}", "node")) for pod, title in waiting.items()}
        before = replace(self.facts, observations=observations)
        facts, self.decision = settled(before, self.now)
        afresh = settled(replace(before, cache=RunCache()), self.now)[1]
        for field in ("status", "store", "wake_at", "ask"):
            assert getattr(self.decision, field) == getattr(afresh, field), "the cache has changed an answer"
        assert (self.decision.create.keys(), self.decision.stop.keys()) == (afresh.create.keys(), afresh.stop.keys())
        self.written = self._writer.json_of(self.decision.status)
        # It goes through JSON, as the controller may restart between any two decisions.
        parsed = PipelineRunStatus.model_validate(self.written)
        self.facts = facts if parsed == facts.status else replace(facts, status=parsed)
        self.starts = [title for title, each in self.decision.create.items() if each.node.has_pod]
        self.spawns, self.stops = [*self.decision.create.keys() - self.starts], [*self.decision.stop]
        self.created += self.starts
        self.seen |= {title: Running(f"uid-{title}", "node", self.now) for title in self.starts}
        return self

    def ask(self, **request):
        """Returns the answer."""
        self._asked += 1
        request, body = {"id": f"r{self._asked}", "runUid": "uid"} | request, self.facts.body
        requests = with_request(body | {"status": {"requests": self.status.requests}}, request)
        self.facts = replace(self.facts, body=body | {"spec": body["spec"] | {"requests": requests}})
        return self.step().status.requests[request["id"]]

    def delete(self):
        metadata = self.facts.body["metadata"] | {"deletionTimestamp": self.now.isoformat()}
        self.facts = replace(self.facts, body=self.facts.body | {"metadata": metadata})
        return self.step()

    def end(self, title, ending=None):
        return self.step(**{title: ending or succeeded()})

    def finish(self, endings=None, pick=lambda names: names[0]):
        while self.open:
            self.end(name := pick(self.open), (endings or {}).get(name))
        return self

    def rendered(self, title):
        return replace(self.facts, cache=RunCache()).view.rendered(self.instance(title))
