"""Plays the controller around the real `decide`. All that goes in and out is plain data."""

import contextlib
import json
from dataclasses import replace
from datetime import timedelta
from unittest import mock

from dagwright.api import limits
from dagwright.api.run import PipelineRunStatus
from dagwright.engine import effort
from dagwright.engine.definition.compile import define
from dagwright.engine.definition.outline import outline_of
from dagwright.engine.definition.revision import Revision
from dagwright.engine.run.cache import RunCache
from dagwright.engine.run.decide import decide
from dagwright.engine.run.facts import Facts, Pinned
from dagwright.engine.run.needs import NeedsConfigMaps, NeedsTime
from dagwright.engine.schedule.siblings import Previous
from dagwright.engine.status.encode import StatusWriter
from dagwright.engine.task import for_each, outputs
from dagwright.engine.task.instance import instance_at
from dagwright.engine.task.observations import NotCreated, Running
from dagwright.engine.task.path import Path, entries_of
from dagwright.engine.templating.rendering import RunIdentity
from tests.support.engine import FAILED, SKIPPED, START, MadeUpWorld, succeeded

# With these, a small graph goes where otherwise only a large one does.
SMALL_LIMITS = {
    "slice": (effort, "_SLICE", 300),
    "quick": (effort, "_QUICK", 60),
    "inline": (limits, "INLINE_OUTPUT_BYTES", 4),
    "gathered": (limits, "GATHERED_INLINE_BYTES", 50),
    "failures": (for_each, "_FAILURES_KEPT", 0),
    "live": (limits, "LIVE_ITEMS", 3),
}


def _observation(pod):
    if pod is None:
        return NotCreated()
    if pod.outcome is None:
        return Running(pod.name, "node", pod.started_at)
    return {"Succeeded": succeeded(pod.output), "Failed": FAILED, "Skipped": SKIPPED}[pod.outcome]


def _child(child):
    status = {"phase": child.outcome or "Running", "requests": dict.fromkeys(child.requests, "cleared")}
    return {
        "metadata": {"name": child.name, "annotations": {"dagwright.dev/parent-attempt": str(child.attempt)}},
        "spec": {"requests": [{"id": each} for each in child.requests]},
        "status": status | ({"finishedAt": START.isoformat()} if child.outcome else {}),
    }


class Controller:
    def __init__(self, spec, small=()):
        metadata = {"name": "p-1", "uid": "uid", "creationTimestamp": START.isoformat()}
        self.body = {"metadata": metadata, "spec": {"pipeline": "p", "requests": []}}
        identity = RunIdentity.of(self.body, "http://runs/p-1")
        self._facts = Facts(self.body, identity, PipelineRunStatus(), cache=RunCache(hurried=True))
        self._small, self._config_maps, self._revisions, self._entries = small, {}, 0, (None, {})
        self.wake_at = None
        self.apply(spec)

    def apply(self, spec):
        self._revisions += 1
        revision = Revision(f"revision-{self._revisions}", define(spec), {})
        self._outline = outline_of(spec, revision.definition)
        self._facts = replace(self._facts, latest=Pinned(revision))

    @property
    def status(self):
        return StatusWriter().json_of(self._facts.status)

    def restart(self):
        status = PipelineRunStatus.model_validate(json.loads(json.dumps(self.status)))
        self._facts = replace(self._facts, status=status, stored={}, cache=RunCache(hurried=True))

    def _observed(self, cluster):
        world = MadeUpWorld(None if cluster.is_past_done else Previous(START - timedelta(days=1), "p-0", None))
        world.own, world.runs = self._outline, {name: _child(each) for name, each in cluster.children.items()}
        return replace(self._facts, world=world, body=json.loads(json.dumps(self.body)))

    def _decide(self, facts, cluster):
        pods = (entry.pod for _, entry in entries_of(facts.status) if entry.has_open_pod)
        facts = replace(facts, observations={pod: _observation(cluster.pods.get(pod)) for pod in pods})
        with contextlib.ExitStack() as stack:
            for name in self._small:
                stack.enter_context(mock.patch.object(*SMALL_LIMITS[name]))
            for _ in range(1000):
                try:
                    if isinstance(decision := decide(facts, cluster.now), NeedsTime):
                        decision.work()
                    elif isinstance(decision, NeedsConfigMaps):
                        raise decision
                    else:
                        self._config_maps |= decision.store
                        return facts.after(decision), decision
                except NeedsConfigMaps as need:
                    facts = replace(facts, stored={**facts.stored, **{n: self._config_maps[n] for n in need.names}})
        raise AssertionError("a decision never stops asking for more")

    def _actions(self, decision):
        def named(instances):
            entries = ((each.path, each.path.entry_in(decision.status)) for each in instances)
            return {entry.pod or entry.child: path for path, entry in entries if entry and entry.is_under_way}

        return {"create": named(decision.create), "stop": named(decision.stop), "ask": dict(decision.ask)}

    def decide(self, cluster, *, record=True):
        """Makes one decision, which may be partial, and returns its actions."""
        facts, decision = self._decide(self._observed(cluster), cluster)
        self._facts = facts if record else self._facts
        return self._actions(decision) if record else None

    def _decisions(self, facts, cluster):
        """Yields decisions until a whole round of work has changed nothing."""
        at_last_round = None
        for _ in range(3000):
            facts, decision = self._decide(facts, cluster)
            yield facts, decision
            if not decision.is_partial and decision.status.reason != "Reopened":
                return
            if decision.reservations.wants is not None:
                if at_last_round == decision.status:
                    return
                at_last_round = decision.status
        raise AssertionError("the decisions never come to rest")

    def settle(self, cluster, on_status):
        """Decides until nothing is left to do, once with the cache and once without. Returns the actions."""
        before, actions = self._observed(cluster), {"create": {}, "stop": {}, "ask": {}}
        is_mid_round = (table := before.cache._table) and table.work.is_mid_round
        for facts, decision in self._decisions(before, cluster):
            self._facts = facts
            on_status()
            actions = {kind: actions[kind] | more for kind, more in self._actions(decision).items()}
        # A round that was begun on older news goes its own way, so then only where it comes to rest is compared.
        *_, (_, cold) = self._decisions(replace(self._facts if is_mid_round else before, cache=RunCache()), cluster)
        warm = decision.status
        paths = {path for each in (warm, cold.status) for path, _ in entries_of(each)}
        differing = {str(path): (path.entry_in(warm), path.entry_in(cold.status)) for path in paths}
        differing = {path: pair for path, pair in differing.items() if pair[0] != pair[1]}
        assert warm == cold.status, f"the cache has changed the status: {differing or (warm, cold.status)}"
        # A pod that is yet to be created brings on another decision by itself.
        assert decision.wake_at == cold.wake_at or actions["create"], "the cache has changed when to wake"
        self.wake_at = decision.wake_at
        return actions

    def rendered(self, path):
        """Returns the written path, and the values that a pod or a child run is given."""
        facts = replace(self._facts, stored=self._config_maps, cache=RunCache())
        task = facts.view.rendered(instance_at(facts.definition, path))
        values = task.run_pipeline.params if task.run_pipeline else {each.name: each.value for each in task.env}
        return str(path), {name: json.loads(text) for name, text in values.items()}

    def entries(self):
        """Returns all that `get` can show by path, with each output as `value` and each pinned list as `list`."""
        status, stored, found = self._facts.status, self._config_maps, {}
        if self._entries[0] == (status.tasks, status.items):
            return self._entries[1]

        def add(path, look_up):
            entry = look_up(path)
            shown = found[str(path)] = entry.model_dump(mode="json", by_alias=True, exclude_defaults=True)
            shown["value"] = outputs.value_of(outputs.source_of(path, look_up), stored, "")
            for name in entry.members or ():
                add(path.member(name), look_up)
            if entry.for_each:
                shown["list"] = outputs.saved_value(entry.for_each.items, stored, "")
                gathered = outputs.gathered(entry.for_each, stored, "")
                for item in map(path.item, range(entry.for_each.count)):
                    add(item, outputs.entries_along(item, look_up, stored))
                    if found[str(item)]["phase"] == "Succeeded" and not entry.for_each.of_groups:
                        # An item's output is gathered at once, even while it still has its entry.
                        found[str(item)]["value"] = gathered.get(str(item.indexes[-1]))

        for name in (name for name in status.tasks if "." not in name):
            add(Path.of_task(name), lambda path: path.entry_in(status))
        self._entries = (status.tasks, status.items), found
        return found
