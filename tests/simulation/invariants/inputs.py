"""Checks the outputs and the item that each process or child run is given."""

import json
import re

from tests.simulation.invariants.check import Check
from tests.simulation.record import UNFINISHED, entries, is_within, levels


def _source(launch, name):
    """Returns the path and the task that `outputs.NAME` stands for."""
    return next(
        (prefix + name, task) for prefix, tasks, _ in reversed(launch.levels) for task in tasks if task["name"] == name
    )


def _plain(path):
    return re.sub(r"\[\d+\]", "", path)


class Inputs(Check):
    def work_starts(self, launch):
        for key, text in launch.values.items():
            if key.startswith("IN_"):
                is_right = self._is_right(launch, *_source(launch, key[3:]), json.loads(text))
                self.check(is_right, 17, f"{launch.name} was given {text:.40} as the output of {key[3:]}")
            elif key == "ITEM":
                is_right = self._is_its_item(launch, json.loads(text))
                self.check(is_right, 17, f"{launch.name} was given the wrong item, {text}")

    def _outputs(self, launch, path, attempt=None):
        pods = (pod for pod in self.pods(launch.run_uid) if pod.completed and attempt in (None, pod.attempt))
        return [pod.output for pod in pods if pod.path == path]

    def _is_right(self, launch, path, task, value):
        recorded = entries(launch.run)
        pins = [
            entry.get("teardown", {}).get("inputs", {}) for at, entry in recorded.items() if is_within(launch.path, at)
        ]
        if any(_plain(path) in each for each in pins):
            # A teardown keeps the outputs from before a clear.
            return self._was_made(launch, path, value)
        if (entry := recorded[path])["phase"] in UNFINISHED:
            return False
        if "forEach" in task or not task.keys() & {"bash", "container"}:
            return self._was_made(launch, path, value)
        made = self._outputs(launch, path, entry.get("attempt", 0))
        if entry.get("reason", "").startswith("Marked"):
            return value in (None, *made)
        return value in made if entry["phase"] == "Succeeded" else value is None

    def _was_made(self, launch, path, value):
        """Tells whether each part of a value is null, or was given by a completed attempt at its own path."""
        if value is None or value in self._outputs(launch, path):
            return True
        if isinstance(value, str):
            return any(
                run["metadata"]["name"] == value and run["status"].get("phase") == "Succeeded"
                for run in self.record.versions.values()
            )
        if isinstance(value, dict):
            return all(self._was_made(launch, f"{path}.{name}", each) for name, each in value.items())
        is_list = isinstance(value, list)
        return is_list and all(self._was_made(launch, f"{path}[{n}]", each) for n, each in enumerate(value))

    def _is_its_item(self, launch, value):
        """The list is the one that the `forEach` started with, whatever has become of the task that gave it."""
        whole, index = re.fullmatch(r"(.*)\[(\d+)\][^\[]*", launch.path).groups()
        lists, inputs = [], entries(launch.run)[whole].get("inputs", {})
        for prefix, tasks, _ in levels(launch.spec, whole):
            for name in inputs.keys() & {task["name"] for task in tasks}:
                lists += self._outputs(launch, prefix + name, inputs[name])
        # After a clear with `latest`, a `forEach` may go on with a list that an earlier edition had.
        is_edited = any(each.get("latest") for each in self.record.requests(launch.run_uid, "Clear"))
        for spec in self.record.specs.values() if is_edited else [launch.spec]:
            lists += [way[-1][2].get("forEach", {}).get("items")] if (way := levels(spec, whole)) else []
        return any(isinstance(each, list) and each[int(index) :][:1] == [value] for each in lists)
