"""Makes random Pipelines, edits of them, and requests, for property tests.

Whoever plays the pods has to keep to this: a task whose name starts with `list` gives a list of small numbers, and a
branch gives a list of tasks that depend on it. A pod gets each output that it reads as JSON in `IN_<task>`, and its
item in `ITEM`. No two tasks have the same name, at any depth.
"""

import copy
from dataclasses import dataclass, fields
from typing import get_args

from dagwright.api.problems import Invalid
from dagwright.api.task import TriggerRule
from dagwright.engine.definition.compile import define

CHILD_PIPELINE = "child"
_BASH = {"script": "true"}


@dataclass(frozen=True)
class Features:
    trigger_rules: bool = True
    retries: bool = True
    allow_failure: bool = True
    timeouts: bool = True
    branches: bool = True
    short_circuits: bool = True
    when: bool = True
    when_on_item: bool = True
    groups: bool = True
    for_each: bool = True
    max_active: bool = True
    sensors: bool = True
    children: bool = True
    approvals: bool = True
    teardowns: bool = True
    depends_on_past: bool = True
    # The rest are for requests.
    clear: bool = True
    latest: bool = True
    mark: bool = True
    cancel: bool = True
    item_paths: bool = True

    def some(self, random):
        """Switches a few more off, as a graph with fewer features uses each of them more."""
        return Features(**{each.name: getattr(self, each.name) and random.random() < 0.7 for each in fields(self)})


EVERYTHING = Features()


def members_of(task):
    return task.get("group", {}).get("tasks", [])


def all_tasks(tasks):
    return [each for task in tasks for each in (task, *all_tasks(members_of(task)))]


def _parents(task):
    return [*task.get("dependsOn", ()), *task.get("teardown", {}).get("of", ())]


def _upstream(task, siblings):
    found, by_name = {}, {each["name"]: each for each in siblings}
    for name in _parents(task):
        found |= {name: by_name[name]} | {each["name"]: each for each in _upstream(by_name[name], siblings)}
    return list(found.values())


def _gives_a_list(task):
    return task["name"].startswith("list") and "bash" in task and "forEach" not in task


class _Maker:
    def __init__(self, random, features, size, first_number=0):
        self.random, self.features, self.left, self.number = random, features, size, first_number

    def chance(self, feature, probability):
        return getattr(self.features, feature) and self.random.random() < probability

    def some_of(self, tasks, *counts):
        return [each["name"] for each in self.random.sample(tasks, min(len(tasks), self.random.choice(counts)))]

    def graph(self, size, outer=(), around=()):
        """`outer` are the tasks outside whose outputs can be read, and `around` are the groups around the graph."""
        tasks = []
        while len(tasks) < size and (self.left > 0 or not tasks):
            tasks.append(self.task(tasks, outer, around))
        return tasks

    def task(self, earlier, outer=(), around=()):
        self.left, self.number = self.left - 1, self.number + 1
        task, ordinary = {"name": f"t{self.number}"}, [each for each in earlier if "teardown" not in each]
        self._add_edges(task, ordinary, earlier)
        readable = [*outer, *_upstream(task, earlier)]
        if (
            self.chance("for_each", 0.6 if any(map(_gives_a_list, readable)) else 0.15)
            and sum("forEach" in each for each in around) < 2
        ):
            task["forEach"] = self.for_each(readable)
        has_item = any("forEach" in each for each in (*around, task))
        self._add_kind(task, readable, around, has_item)
        self._add_condition(task, readable, has_item)
        if self.chance("allow_failure", 0.1):
            task["allowFailure"] = True
        if self.chance("timeouts", 0.15):
            task["timeout"] = "10m"
        is_free = "teardown" not in task and not any(each.keys() & {"forEach", "teardown"} for each in around)
        if is_free and self.chance("depends_on_past", 0.07):
            task["dependsOnPast"] = True
        return task

    def _add_edges(self, task, ordinary, earlier):
        if ordinary and self.chance("teardowns", 0.3):
            task["teardown"] = {"of": of} if (of := self.some_of(ordinary, 0, 1, 1, 1, 2)) else {}
            parents = self.some_of(ordinary, 0, 0, 0, 1)
        else:
            parents = self.some_of(earlier if self.random.random() < 0.1 else ordinary, 0, 1, 1, 1, 2, 2)
            if parents and self.chance("trigger_rules", 0.3):
                task["triggerRule"] = self.random.choice(get_args(TriggerRule))
        if parents:
            task["dependsOn"] = parents

    def for_each(self, readable):
        items = self.random.sample(range(5), self.random.choice((0, 1, 2, 2, 3, 3)))
        if (lists := [*filter(_gives_a_list, readable)]) and self.random.random() < 0.85:
            items = f"{{{{ outputs.{self.random.choice(lists)['name']} }}}}"
        return {"items": items} | ({"maxActive": self.random.choice((1, 2))} if self.chance("max_active", 0.4) else {})

    def _add_kind(self, task, readable, around, has_item):
        if len(around) < 3 and self.left > 0 and self.chance("groups", 0.3):
            task["group"] = {"tasks": self.graph(self.random.randint(1, 4), readable, (*around, task))}
            return
        values = {f"IN_{name}": f"{{{{ outputs.{name} | tojson }}}}" for name in self.some_of(readable, 0, 1, 1, 2)}
        values |= {"ITEM": "{{ item | tojson }}"} if has_item else {}
        if self.chance("approvals", 0.07):
            task["approval"] = {}
            return
        if self.chance("retries", 0.3):
            task |= {"retries": 1, "retryDelay": self.random.choice(("0s", "1m"))}
        if self.chance("children", 0.12):
            task["runPipeline"] = {"pipeline": CHILD_PIPELINE, "params": values}
            return
        task |= {"bash": dict(_BASH), "env": [{"name": name, "value": value} for name, value in values.items()]}
        can_decide = not task.keys() & {"forEach", "teardown"}
        if self.chance("sensors", 0.08):
            task["sensor"] = {"interval": "1m", "timeout": "1h"}
        elif can_decide and self.chance("branches", 0.1):
            task["branch"] = True
        elif can_decide and self.chance("short_circuits", 0.08):
            task["shortCircuit"] = True
        elif can_decide and self.chance("for_each", 0.7):
            task["name"] = f"list{task['name'][1:]}"

    def _add_condition(self, task, readable, has_item):
        if has_item and self.chance("when_on_item", 0.15):
            task["when"] = f"item != {self.random.randrange(4)}"
        elif self.chance("when", 0.08):
            lists = (f"outputs.{each['name']}" for each in readable if _gives_a_list(each))
            task["when"] = self.random.choice(["1 == 1", "1 == 2", *lists])


def _is_valid(spec):
    try:
        define(spec)
    except Invalid:
        return False
    return True


def random_spec(random, features=EVERYTHING, most=12):
    """Returns a valid spec of at most that many tasks, with those of groups counted."""
    while True:
        size = random.randint(2, most)
        spec = {"tasks": _Maker(random, features, size).graph(size)}
        if features.max_active and random.random() < 0.3:
            spec["maxActiveTasks"] = random.choice((1, 2))
        if _is_valid(spec):
            return spec


def _graphs(spec):
    """Returns each list of tasks by the name of its group, or by None."""
    return {None: spec["tasks"]} | {
        each["name"]: members_of(each) for each in all_tasks(spec["tasks"]) if "group" in each
    }


def _add(maker, tasks, original):
    tasks.append(maker.task(tasks))


def _remove(maker, tasks, original):
    gone = tasks.pop(maker.random.randrange(len(tasks)))["name"]
    for task in tasks:
        if gone in task.get("dependsOn", ()):
            task["dependsOn"].remove(gone)
    for task in (each for each in all_tasks(tasks) if "env" in each):
        task["env"] = [each for each in task["env"] if each["name"] != f"IN_{gone}"]


def _put_back(maker, tasks, original):
    tasks[:] = copy.deepcopy(original or tasks)


def _change_list(maker, tasks, original):
    task = maker.random.choice([each for each in tasks if "forEach" in each] or tasks)
    if maker.features.for_each:
        task["forEach"] = maker.for_each(_upstream(task, tasks))


def _change_shape(maker, tasks, original):
    task = maker.random.choice([each for each in tasks if not _gives_a_list(each)] or tasks)
    kept = {key: task[key] for key in ("name", "dependsOn", "teardown", "forEach") if key in task}
    if "forEach" in kept and maker.random.random() < 0.5:
        del kept["forEach"]
    kind = {"group": {"tasks": maker.graph(2, (), (kept,))}} if maker.chance("groups", 0.5) else {"bash": dict(_BASH)}
    task.clear()
    task |= kept | kind


def edited_spec(random, spec, features=EVERYTHING, original=None):
    """Returns a valid spec that differs a little. What `original` had and `spec` has lost may be put back."""
    named = all_tasks([*spec["tasks"], *(original or spec)["tasks"]])
    highest = max(int(each["name"].lstrip("list")) for each in named)
    while True:
        edited, maker = copy.deepcopy(spec), _Maker(random, features, 3, highest)
        group, tasks = random.choice(list(_graphs(edited).items()))
        edit = random.choice((_add, _remove, _put_back, _change_list, _change_shape))
        edit(maker, tasks, _graphs(original or spec).get(group))
        names = [each["name"] for each in all_tasks(edited["tasks"])]
        if tasks and len(set(names)) == len(names) and _is_valid(edited):
            return edited


def written_path(key):
    """Turns a key of `status.items` into a path as people write it."""
    index, slash, name = key.partition("/")
    return f"{name}[{index}]" if slash else key


def random_path(random, status, spec=None, features=EVERYTHING):
    """Picks from a status in JSON. With the spec, it also reaches the tasks of items that have ended."""
    entries = dict(status.get("tasks", {}))
    lists = sorted(name for name in entries if name.rpartition(".")[2].startswith("list"))
    if lists and random.random() < 0.2:
        return random.choice(lists)
    if not features.item_paths:
        return random.choice(sorted(entries)) if entries else None
    entries |= {written_path(key): entry for key, entry in status.get("items", {}).items()}
    path = random.choice(sorted(entries)) if entries else None
    tasks = {each["name"]: each for each in all_tasks(spec["tasks"])} if spec else {}
    while path and random.random() < 0.6:
        task = tasks.get(path.rpartition(".")[2].partition("[")[0], {})
        count = entries[path].get("forEach", {}).get("count") if path in entries else 2 * ("forEach" in task)
        if count and not path.endswith("]"):
            path += f"[{random.randrange(count)}]"
        elif members_of(task) and (path.endswith("]") or "forEach" not in task):
            path += f".{random.choice(members_of(task))['name']}"
    return path


def random_request(random, status, spec=None, features=EVERYTHING):
    """Returns a request with no `id` or `runUid`, for a status in JSON. It may be one that is refused."""
    entries = {**status.get("tasks", {}), **status.get("items", {})}
    asking = [written_path(key) for key in sorted(entries) if entries[key].get("reason") == "WaitingForApproval"]
    weights = {"Clear": 10 * features.clear, "Mark": 4 * features.mark, "Cancel": features.cancel}
    weights |= {"Approve": 4 if asking else 0.2, "Reject": 2 if asking else 0.1}
    [action] = random.choices(list(weights), list(weights.values()))
    request, path = {"action": action}, random_path(random, status, spec, features)
    if action in ("Approve", "Reject"):
        path = random.choice(asking) if asking and features.item_paths and random.random() < 0.8 else path
        request |= {"all": True} if features.item_paths and random.random() < 0.3 else {}
    if action == "Mark":
        request["phase"] = random.choice(("Succeeded", "Failed"))
    if action == "Clear":
        odds = {"failed": 0.35, "downstream": 0.3, "latest": 0.25 * features.latest}
        request |= {flag: True for flag, probability in odds.items() if random.random() < probability}
    whole_run = {"Cancel": 1, "Mark": 0.1, "Clear": 0.5 if "failed" in request else 0.1}.get(action, 0)
    return request if path is None or random.random() < whole_run else request | {"task": path}
