"""A history is one run, the cluster around it, and what happens to them. The oracle sees all of it."""

from datetime import UTC, datetime, timedelta

from tests.model.oracle import Execution, Oracle


class History:
    def __init__(self, controller_of, spec, small=()):
        self.spec, self.controller, self.oracle = spec, controller_of(spec, small), Oracle(spec)
        self.now = datetime(2025, 1, 5, 6, 30, 0, 1, tzinfo=UTC)
        self.pods, self.children, self._unanswered = {}, {}, {}
        self.is_past_done = self.is_quota_full = False

    @property
    def status(self):
        return self.controller.status

    @property
    def live(self):
        return sorted(path for path, each in self.oracle.latest.items() if each.outcome is None)

    @property
    def phases(self):
        return {path: entry["phase"] for path, entry in self.oracle.entries.items()}

    @property
    def is_gone(self):
        return "deletionTimestamp" in self.controller.body["metadata"] and "finishedAt" in self.status

    def _see(self):
        for key, answer in self.status.get("requests", {}).items() if self._unanswered else ():
            if request := self._unanswered.pop(key, None):
                self.oracle.answered(request, answer, self.spec)
        self.oracle.see(self.controller.entries())

    def _act(self, actions):
        """Returns whether anything has changed."""
        created = {} if self.is_quota_full else actions["create"]
        created = {name: at for name, at in created.items() if name not in self.pods | self.children}
        for name, at in created.items():
            path, given = self.controller.rendered(at)
            entry = self.oracle.entries[path]
            execution = Execution(name, path, entry["attempt"], given, self.now, is_child="child" in entry)
            self.oracle.started(execution)
            (self.children if execution.is_child else self.pods)[name] = execution
        for name in actions["stop"]:
            (self.pods | self.children)[name].is_told_to_stop = True
        for name, request in actions["ask"].items():
            child = self.children[name]
            child.requests.append(request["id"])
            child.outcome, child.is_told_to_stop = None, False
        return bool(created or actions["ask"])

    def decide(self):
        """Makes one decision, so that news can come between the parts of a round."""
        actions = self.controller.decide(self)
        self._see()
        self._act(actions)
        return self

    def lose_decision(self):
        self.controller.decide(self, record=False)
        return self

    def settle(self):
        while self._act(self.controller.settle(self, self._see)):
            pass
        if "finishedAt" in (status := self.status):
            self.oracle.finished(status)
        return self

    def end(self, path, outcome="Succeeded"):
        execution = self.oracle.latest[path]
        assert execution.outcome is None
        execution.outcome = "Failed" if execution.is_child and outcome == "Skipped" else outcome
        execution.output = self.oracle.output_of(execution) if outcome == "Succeeded" else None
        self.oracle.ended(execution)
        return self

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        self.oracle.has_waited = True
        return self

    def end_past(self):
        self.is_past_done = True
        return self

    def fill_quota(self, is_full=True):
        self.is_quota_full = is_full
        return self

    def apply(self, spec):
        self.spec = spec
        self.controller.apply(spec)
        return self

    def ask(self, **request):
        if not self.is_gone:
            requests = self.controller.body["spec"]["requests"]
            requests.append(request | {"id": f"r{len(requests)}", "runUid": "uid"})
            self._unanswered[requests[-1]["id"]] = request
        return self

    def delete(self):
        self.controller.body["metadata"].setdefault("deletionTimestamp", self.now.isoformat())
        self.oracle.is_undisturbed, self.oracle.is_deleted = False, True
        return self

    def restart(self):
        self.controller.restart()
        return self

    def put_right(self):
        """Clears what has failed in a run that has ended. If all then succeeds, so does the run."""
        if self.finish().is_gone or self.status["phase"] == "Succeeded":
            return self
        before = self.now
        self.ask(action="Clear", failed=True).finish()
        # A list that is null stays so, and a wait may use up a timeout.
        is_hopeless = self.now != before or any(e.get("reason") == "InvalidTask" for e in self.oracle.entries.values())
        is_refused = [*self.status["requests"].values()][-1].startswith("refused")
        assert self.status["phase"] == "Succeeded" or is_hopeless or is_refused, f"it is not put right: {self.phases}"
        return self

    def run_again(self):
        return self.finish().ask(action="Clear").finish()

    def finish(self):
        """Answers all that the run waits for, after which it has to end."""
        self.end_past().fill_quota(False)
        for _ in range(1000):
            if "finishedAt" in self.settle().status:
                return self
            entries = self.oracle.entries.items()
            asking = [path for path, each in entries if each.get("reason") == "WaitingForApproval"]
            if self.live:
                for path in self.live:
                    self.end(path)
            elif asking:
                self.ask(action="Approve", task=asking[-1], all=True)
            else:
                assert self.now < (self.controller.wake_at or self.now), f"the run is stuck: {self.phases}"
                self.wait((self.controller.wake_at - self.now).total_seconds())
        raise AssertionError(f"the run never ends: {self.phases}")
