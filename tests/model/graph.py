"""Reads a spec, and works out by brute force how its tasks must end. It follows the docs, and not the engine."""

import re
from itertools import count, takewhile

FAILURES = {"Failed", "UpstreamFailed"}
FINAL = {"Succeeded", "Skipped", "Cancelled", *FAILURES}


def is_within(path, outer):
    return path == outer or path.startswith((f"{outer}.", f"{outer}["))


def name_of(path):
    return path.rpartition(".")[2].partition("[")[0]


def beside(path, name):
    group, dot, _ = path.rpartition(".")
    return group + dot + name


def around(path):
    """Returns the path, and that of each item, `forEach` and group around it, from the inside."""
    return [path, *reversed([path[: found.start()] for found in re.finditer(r"[.\[]", path)])]


class Graph:
    def __init__(self, spec):
        self.tasks, self.siblings = {}, {}
        self._add(spec["tasks"])

    def _add(self, tasks):
        for task in tasks:
            self.tasks[task["name"]], self.siblings[task["name"]] = task, [each["name"] for each in tasks]
            self._add(task.get("group", {}).get("tasks", ()))

    def at(self, path):
        return self.tasks.get(name_of(path), {})

    def source(self, reader, name):
        return next((beside(each, name) for each in around(reader) if name in self.siblings[name_of(each)]), None)

    def parents(self, name):
        return [*self.tasks[name].get("dependsOn", ()), *self.tasks[name].get("teardown", {}).get("of", ())]

    def upstream(self, name):
        return {each for parent in self.parents(name) for each in (parent, *self.upstream(parent))}

    def _before(self, teardown):
        """Returns the ordinary tasks that a teardown is certain to wait for."""
        if self.tasks[teardown].get("dependsOn"):
            return {each for each in self.upstream(teardown) if "teardown" not in self.tasks[each]}
        lines = {name: {name, *self.upstream(name)} for name in self.siblings[teardown]}
        return {name for name, line in lines.items() if not any("teardown" in self.tasks[each] for each in line)}

    def set_ups(self, teardown):
        return self.tasks[teardown]["teardown"].get("of") or sorted(self._before(teardown))

    def between(self, teardown):
        of = set(self.tasks[teardown]["teardown"].get("of", ()))
        return {name for name in self._before(teardown) - of if of & self.upstream(name)}

    def teardowns_around(self, path):
        """Yields the path and those around it, each with each teardown of its graph."""
        for each in (each for each in around(path) if not each.endswith("]")):
            for name in self.siblings.get(name_of(each), ()):
                if "teardown" in self.tasks[name]:
                    yield each, beside(each, name)


def _by_rule(rule, phases):
    """Returns how a task ends without running, or None if it runs."""
    failed, skipped, succeeded = bool(FAILURES & phases), "Skipped" in phases, "Succeeded" in phases
    cases = {
        "all_success": [(failed, "UpstreamFailed"), (skipped, "Skipped")],
        "all_failed": [(skipped or succeeded, "Skipped")],
        "all_done_min_one_success": [(skipped, "Skipped"), (not succeeded, "UpstreamFailed")],
        "all_skipped": [(failed or succeeded, "Skipped")],
        "none_failed": [(failed, "UpstreamFailed")],
        "none_failed_min_one_success": [(failed, "UpstreamFailed"), (not succeeded, "Skipped")],
        "none_skipped": [(skipped, "Skipped")],
        "one_success": [(not succeeded and failed, "UpstreamFailed"), (not succeeded, "Skipped")],
        "one_failed": [(not failed, "Skipped")],
        "one_done": [(not succeeded and "Failed" not in phases, "Skipped")],
    }
    return next((phase for holds, phase in cases.get(rule, ()) if holds and phases), None)


class Evaluation:
    """Takes how each task ended if it really ran, as a phase and an output, and the groups that timed out."""

    def __init__(self, graph, endings, timed_out):
        self._graph, self._endings, self._timed_out = graph, endings, timed_out
        self.phases, self._started = {}, set()

    def of_graph(self, tasks, prefix="", item=None):
        for task in tasks:
            self._of(prefix + task["name"], item)
        phases = [(task, self.phases[prefix + task["name"]]) for task in tasks]
        if any(phase in FAILURES and not task.get("allowFailure") for task, phase in phases):
            return "Failed"
        work = {phase for task, phase in phases if "teardown" not in task} or {phase for _, phase in phases}
        return "Skipped" if prefix and work == {"Skipped"} else "Succeeded"

    def _of(self, path, item):
        if path not in self.phases:
            self.phases[path] = self._not_run(path, item) or self._run(path, item)
        return self.phases[path]

    def _output(self, path):
        if f"{path}[0]" in self.phases and self.phases.get(path) == "Succeeded":
            items = takewhile(self.phases.__contains__, (f"{path}[{index}]" for index in count()))
            return [self._output(each) for each in items]
        return self._endings.get(path, (None, None))[1]

    def _lets_nothing_through(self, path, item):
        return self._of(path, item) == "Failed" and self._graph.at(path).get("allowFailure")

    def _not_run(self, path, item):
        graph, name = self._graph, name_of(path)
        if "teardown" in graph.tasks[name]:
            set_ups = [beside(path, each) for each in graph.set_ups(name)]
            return None if [each for each in set_ups if self._of(each, item) and each in self._started] else "Skipped"
        for other in graph.upstream(name):
            phase, output = self._of(at := beside(path, other), item), self._output(at)
            if not (phase == "Succeeded" or self._lets_nothing_through(at, item)):
                continue
            if graph.tasks[other].get("shortCircuit") and not output:
                return "Skipped"
            is_side = graph.tasks[other].get("branch") and other in graph.parents(name)
            if is_side and not {name, *graph.upstream(name)} & set(output or ()):
                return "Skipped"
        rule = graph.tasks[name].get("triggerRule", "all_success")
        forgives = rule not in ("one_failed", "all_failed", "one_success")
        parents = (beside(path, each) for each in graph.parents(name))
        return _by_rule(
            rule,
            {"Succeeded" if forgives and self._lets_nothing_through(at, item) else self.phases[at] for at in parents},
        )

    def _holds(self, path, item):
        when = self._graph.at(path).get("when", "1 == 1")
        if when.startswith("outputs."):
            return self._output(self._graph.source(path, when.removeprefix("outputs.")))
        return when != "1 == 2" and when != f"item != {item}"

    def _run(self, path, item):
        task = self._graph.at(path)
        is_for_each = "forEach" in task and not path.endswith("]")
        if not self._holds(path, None if is_for_each else item):
            return "Skipped"
        items = task["forEach"]["items"] if is_for_each else ()
        if isinstance(items, str):
            source = self._graph.source(path, items.strip("{ }").removeprefix("outputs."))
            items = [] if self._of(source, item) == "Skipped" else self._output(source)
        if items is None:
            return "Failed"
        self._started.add(path)
        if is_for_each:
            phases = {f"{path}[{index}]": self._run(f"{path}[{index}]", value) for index, value in enumerate(items)}
            self.phases |= phases
            return next((phase for phase in ("Failed", "Succeeded") if phase in phases.values()), "Skipped")
        if path in self._timed_out:
            return "Failed"
        if "group" in task:
            return self.of_graph(task["group"]["tasks"], f"{path}.", item)
        return self._endings.get(path, ("never run", None))[0]
