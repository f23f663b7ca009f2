"""Remembers what the API server has held and refused, for the checks to look back on."""

import json
from collections import defaultdict
from dataclasses import dataclass

from dagwright.api import names
from dagwright.api.packing import unpacked
from tests.support.graphs import members_of, written_path

OPEN = ("Pending", "Running")
UNFINISHED = (*OPEN, "Waiting")
# The model's client marks each pod and child run with the version of the run that its maker had last written.
BASIS = "model/basis"


def entries(run):
    """Returns the tasks and items of a run by their written paths, and its callbacks by `callbacks/KEY`."""
    status = unpacked(run["status"]) if run else {}
    items = {written_path(key): entry for key, entry in status.get("items", {}).items()}
    return status.get("tasks", {}) | items | {f"callbacks/{k}": e for k, e in status.get("callbacks", {}).items()}


def path_of_pod(body):
    section, _, key = (instance := body["metadata"]["annotations"][names.INSTANCE]).partition("/")
    return instance if section == "callbacks" else written_path(key)


def path_of_child(body):
    annotations = body["metadata"]["annotations"]
    index = annotations.get(names.PARENT_INDEX)
    return annotations[names.PARENT_TASK] + (f"[{index}]" if index else "")


def is_within(path, outer):
    return path == outer or path.startswith((f"{outer}.", f"{outer}["))


def levels(spec, path):
    """Returns for each task on the way to a path: the prefix of its graph, that graph's tasks, and the task."""
    found, prefix, tasks = [], "", spec["tasks"]
    for step in path.split("."):
        if (task := next((each for each in tasks if each["name"] == step.partition("[")[0]), None)) is None:
            return []
        found.append((prefix, tasks, task))
        prefix, tasks = f"{prefix}{step}.", members_of(task)
    return found


@dataclass
class Launch:
    """A pod or a child run, with the run and the spec that it was made from."""

    name: str
    path: str
    run: dict
    spec: dict
    values: dict

    def __post_init__(self):
        self.run_uid, self.levels = self.run["metadata"]["uid"], levels(self.spec, self.path)
        self.task = self.levels[-1][2] if self.levels else {}
        self.is_in_teardown = any("teardown" in task for _, _, task in self.levels)


class Record:
    def __init__(self, server):
        self._server, self.versions = server, {}
        # These are by the name of the ConfigMap that pins them.
        self.specs = {}
        # These are by a run's UID: its last version, every pod that it has named, and the paths that were refused.
        self.runs, self.named_pods, self.refused = {}, defaultdict(set), defaultdict(set)
        self._requests = defaultdict(dict)
        server.watchers.append(self._changed)

    def _changed(self, plural, old, new):
        if plural == "configmaps" and new and names.REVISION_KEY in new.get("data", {}):
            self.specs[new["metadata"]["name"]] = json.loads(new["data"][names.REVISION_KEY])["spec"]
        elif plural == "pipelineruns" and new:
            uid = new["metadata"]["uid"]
            self.runs[uid] = self.versions[new["metadata"]["resourceVersion"]] = new
            self.named_pods[uid] |= {entry.get("pod") for entry in entries(new).values()}
            self._requests[uid] |= {each["id"]: each for each in new["spec"].get("requests", ())}

    def requests(self, run_uid, *actions):
        """Returns the requests that the run has carried out."""
        answers = self.runs[run_uid]["status"].get("requests", {})
        granted = (
            each for key, each in self._requests[run_uid].items() if "refused" not in answers.get(key, "refused")
        )
        return [each for each in granted if each["action"] in actions]

    def is_marked(self, run_uid, path):
        """Tells whether the path, or anything within it, was ever marked."""
        return any(is_within(each.get("task", ""), path) for each in self.requests(run_uid, "Mark"))

    def launch(self, body, path, values, basis=None):
        run = self.versions[basis or body["metadata"]["annotations"][BASIS]]
        return Launch(body["metadata"]["name"], path, run, self.specs[run["status"]["revision"]], values)

    def note_refusal(self, plural, body):
        """Remembers which task could not start."""
        annotations = body["metadata"].get("annotations", {})
        if plural == "pods" and names.AHEAD in body["metadata"]["labels"]:
            return
        if plural == "pods":
            self.refused[annotations[names.RUN_UID]].add(path_of_pod(body))
        elif names.PARENT in annotations:
            self.refused[annotations[names.PARENT_UID]].add(path_of_child(body))
        elif plural == "configmaps":
            for uid, run in self.runs.items():
                for path, entry in entries(run).items():
                    if body["metadata"]["name"] == f"{entry.get('pod')}-input":
                        self.refused[uid].add(path)

    def has_recorded(self, pod):
        return any(
            each.get("podUid") == pod.uid for each in entries(self._server.get("pipelineruns", pod.run)).values()
        )

    def was_closed(self, pod):
        current = entries(self._server.get("pipelineruns", pod.run)).values()
        is_open = any(entry.get("pod") == pod.name and entry["phase"] in OPEN for entry in current)
        return pod.name in self.named_pods[pod.run_uid] and not is_open
