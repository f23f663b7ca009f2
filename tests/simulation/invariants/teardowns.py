"""Checks that what was set up is torn down once, and that nothing is left of the means to that."""

from collections import defaultdict
from datetime import datetime, timedelta

from dagwright.api import limits, names
from tests.simulation.api_server import true_time
from tests.simulation.invariants.check import Check
from tests.simulation.record import is_within
from tests.support.graphs import members_of


def _always_starts(task):
    """Tells whether a task that is due starts a process or a child run, whatever else has happened."""
    items = task.get("forEach", {"items": [0]})["items"]
    if "when" in task or isinstance(items, str) or not items or ("timeout" in task and "bash" not in task):
        return False
    first = (each for each in members_of(task) if not each.keys() & {"dependsOn", "teardown"})
    return bool(task.keys() & {"bash", "runPipeline"}) or any(map(_always_starts, first))


def _teardowns_of(launch):
    """Yields the path of each teardown that the launch sets something up for, and whether it names the set-up."""
    for prefix, tasks, task in launch.levels:
        for other in (each for each in tasks if "teardown" in each and _always_starts(each)):
            of, is_for_all = other["teardown"].get("of", ()), not (other["teardown"] or "dependsOn" in other)
            if task["name"] in of or (is_for_all and "teardown" not in task and not _follows_a_teardown(task, tasks)):
                yield prefix + other["name"], bool(of)


def _follows_a_teardown(task, tasks):
    parents = [each for each in tasks if each["name"] in task.get("dependsOn", ())]
    return any("teardown" in each or _follows_a_teardown(each, tasks) for each in parents)


class Teardowns(Check):
    def __init__(self, world):
        super().__init__(world)
        # For a run's UID and a teardown's path, these are the launches that it has yet to tear down.
        self._owed = defaultdict(list)
        # These runs cannot tear down, for a reason that docs/faults.md lists.
        self._excused = set()

    def _pod(self, launch):
        return next((pod for pod in self.pods(launch.run_uid) if pod.launch is launch), None)

    def work_starts(self, launch):
        for uid, path in [key for key in self._owed if key[0] == launch.run_uid and is_within(launch.path, key[1])]:
            for pod in filter(None, map(self._pod, self._owed.pop((uid, path)))):
                self.check(not pod.running, 18, f"{launch.name} started while its set-up {pod.name} ran")
        for path, is_named in _teardowns_of(launch):
            owed = self._owed[launch.run_uid, path]
            for pod in filter(None, (self._pod(each) for each in owed if each.path == launch.path)):
                # Within a group or a `forEach` that is a set-up, one task can be cleared alone.
                is_twice = is_named and pod.completed and not pod.disturbed and self._is_whole_set_up(launch, path)
                is_twice = is_twice and not self._could_not_run(launch.run_uid, path)
                self.check(not is_twice, 18, f"{launch.path} was set up again before {path} had run")
            owed.append(launch)

    def _is_whole_set_up(self, launch, teardown):
        return launch.path.rpartition(".")[0] == teardown.rpartition(".")[0] and "forEach" not in launch.task

    def _could_not_run(self, uid, path):
        """Tells whether the teardown was marked, or was due and lost its pod or was refused one."""
        is_struck = any(pod.struck and is_within(pod.path, path) for pod in self.pods(uid))
        is_refused = any(is_within(each, path) for each in self.record.refused[uid])
        return is_struck or is_refused or self.record.is_marked(uid, path)

    def status_changed(self, old, run):
        if run["status"].get("reason") == "RevisionLost":
            self._excused.add(run["metadata"]["uid"])

    def changed(self, plural, old, new):
        if plural == "pipelineruns" and new is None and (since := old["metadata"].get("deletionTimestamp")):
            now = true_time() + timedelta(seconds=self.world.clock_error)
            if datetime.fromisoformat(since) + limits.TEARDOWN_AFTER_DELETION <= now:
                self._excused.add(old["metadata"]["uid"])

    def outstanding(self):
        for plural in ("pipelineruns", "rolebindings"):
            for metadata in (each["metadata"] for each in self.server.all(plural)):
                if metadata.get("finalizers"):
                    yield f"invariant 13: {metadata['name']} still has a finalizer"
        for metadata in (each["metadata"] for each in self.server.all("configmaps")):
            if names.REVISION not in metadata["labels"]:
                run = self.server.get("pipelineruns", metadata["labels"][names.RUN])
                if not (run and metadata.get("ownerReferences")):
                    yield f"invariant 13: the ConfigMap {metadata['name']} was left behind"

    def at_the_end(self):
        for (uid, path), owed in self._owed.items():
            is_excused = uid in self._excused | self.world.lost_runs or self._could_not_run(uid, path)
            self.check(is_excused, 18, f"{path} never tore down what {owed[-1].name} set up")
