"""Knows which runs have a commit or an environment in the store, and which one is building it.

The store keeps what a run has for as long as the run exists, so another run needs no pod to find that out.
"""

from dagwright.api.fields import Json
from dagwright.api.run import OPEN, PipelineRunStatus
from dagwright.engine.code.keys import shared_by
from dagwright.engine.requests.restore import is_restored
from dagwright.engine.run.facts import Shared
from dagwright.kube.cache import Key, key_of
from dagwright.operator.caches.cluster import Cluster, needs_work


class Preparations:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # Each has, by the name of the run, an output or None for a build. The latest comes last.
        self._runs: dict[Key, dict[str, str | None]] = {}
        self._names: dict[Key, set[str]] = {}
        cluster.runs.listeners.append(self._run_changed)

    def _note(self, run: Key, name: str, output: str | None) -> None:
        runs = self._runs.setdefault((run[0], name), {})
        if runs.get(run[1], output) != output:
            del runs[run[1]]
        runs[run[1]] = output
        self._names.setdefault(run, set()).add(name)

    def _run_changed(self, old: Json | None, new: Json | None, _: bool) -> None:
        run = key_of(new or old or {})
        shared = shared_by(new.get("status", {})) if new else {}
        if new and shared and (is_restored(new) or not needs_work(new)):
            shared = {name: output for name, output in shared.items() if output and not is_restored(new)}
        for name in self._names.pop(run, set()) - shared.keys():
            del self._runs[run[0], name][run[1]]
            if not self._runs[run[0], name]:
                del self._runs[run[0], name]
        for name, output in shared.items():
            self._note(run, name, output)

    def reserve(self, run: Key, status: PipelineRunStatus) -> None:
        """Notes the builds that a decision has opened, before that is recorded."""
        for name, entry in status.preparations.items():
            if entry.phase in OPEN and not entry.stopping and self._cluster.runs.get(run):
                self._note(run, name, None)

    def shared(self, asker: Key, name: str) -> Shared:
        building = None
        for run, output in reversed(self._runs.get((asker[0], name), {}).items()):
            if output and run != asker[1]:
                return Shared(output, run, building)
            if not (output or building or run == asker[1]) and (body := self._cluster.runs.get((asker[0], run))):
                building = body["spec"]["pipeline"], run
        return Shared(building=building)
