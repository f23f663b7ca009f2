"""Keeps its own record of what really ran, and holds each status against that. It imports nothing of the engine."""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from random import Random

from tests.model.graph import FAILURES, FINAL, Evaluation, Graph, around, beside, is_within, name_of


@dataclass
class Execution:
    """An execution is a pod or a child run that was really created."""

    name: str
    path: str
    attempt: int
    given: dict
    started_at: datetime
    is_child: bool
    # These are the values of the items that it lies in.
    items: list = field(default_factory=list)
    outcome: str | None = None
    output: object = None
    is_told_to_stop: bool = False
    was_cleared: bool = False
    # This is set once the status has shown its output.
    was_accepted: bool = False
    # This is set once it was marked as failed, or a teardown has removed what it made.
    is_undone: bool = False
    requests: list = field(default_factory=list)


@dataclass
class Debt:
    """A debt is what a teardown has to remove."""

    set_ups: dict = field(default_factory=dict)
    # This is the teardown's attempt when it was last set up.
    since: int = 0
    was_tried: bool = False


def _is_marked(entry):
    return entry.get("reason", "").startswith("Marked")


def _open_pods(entries):
    return {entry["pod"] for entry in entries.values() if "pod" in entry and entry["phase"] in ("Pending", "Running")}


def _is_plain(task):
    return not task.keys() & {"group", "forEach", "approval", "when"}


class Oracle:
    def __init__(self, spec):
        self.spec, self.graph, self._graphs = spec, Graph(spec), [Graph(spec)]
        self.entries, self.latest, self._pods = {}, {}, set()
        # These are the outputs that each attempt of a path has had, and that each marked path had before its mark.
        self._results, self._marks, self._skipped = defaultdict(list), {}, set()
        self._debts, self._torn_down, self._answers = {}, set(), {}
        self.is_undisturbed, self.has_waited, self._has_finished = True, False, False
        self.is_deleted = False

    def _items_around(self, path):
        items = (each[:-1].rpartition("[") for each in around(path) if each.endswith("]"))
        return [self.entries[whole]["list"][int(index)] for whole, _, index in items]

    def _live_within(self, path):
        return [each.path for each in self.latest.values() if each.outcome is None and is_within(each.path, path)]

    def output_of(self, execution):
        """An output depends on the path, the attempt and all that it was given."""
        task, text = self.graph.at(execution.path), json.dumps([execution.path, execution.attempt, execution.given])
        random = Random(digest := zlib.crc32(text.encode()))
        if execution.is_child:
            return execution.name
        if task.get("branch"):
            sides = (each for each in self.graph.tasks.values() if "teardown" not in each)
            return [
                each["name"] for each in sides if task["name"] in each.get("dependsOn", ()) and random.random() < 0.6
            ]
        if task.get("shortCircuit") and random.random() < 0.4:
            return False
        if task["name"].startswith("list"):
            return [random.choice((index, index, 3)) for index in range(random.choice((0, 1, 2, 2, 3, 3)))]
        return f"{execution.path}#{execution.attempt}:{digest % 1000}"

    def started(self, execution):
        path, before = execution.path, self.latest.get(execution.path)
        assert not self._live_within(path), f"two attempts overlap at {path}"
        execution.items = self._items_around(path)
        if "ITEM" in execution.given:
            assert execution.given["ITEM"] == execution.items[0], f"the item is not the pinned one in {path}"
        for key, value in execution.given.items():
            if key.startswith("IN_"):
                self._check_input(path, key.removeprefix("IN_"), value)
        self._check_lifetimes(execution, before)
        self._marks.pop(path, None)
        self.latest[path] = execution

    def _check_input(self, path, name, value):
        source = self.graph.source(path, name)
        attempt, entry = self.entries[path].get("inputs", {}).get(name), self.entries[source]
        teardowns = [each for each in around(path) if "teardown" in self.graph.at(each) and not is_within(source, each)]
        if not teardowns:
            assert entry["phase"] in FINAL, f"an input has not ended: {path} reads {source}"
            assert value == entry["value"], f"an input is not the output: {path} got {value} from {source}"
        known = self._results[source, attempt] if attempt is not None else [entry["value"]]
        if not known and teardowns:
            # One request can both end a group again and clear it, so that no status shows that attempt.
            known = self._results[source, attempt - 1]
        assert value in known or (value is None and teardowns), (
            f"an input is not what the attempt that it names gave: {path} got {value} from {source} {attempt}"
        )
        for debt in filter(None, map(self._debts.get, teardowns)):
            if (set_up := debt.set_ups.get(source)) and set_up.was_accepted:
                assert value == set_up.output, f"a teardown is not given its set-up's output: {path} got {value}"

    def _check_lifetimes(self, execution, before):
        path, entry = execution.path, self.entries[execution.path]
        for task, teardown in self.graph.teardowns_around(path):
            name, debt, of = name_of(teardown), self._debts.get(teardown), self.graph.at(teardown)["teardown"].get("of")
            if task == teardown:
                users = (beside(task, each) for each in (*self.graph.between(name), *self.graph.set_ups(name)))
                live = [each for user in users for each in self._live_within(user)]
                assert not live, f"a teardown begins too early: {path} beside {live}"
                if self._have_set_ups_ended(teardown):
                    self._torn_down.add(teardown)
                if debt:
                    debt.was_tried = True
            elif name_of(task) in self.graph.set_ups(name):
                assert not self._live_within(teardown), f"a set-up runs beside its teardown: {path}"
                is_retry = "spent" in entry or "checks" in entry
                is_tidying = any("teardown" in self.graph.at(each) for each in around(path) if is_within(each, task))
                if of and debt and path in debt.set_ups and not (is_retry or is_tidying):
                    # A part of a set-up that has failed or is undone may go again.
                    is_twice = path == task or (before.was_accepted and not before.is_undone)
                    assert not is_twice, f"it is set up twice: {path}, before {teardown}"
                if _is_marked(self.entries[teardown]) or (is_tidying and not debt):
                    continue
                debt = self._debts.setdefault(teardown, Debt())
                debt.set_ups[path], debt.was_tried = execution, False
                debt.since = self.entries[teardown].get("attempt", 0)
            elif name_of(task) in self.graph.between(name):
                is_gone = teardown in self._torn_down or self._live_within(teardown)
                assert not is_gone, f"a task runs after its teardown began: {path} after {teardown}"

    def ended(self, execution):
        task = self.graph.at(execution.path)
        is_enough = execution.outcome != "Failed" or task.get("allowFailure")
        if execution.path in self._debts and is_enough:
            debt = self._debts.pop(execution.path)
            for each in debt.set_ups.values() if task["teardown"].get("of") else ():
                each.is_undone = True

    def answered(self, request, answer, spec):
        """Notes a request that was carried out, before the status that it led to is seen."""
        action, path = request["action"], request.get("task")
        if answer.startswith("refused"):
            return
        if action in ("Approve", "Reject"):
            for each, entry in self.entries.items():
                if is_within(each, path) and entry.get("reason") == "WaitingForApproval":
                    self._answers[each] = "Succeeded" if action == "Approve" else "Failed"
                    self._marks.pop(each, None)
            return
        self.is_undisturbed = False
        is_set_up = any("teardown" in entry for entry in self.entries.values())
        is_clear = action == "Clear" and path is None and not request.get("latest")
        if is_clear and not request.get("failed") and self._has_finished and not (is_set_up or self.is_deleted):
            self.is_undisturbed, self.has_waited, self._answers = True, False, {}
        self._has_finished = False
        if request.get("latest"):
            self._redefine(spec)
        if action == "Clear" and not request.get("failed"):
            for each in self.latest.values():
                each.was_cleared |= path is None or is_within(each.path, path)
        if action == "Mark" and path:
            self._marks[path] = self.entries.get(path, {}).get("value")
            if path in self.latest:
                self.latest[path].is_undone |= request["phase"] == "Failed"
            # A mark overrules a clear that is still waiting for something to stop.
            if "stopping" in self.entries.get(path, {}):
                self._forget_clears(path)
            # Whoever marks a teardown or a set-up answers for what exists.
            for task, teardown in self.graph.teardowns_around(path):
                if task == teardown:
                    self._debts.pop(teardown, None)
                elif name_of(task) in self.graph.set_ups(name_of(teardown)):
                    self._torn_down.discard(teardown)

    def _forget_clears(self, path):
        for each in self.latest.values():
            each.was_cleared &= not is_within(each.path, path)

    def _redefine(self, spec):
        old, self.spec, self.graph = self.graph, spec, Graph(spec)
        self._graphs.append(self.graph)

        def is_same(path):
            shapes = [
                [(task.keys(), task.get("teardown")) for task in map(g.at, around(path))] for g in (old, self.graph)
            ]
            return shapes[0] == shapes[1]

        self._debts = {path: debt for path, debt in self._debts.items() if all(map(is_same, (path, *debt.set_ups)))}
        for debt in self._debts.values():
            # A task that waits for a retry gets all its retries anew, and its next attempt is still one of them.
            debt.set_ups = {at: each for at, each in debt.set_ups.items() if "retryAt" not in self.entries.get(at, {})}
        self._torn_down = set(filter(is_same, self._torn_down))

    def see(self, entries):
        if entries is self.entries:
            return
        opened = _open_pods(entries) - _open_pods(self.entries)
        assert not opened & self._pods, f"a pod's name is used twice: {opened & self._pods}"
        self.entries, self._pods = entries, self._pods | opened
        for path in (path for path, entry in entries.items() if "it was not cleared" in entry.get("message", "")):
            self._forget_clears(path)
        for path, entry in entries.items():
            if entry["phase"] == "Waiting" and "stopping" not in entry and not path.endswith("]"):
                self._marks.pop(path, None)
            if entry["phase"] in FINAL:
                self._check_result(path, entry)
                self._results[key := (path, 0 if entry.get("cleared") else entry.get("attempt", 0))].append(
                    entry["value"]
                )
                self._skipped |= {key} if entry["phase"] == "Skipped" else set()
        for path, entry in entries.items():
            if "list" in entry:
                self._check_list(path, entry)
        for each in (each for each in self.latest.values() if each.outcome is None):
            entry = entries.get(each.path, {})
            is_followed = each.name in (entry.get("pod"), entry.get("child")) and "finishedAt" not in entry
            assert is_followed, f"a {'child' if each.is_child else 'pod'} outlives its attempt: {each.path}"
        self._see_teardowns()

    def _have_set_ups_ended(self, teardown):
        """If one is to run again, the tasks between go by how it ends then."""
        set_ups = (beside(teardown, each) for each in self.graph.set_ups(name_of(teardown)))
        return all(self.entries.get(each, {}).get("phase") in FINAL for each in set_ups)

    def _see_teardowns(self):
        self._torn_down = set(filter(self._have_set_ups_ended, self._torn_down))
        for path, debt in list(self._debts.items()):
            task, entry = self.graph.at(path), self.entries.get(path, {})
            # Such a teardown can do its part with no pod of its own.
            has_had_its_turn = entry.get("attempt", 0) > debt.since or entry.get("reason") == "InvalidTask"
            may_leave_no_trace = "when" in task or "{{" in str(task.get("forEach"))
            if not _is_plain(task) and (has_had_its_turn or may_leave_no_trace):
                del self._debts[path]

    def _check_list(self, path, entry):
        def lists(graph):
            items = graph.at(path).get("forEach", {}).get("items")
            if not isinstance(items, str):
                return [items]
            source = graph.source(path, name := items.strip("{ }").removeprefix("outputs."))
            attempts = (
                [entry["inputs"].get(name)] if "inputs" in entry else [n for at, n in self._results if at == source]
            )
            # The null of a skipped task stands for an empty list.
            return [each for n in attempts for each in self._results[source, n] + [[]] * ((source, n) in self._skipped)]

        given = [each for graph in self._graphs for each in lists(graph)]
        assert entry["list"] in given, f"the list was never given: {path}"

    def _check_result(self, path, entry):
        phase, value, execution = entry["phase"], entry["value"], self.latest.get(path)
        if "list" in entry or "members" in entry:
            self._check_container(path, entry)
        elif path in self._marks or _is_marked(entry):
            kept = [self._marks.get(path)] + [None] * (phase != "Succeeded" or not _is_marked(entry))
            assert value in kept, f"a mark has changed an output: {path} has {value}"
        elif phase != "Succeeded" or (self._answers.get(path) == "Succeeded" and not value):
            assert value is None, f"there is an output with no success: {path} has {value}"
        else:
            assert (execution and execution.outcome) == "Succeeded", f"it succeeded and never did: {path}"
            assert value == execution.output, f"the output is not that of the last attempt: {path} has {value}"
            assert execution.items == self._items_around(path), f"it succeeded for another item: {path}"
            is_teardown = any("teardown" in self.graph.at(each) for each in around(path))
            is_stopping = any(self.entries[each]["phase"] not in FINAL for each in around(path))
            assert not execution.was_cleared or is_teardown or is_stopping, f"a clear was lost: {path}"
            execution.was_accepted = True

    def _check_container(self, path, entry):
        if "list" in entry:
            within = {f"{path}[{index}]": self.entries[f"{path}[{index}]"] for index in range(len(entry["list"]))}
            value = [each["value"] if each["phase"] == "Succeeded" else None for each in within.values()]
        else:
            within = {f"{path}.{name}": self.entries[f"{path}.{name}"] for name in entry["members"]}
            value = {name_of(at): each["value"] for at, each in within.items()}
        is_own_ending = entry["phase"] == "Succeeded" and path not in self._marks and not _is_marked(entry)
        is_told = not path.endswith("]") or "startedAt" in self.entries[around(path)[1]]
        allowed = [value] if is_own_ending and is_told else [value, None]
        if len(self._graphs) > 1:
            # A group that is not cleared keeps its output, also if a newer definition has taken tasks out of it.
            allowed += self._results[path, entry.get("attempt", 0)]
        is_settled = all(each["phase"] in FINAL for each in within.values())
        assert entry["value"] in allowed or not is_settled, f"the output is not that of its parts: {path} {value}"
        if is_own_ending:
            self._check_success(path, within)

    def _check_success(self, path, within):
        for at, entry in within.items():
            may_fail = any(graph.at(at).get("allowFailure") for graph in self._graphs) and not at.endswith("]")
            is_fine = entry["phase"] in ("Succeeded", "Skipped") or (may_fail and entry["phase"] in FINAL)
            # A task that a newer definition adds to an item that had ended is shown as cancelled.
            is_left_out = entry.get("message") == "its item had ended without it" and len(self._graphs) > 1
            assert is_fine or is_left_out, f"a success hides a failure: {path}, where {at} is {entry['phase']}"

    def finished(self, status):
        assert not (live := [path for path, each in self.latest.items() if each.outcome is None]), f"left: {live}"
        for path, debt in self._debts.items():
            is_overruled = any(is_within(each, path) for each in self._marks)
            assert debt.was_tried or is_overruled, f"it was never torn down: {path} for {list(debt.set_ups)}"
        tasks = {path: entry for path, entry in self.entries.items() if path == name_of(path)}
        if status["phase"] == "Succeeded" and not _is_marked(status):
            self._check_success("the run", tasks)
        if status.get("reason") == "TaskFailed":
            assert any(entry["phase"] in (*FAILURES, "Cancelled") for entry in tasks.values()), "nothing has failed"
        for path in (path for path, entry in self.entries.items() if entry.get("reason") == "UpstreamFailed"):
            self._check_blame(path)
        if self.is_undisturbed:
            self._check_phases(status)
        self._has_finished = True

    def _check_blame(self, path):
        if len(self._graphs) > 1:
            # What has ended stays so under a newer definition, which may no longer have the cause.
            return
        causes = [beside(path, each) for each in self.graph.upstream(name_of(path))]
        causes += [teardown for task, teardown in self.graph.teardowns_around(path) if task == path]
        is_right = any(self.entries[each]["phase"] in (*FAILURES, "Cancelled") for each in causes)
        assert is_right, f"a task blames a failure that is not there: {path}"

    def _check_phases(self, status):
        endings = {path: (phase, None) for path, phase in self._answers.items()}
        for path, each in ((path, each) for path, each in self.latest.items() if not each.was_cleared):
            endings[path] = ("Failed", None) if each.is_told_to_stop else (each.outcome, each.output)
        for path, entry in self.entries.items():
            # The status is believed on whether time ran out.
            if entry["phase"] == "Failed" and self.graph.at(path).keys() & {"timeout", "sensor"} and self.has_waited:
                endings[path] = "Failed", None
        timed_out = {
            path for path, (phase, _) in endings.items() if phase == "Failed" and "group" in self.graph.at(path)
        }
        for path in (path for path, entry in self.entries.items() if entry.get("reason") == "ChildFailed"):
            is_retried = len(self.latest[path].requests) == self.graph.at(path).get("retries", 0)
            assert is_retried or self.has_waited, f"a retry has only looked at the child that failed: {path}"
        evaluation = Evaluation(self.graph, endings, timed_out)
        assert status["phase"] == evaluation.of_graph(self.spec["tasks"]), f"the run ends wrongly: {evaluation.phases}"
        for path, phase in evaluation.phases.items():
            assert self.entries[path]["phase"] == phase, f"a task ends wrongly: {path} should be {phase}"
